"""A network from observations to latents, and its folder on disk."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.observations import Part, as_batch, chunks, columns_of, take
from statemetric.encoders.inputs import Inputs
from statemetric.encoders.networks import (
    Architecture,
    decoder_network,
    encoder_network,
    initialised,
    pick_device,
    undisturbed,
)
from statemetric.errors import InputError
from statemetric.files.archives import check_version
from statemetric.files.atomic import PathLike, write_folder
from statemetric.scores.inputs import as_table

FORMAT_VERSION = 1
DESCRIPTION, WEIGHTS = "encoder.json", "weights.safetensors"


class Encoder(nn.Module):
    """From `train_encoder` or `load_encoder`. `encode` works on arrays.

    It is also a torch module: called on a tensor of unscaled observations (or a dict of them),
    it gives latents with gradients. `info` holds the method, its settings and the training curve.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        architecture: Architecture,
        generator: torch.Generator,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.info = architecture, dict(info or {})
        self.inputs = Inputs(parts, architecture.largest_side)
        shape = self.inputs.shape
        self.network = initialised(lambda: encoder_network(architecture, shape), generator)
        self.decoder: nn.Module | None = None
        if architecture.variational:
            self.decoder = initialised(lambda: decoder_network(architecture, shape), generator)

    @property
    def n_latents(self) -> int:
        identity = self.architecture.network == "identity"
        return int(np.prod(self.inputs.shape)) if identity else self.architecture.latents

    def forward(self, observations: Any) -> Tensor:
        columns = observations if isinstance(observations, Mapping) else {"": observations}
        return self.network(self.inputs(columns))[:, : self.n_latents]

    @torch.no_grad()
    def encode(self, observations: Any) -> NDArray[np.float32]:
        """(n, k) latents for a batch of n observations, as the environment gives them."""
        batch = as_batch(observations)
        if not batch.shape:
            raise InputError("encode takes a batch. Put a single observation in a list.")
        latents = np.empty((len(batch), self.n_latents), np.float32)
        for rows in chunks(batch, 2 << 20, max(1, (1 << 24) // int(np.prod(self.inputs.shape)))):
            latents[rows] = self(self.inputs.checked(take(batch, rows))).cpu().numpy()
        return latents

    @torch.no_grad()
    def decode(self, latents: Any) -> NDArray[np.float32]:
        """A VAE's reconstructions: vectors, or (n, planes, height, width) with bytes as 0 to 1."""
        if self.decoder is None:
            raise InputError("Only the VAE methods have a decoder.")
        decoded = self.decoder(torch.as_tensor(latents).to(self.inputs.mean))
        return (decoded * self.inputs.deviation + self.inputs.mean).cpu().numpy()

    def description(self) -> dict[str, Any]:
        """Everything but the weights, as plain data."""
        return {
            "format_version": FORMAT_VERSION,
            "parts": [asdict(part) for part in self.inputs.parts],
            "architecture": asdict(self.architecture),
            "info": self.info,
        }

    def save(self, path: PathLike) -> None:
        """Write a folder at exactly this path: the weights as safetensors, the rest as JSON."""
        weights = {name: value.cpu().contiguous() for name, value in self.state_dict().items()}
        description = json.dumps(self.description(), indent=1).encode()
        write_folder(path, {DESCRIPTION: description, WEIGHTS: safetensors.torch.save(weights)})


def from_description(description: Mapping[str, Any], source: PathLike) -> Encoder:
    check_version(source, description.get("format_version"), FORMAT_VERSION)
    parts = [Part(**part | {"shape": tuple(part["shape"])}) for part in description["parts"]]
    architecture = Architecture(**description["architecture"])
    return Encoder(parts, architecture, torch.Generator(), description["info"])


def load_encoder(path: PathLike, *, device: str = "cpu") -> Encoder:
    """Read what `Encoder.save` or `statemetric train` wrote. Nothing is unpickled."""
    path = Path(path)
    if not (path / DESCRIPTION).is_file() or not (path / WEIGHTS).is_file():
        raise InputError(f"{path} is not an encoder: a folder with {DESCRIPTION} and {WEIGHTS}.")
    try:
        encoder = from_description(json.loads((path / DESCRIPTION).read_bytes()), path)
        encoder.load_state_dict(safetensors.torch.load((path / WEIGHTS).read_bytes()))
    except InputError:
        raise
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"The encoder in {path} is damaged ({error!r:.200}). Copy or train it again."
        ) from error
    return encoder.to(pick_device(device)).eval()


def as_function(encoder: Any, name: str = "the encoder") -> Callable[[Any], NDArray[Any]]:
    """Any encoder as a checked function on batches: ours, its path, a module or a callable."""
    if isinstance(encoder, str | Path):
        encoder = load_encoder(encoder)
    if isinstance(encoder, Encoder):
        return encoder.encode
    call = encoder if callable(encoder) else getattr(encoder, "encode", None)
    if call is None:
        raise InputError(f"{name} must be a function from a batch of observations to an array.")

    def encode(observations: Any) -> NDArray[Any]:
        batch = take(as_batch(observations), slice(None))
        columns: dict[str, Any] = columns_of(batch)
        if isinstance(encoder, nn.Module):
            weight = next(encoder.parameters(), torch.empty(0))
            columns = {k: _as_tensor(column, weight) for k, column in columns.items()}
        with undisturbed(encoder) if isinstance(encoder, nn.Module) else torch.no_grad():
            latents = call(columns.get("", columns))
        return as_table(f"latents of {name}", latents, len(batch))

    return encode


def _as_tensor(column: NDArray[Any], weight: Tensor) -> Tensor:
    """Categories stay whole numbers, as an embedding wants them; all else is as the weights are."""
    whole = column.ndim == 1 and column.dtype.kind in "iu"
    return torch.tensor(column.copy()).to(weight.device, torch.int64 if whole else weight.dtype)
