"""A network from observations to latents, and its folder on disk."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.observations import Part, as_batch, chunks, columns_of, take
from statemetric.encoders.inputs import Inputs
from statemetric.encoders.networks import (
    CUSTOM,
    Architecture,
    MakeNetwork,
    decoder_network,
    encoder_network,
    initialised,
    pick_device,
    seeded,
    undisturbed,
)
from statemetric.encoders.pretrained import Pretrained, is_pretrained
from statemetric.errors import InputError, notice
from statemetric.files.archives import check_version
from statemetric.files.atomic import PathLike, write_folder
from statemetric.scores.inputs import as_table

FORMAT_VERSION = 2  # adds users' networks and `ADDED`; any other encoder is still written as 1
ADDED = ("bottleneck", "centred", "decodes")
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
        make_network: MakeNetwork | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.info = architecture, dict(info or {})
        self.inputs = Inputs(parts, architecture.largest_side, architecture.centred)
        shape, self.make_network = self.inputs.shape, make_network
        self._network_seed = generator.initial_seed()
        self.network = encoder_network(architecture, shape, generator, make_network)
        self.decoder: nn.Module | None = None
        if architecture.variational or architecture.decodes:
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
        parts = chunks(batch, 2 << 20, max(1, (1 << 24) // int(np.prod(self.inputs.shape))))
        with undisturbed(self) if self.training and self.make_network else nullcontext():
            for rows in parts:
                latents[rows] = self(self.inputs.checked(take(batch, rows))).cpu().numpy()
        return latents

    @torch.no_grad()
    def decode(self, latents: Any) -> NDArray[np.float32]:
        """Reconstructions: vectors, or (n, planes, height, width) with bytes as 0 to 1."""
        if self.decoder is None:
            raise InputError(
                "Only the VAE methods have a decoder, and controllable with decoder=True."
            )
        decoded = self.decoder(torch.as_tensor(latents).to(self.inputs.mean))
        return (decoded * self.inputs.deviation + self.inputs.mean).cpu().numpy()

    def description(self) -> dict[str, Any]:
        """Everything but the weights, as plain data."""
        architecture = {k: v for k, v in asdict(self.architecture).items() if v or k not in ADDED}
        version = FORMAT_VERSION if architecture.keys() & ADDED else 1
        # What a user's network draws but does not register, such as random features, is redrawn.
        own = {"format_version": FORMAT_VERSION, "network_seed": self._network_seed}
        return (own if self.architecture.network == CUSTOM else {"format_version": version}) | {
            "parts": [asdict(part) for part in self.inputs.parts],
            "architecture": architecture,
            "info": self.info,
        }

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies, so that weights which a user's network ties together can be stored."""
        return {name: w.cpu().contiguous().numpy().copy() for name, w in self.state_dict().items()}

    def save(self, path: PathLike) -> None:
        """Write a folder at exactly this path: the weights as safetensors, the rest as JSON."""
        mark = {"fingerprint": _fingerprint(self)} if self.make_network else {}
        description = json.dumps(self.description() | mark, indent=1).encode()
        write_folder(
            path, {DESCRIPTION: description, WEIGHTS: safetensors.numpy.save(self.weights())}
        )


def _fingerprint(encoder: Encoder) -> list[float]:
    """Some outputs for a fixed input. Weights alone fit many networks that compute other things."""
    waves = torch.arange(math.prod(encoder.inputs.shape)).sin().to(encoder.inputs.mean)
    with undisturbed(encoder), seeded(0):
        return encoder.network(waves.reshape(1, *encoder.inputs.shape))[0, :8].tolist()


def from_description(
    description: Mapping[str, Any],
    source: PathLike,
    network: MakeNetwork | None = None,
    weights: Mapping[str, NDArray[Any]] | None = None,
) -> Encoder:
    check_version(source, description.get("format_version"), FORMAT_VERSION)
    parts = [Part(**part | {"shape": tuple(part["shape"])}) for part in description["parts"]]
    architecture = Architecture(**description["architecture"])
    if architecture.network != CUSTOM and network is not None:
        raise InputError(f"{source} has one of our own networks. Leave network out.")
    if architecture.network == CUSTOM and not callable(network):
        name = description["info"].get("settings", {}).get("network", "make")
        raise InputError(
            f"{source} has a network of your own, whose code is not stored with its weights. "
            f"Load it in Python: sm.load_encoder(path, network={name})."
        )
    generator = torch.Generator().manual_seed(description.get("network_seed", 0))
    encoder = Encoder(parts, architecture, generator, description["info"], network)
    if weights is not None:
        encoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return encoder


def load_encoder(
    path: PathLike, *, device: str = "cpu", network: MakeNetwork | None = None
) -> Encoder | Pretrained:
    """Read what `Encoder.save` or `statemetric train` wrote. Nothing is unpickled.

    If it was trained with a `network` of your own, give the same function here. A path such as
    `hf:facebook/dinov2-small` gives that pretrained model, which has only `encode`.
    """
    if is_pretrained(path):
        if network is not None:
            raise InputError(f"{path} has its own network. Leave network out.")
        return Pretrained(str(path), device)
    path = Path(path)
    if not (path / DESCRIPTION).is_file() or not (path / WEIGHTS).is_file():
        raise InputError(f"{path} is not an encoder: a folder with {DESCRIPTION} and {WEIGHTS}.")
    try:
        description = json.loads((path / DESCRIPTION).read_bytes())
        weights = safetensors.numpy.load((path / WEIGHTS).read_bytes())
        encoder = from_description(description, path, network, weights)
        saved = description.get("fingerprint")
        if saved and not np.allclose(_fingerprint(encoder), saved, 0.01, 1e-3, equal_nan=True):
            notice(
                f"The weights in {path} fit this network, but it gives other latents than the one "
                "that was saved. Give the function that it was trained with."
            )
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
        if network is not None:
            raise InputError(
                f"The weights in {path} do not fit this network ({error!r:.300}). "
                "Give the function that it was trained with."
            ) from error
        raise InputError(
            f"The encoder in {path} is damaged ({error!r:.200}). Copy or train it again."
        ) from error
    return encoder.to(pick_device(device)).eval()


def has_forward(module: nn.Module) -> bool:
    return getattr(module.forward, "__func__", None) is not nn.Module.forward


def as_function(encoder: Any, name: str = "the encoder") -> Callable[[Any], NDArray[Any]]:
    """As a checked function on batches: ours, a path, hf:NAME, a module, a callable."""
    if isinstance(encoder, str | Path):
        encoder = load_encoder(encoder)
    if isinstance(encoder, Encoder | Pretrained):
        return encoder.encode
    if isinstance(encoder, nn.Module) and not has_forward(encoder):
        raise InputError(f"{name} is a module without a forward. Pass sm.layer_encoder(module).")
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
