"""Pretrained image models of the Hugging Face Hub as encoders, by names that start with `hf:`."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from statemetric import progress
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import (
    Part,
    as_batch,
    chunks,
    columns_of,
    describe,
    in_words,
    take,
)
from statemetric.encoders.networks import pick_device, seeded
from statemetric.errors import InputError, import_extra

PREFIX = "hf:"
FRAMES_AT_ONCE = 16
OVERSHOOT = 12  # of 255: resizing leaves floats a little out of their range
# Asked for safetensors that a repository lacks, transformers would request a pull request there.
NO_CONVERSION = {"DISABLE_SAFETENSORS_CONVERSION": "1"}


def is_pretrained(source: object) -> bool:
    return isinstance(source, str | PurePath) and str(source).startswith(PREFIX)


def _as_bytes(frames: NDArray[Any]) -> NDArray[np.uint8]:
    """Each frame by its own scale, so that its latent does not depend on the rest of the batch."""
    scaled = frames * np.where(frames.max((-3, -2, -1), keepdims=True) < 2, np.float32(255), 1)
    if not -OVERSHOOT <= scaled.min() <= scaled.max() <= 255 + OVERSHOOT:
        raise InputError(
            f"The frames hold values from {frames.min():g} to {frames.max():g}. A pretrained model "
            "does its own normalising: give it bytes, or floats from 0 to 1."
        )
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)


def as_frames(part: Part, column: NDArray[Any]) -> NDArray[np.uint8]:
    """(rows, frames, height, width, 3). Channels are colours if they come in threes, and else a
    stack of grey frames."""
    planes = part.as_planes(column)
    channels = dict(zip(part.layout, part.shape, strict=True)).get("C", 1)
    if channels % 3:
        planes = planes.repeat(3, 1)
    frames = np.moveaxis(planes.reshape(len(planes), -1, 3, *planes.shape[-2:]), 2, -1)
    return frames if frames.dtype == np.uint8 else _as_bytes(frames)


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    """Loading reports each weight of a head that is left off, and draws progress bars."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _load(source: str) -> tuple[Any, Any, set[str]]:
    """The image processor, the model, and the weights that its files lack."""
    transformers, name = import_extra("transformers", "pretrained"), source.removeprefix(PREFIX)
    try:
        with _quiet(transformers.logging), seeded(0), patch.dict(os.environ, NO_CONVERSION):
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False, backend="pil"
            )
            model, report = transformers.AutoModel.from_pretrained(
                name,
                trust_remote_code=False,
                use_safetensors=True,
                attn_implementation="eager",  # a model's own choice may name a kernel to download
                dtype=torch.float32,
                output_loading_info=True,
            )
    except ImportError as error:
        needs = " ".join(str(error).split())
        raise InputError(f"{source} needs a package that is not installed. {needs:.400}") from error
    except Exception as error:  # the hub, its HTTP client and each model have kinds of their own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{source} could not be loaded. Name an image model with safetensors weights and no "
            "code of its own, as in hf:facebook/dinov2-small. The first use needs the network; "
            f"without one, copy the model's folder here and give hf:FOLDER. The cause: {cause:.300}"
        ) from error
    return processor, model, set(report["missing_keys"])


def _stop_cropping(processor: Any) -> int | None:
    """Turn off the processor's own resizing, if that crops. Returns the filter that it used."""
    if config := getattr(processor, "data_config", None):  # a model of timm
        timm = import_extra("timm.data", "pretrained")
        processor.val_transforms = timm.create_transform(**config | {"crop_pct": 1.0})
        return timm.transforms.str_to_pil_interp(config["interpolation"])
    if getattr(processor, "do_center_crop", False) or getattr(processor, "crop_pct", 1) < 1:
        processor.do_resize = processor.do_center_crop = False
        return processor.resample
    return None


class Pretrained:
    """A latent is the model's pooled output for each frame of an observation, concatenated."""

    def __init__(self, source: str, device: str = "cpu") -> None:
        self.source, self._device = source, pick_device(device)
        processor, model, missing = _load(source)
        # A classifier's files have no pooler, which would be left random.
        self._pooled = not any(key.startswith("pooler.") for key in missing)
        if lacking := sorted(key for key in missing if not key.startswith("pooler.")):
            raise InputError(f"{source} lacks weights, such as {lacking[0]}. Name another model.")
        self._model = getattr(model, "vision_model", model).to(self._device).eval()
        config = self._model.config
        if hasattr(config, "mask_ratio"):  # a masked autoencoder drops patches even in evaluation
            config.mask_ratio = 0.0
        self._mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
        self._processor = processor
        self._filter: int | None = None
        with self._running():
            shape = self._pixels(np.zeros((1, 64, 64, 3), np.uint8)).shape
        if len(shape) != 4:
            raise InputError(f"{source} reads videos or tiles, not one image. Name another model.")
        self._size, self._filter = (shape[3], shape[2]), _stop_cropping(processor)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with torch.no_grad(), seeded(0):
                yield
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.source} does not run on an image alone ({error}). Name another model."
            ) from error

    def _pixels(self, frames: NDArray[np.uint8]) -> Tensor:
        """The model's input. Where its processor would crop, the whole frame is resized to fit."""
        images = [Image.fromarray(frame).convert(self._mode) for frame in frames]
        if self._filter is not None:
            images = [image.resize(self._size, self._filter) for image in images]
        return self._processor(images, return_tensors="pt")["pixel_values"].to(self._device)

    def _features(self, frames: NDArray[np.uint8]) -> NDArray[np.float32]:
        with self._running():
            output = self._model(pixel_values=self._pixels(frames))
        features = output.get("pooler_output") if self._pooled else None
        if features is None:
            last = output["last_hidden_state"]
            tokens = last.flatten(2).mT if last.ndim == 4 else last
            has_class_token = hasattr(getattr(self._model, "embeddings", None), "cls_token")
            features = tokens[:, 0] if has_class_token else tokens.mean(1)
        return features.flatten(1).cpu().numpy()

    def _of_rows(self, frames: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Consecutive stacks share most of their frames, and each is encoded once."""
        flat, first = frames.reshape(-1, *frames.shape[2:]), dict[bytes, int]()
        alike = [first.setdefault(frame.tobytes(), i) for i, frame in enumerate(flat)]
        distinct, index = np.unique(alike, return_inverse=True)
        parts = np.array_split(distinct, -(-len(distinct) // FRAMES_AT_ONCE))
        features = np.concatenate([self._features(flat[part]) for part in parts])
        return features[index].reshape(len(frames), -1)

    def _of_part(self, part: Part, column: NDArray[Any]) -> NDArray[np.float32]:
        """A Dict's other parts, such as joint readings, are kept as the numbers that they are."""
        if part.layout:
            return self._of_rows(as_frames(part, column))
        return column.reshape(len(column), -1).astype(np.float32)

    def encode(self, observations: Any) -> NDArray[np.float32]:
        is_buffer = isinstance(observations, Buffer)
        batch = as_batch(observations.observations if is_buffer else observations)
        parts = describe(batch, {})
        if not any(part.layout for part in parts):
            raise InputError(
                f"{self.source} reads a batch of images, and each one is {in_words(parts)}. "
                "Give it the frames alone."
            )
        latents = []
        with progress.task("Encoding", len(batch)) as report:
            for rows in chunks(batch, most_rows=64):
                columns = columns_of(take(batch, rows))
                latents.append(np.hstack([self._of_part(p, columns[p.key]) for p in parts]))
                report(rows.stop)
        return np.concatenate(latents)
