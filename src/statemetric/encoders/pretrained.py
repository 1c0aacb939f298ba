"""Pretrained image models of the Hugging Face Hub as encoders, by names that start with `hf:`."""

import contextlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from statemetric import progress
from statemetric.buffers.observations import (
    Part,
    as_batch,
    chunks,
    columns_of,
    describe,
    in_words,
    take,
)
from statemetric.encoders.networks import pick_device
from statemetric.errors import InputError, import_extra, notice

PREFIX = "hf:"
FRAMES_AT_ONCE = 16


def is_pretrained(source: object) -> bool:
    return isinstance(source, str | PurePath) and str(source).startswith(PREFIX)


def as_frames(part: Part, column: NDArray[Any]) -> NDArray[np.uint8]:
    """(rows, frames, height, width, 3). Channels are colours if they come in threes, and else a
    stack of grey frames."""
    planes = part.as_planes(column)
    if planes.dtype != np.uint8:
        low, high = planes.min(), planes.max()
        if not 0 <= low <= high <= 255:
            raise InputError(
                f"The frames hold values from {low:g} to {high:g}. A pretrained model does its own "
                "normalising: give it bytes, or floats from 0 to 1."
            )
        planes = np.rint(planes * 255.0 if high <= 1 else planes).astype(np.uint8)
    channels = dict(zip(part.layout, part.shape, strict=True)).get("C", 1)
    if channels % 3:
        planes = planes.repeat(3, 1)
    return np.moveaxis(planes.reshape(len(planes), -1, 3, *planes.shape[-2:]), 2, -1)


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
        with _quiet(transformers.logging), torch.random.fork_rng([]):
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
    except Exception as error:  # the hub, its HTTP client and each model have kinds of their own
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{source} could not be loaded. Name an image model with safetensors weights and no "
            "code of its own, as in hf:facebook/dinov2-small. The first use needs the network; "
            f"without one, copy the model's folder here and give hf:FOLDER. The cause: {cause:.300}"
        ) from error
    return processor, model, set(report["missing_keys"])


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
        self._processor = processor
        if getattr(processor, "do_center_crop", False) or getattr(processor, "crop_pct", 1) < 1:
            notice(f"{source} crops frames to their centre, and does not see their edges.")

    @torch.no_grad()
    def _features(self, frames: NDArray[np.uint8]) -> NDArray[np.float32]:
        ready = self._processor(
            list(frames), return_tensors="pt", input_data_format="channels_last"
        )
        try:
            output = self._model(pixel_values=ready["pixel_values"].to(self._device))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{self.source} does not run on an image alone ({error}). Name another model."
            ) from error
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

    def encode(self, observations: Any) -> NDArray[np.float32]:
        batch = as_batch(observations)
        parts = describe(batch, {})
        if not all(part.layout for part in parts):
            raise InputError(
                f"{self.source} reads a batch of images, and each one is {in_words(parts)}. "
                "Give it the frames alone."
            )
        latents = []
        with progress.task("Encoding", len(batch)) as report:
            for rows in chunks(batch, most_rows=64):
                columns = columns_of(take(batch, rows))
                each = [self._of_rows(as_frames(part, columns[part.key])) for part in parts]
                latents.append(np.hstack(each))
                report(rows.stop)
        return np.concatenate(latents)
