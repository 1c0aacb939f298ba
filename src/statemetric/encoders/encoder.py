"""A network from observations to latents, and its folder on disk."""

import json
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, as_batch, chunks, columns_of, take
from statemetric.encoders.export import export
from statemetric.encoders.inputs import OBSERVATION, Columns, Inputs
from statemetric.encoders.memory import PreviousAction
from statemetric.encoders.migration import upgraded
from statemetric.encoders.model import Head, Network, new_decoder
from statemetric.encoders.networks import (
    CUSTOM,
    HEADLESS,
    Architecture,
    MakeNetwork,
    pick_device,
    seeded,
    undisturbed,
)
from statemetric.encoders.points import PointInputs
from statemetric.encoders.pretrained import Pretrained, is_pretrained
from statemetric.errors import InputError
from statemetric.files.archives import check_version
from statemetric.files.atomic import PathLike, write_folder
from statemetric.files.stamps import KEY, stamp
from statemetric.scores.inputs import as_table

FORMAT_VERSION = 3
DESCRIPTION, WEIGHTS = "encoder.json", "weights.safetensors"
NEEDS_EPISODES = (
    "This encoder has memory, so its latents depend on the episode so far. Give it a Buffer with "
    "episodes, or put it around the environment with encode_observations(env, encoder)."
)


class Encoder(nn.Module):
    """A network from observations to latents, from `train_encoder` or `load_encoder`.

    `encode` works on arrays. It is also a torch module: called on a tensor of unscaled
    observations (or a dict of them), it gives latents with gradients. One with memory encodes a
    `Buffer`, or goes through episodes by `step`.

    Attributes:
        inputs: The preprocessing, from a dict of tensors by key to each trunk's input.
        trunks: A network for each image, and one for the vectors.
        memory: The GRU or the frame stack between the trunks and the head, or None.
        head: The module from the trunks' features, or the memory's state, to the latents.
        network: The trunks, the memory and the head, as one module on preprocessed inputs.
        decoder: A network from latents to preprocessed inputs, or None.
        info: The method, its settings, the seed and the training curve.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        architecture: Architecture,
        generator: torch.Generator,
        info: Mapping[str, Any] | None = None,
        make_network: MakeNetwork | None = None,
        action_parts: Sequence[Part] = (),
    ) -> None:
        super().__init__()
        self.architecture, self.info = architecture, dict(info or {})
        a, self.make_network = architecture, make_network
        self.inputs = (
            PointInputs(parts, a)
            if a.frames
            else Inputs(parts, a.largest_side, a.centred, a.flat or a.network in HEADLESS)
        )
        self._network_seed, shapes = generator.initial_seed(), self.inputs.shapes
        self.previous = PreviousAction(action_parts)
        self.network = Network(a, shapes, generator, make_network, self.previous.size)
        self.decoder = new_decoder(a, shapes, generator) if a.variational or a.decodes else None

    @property
    def trunks(self) -> nn.ModuleDict:
        """One named "observation"; or, for a Dict with images, each "image:KEY" and "vectors"."""
        return self.network.trunks

    @property
    def memory(self) -> nn.Module | None:
        """What carries the state through an episode; None if it reads single observations."""
        return self.network.memory

    @property
    def head(self) -> Head:
        """The module from the trunks' concatenated features to the latents."""
        return self.network.head

    @property
    def device(self) -> torch.device:
        return self.inputs.device

    @property
    def n_latents(self) -> int:
        """The number of latent dimensions."""
        a = self.architecture
        return self.network.width if a.network == "identity" else a.latents + a.linear

    def add_linear_latents(self, weight: Tensor) -> None:
        """Append latents that are the input of the vectors' trunk times `weight`."""
        self.architecture = replace(self.architecture, linear=weight.shape[1])
        self.network.linear = weight

    def forward(self, observations: Any) -> Tensor:
        if self.memory is not None:
            raise InputError(NEEDS_EPISODES)
        return self.network(self.inputs(_columns(observations)))[:, : self.n_latents]

    def initial_state(self, n: int = 1) -> Tensor:
        """Make the state with which `step` starts episodes.

        Args:
            n: The number of episodes.

        Returns:
            Zeros of shape (n, state size). The size is 0 without memory.
        """
        size = 0 if self.memory is None else self.network.width + 1
        return torch.zeros(n, size, device=self.device)

    def step(self, observations: Any, actions: Any, state: Tensor) -> tuple[Tensor, Tensor]:
        """Advance n episodes by one observation each. It changes nothing, and has gradients.

        Args:
            observations: A tensor of n unscaled observations, or a dict of them.
            actions: Likewise the actions that led to them; any action where an episode starts.
            state: What the last step returned, with zeros in the rows whose episode starts.

        Returns:
            The latents, of shape (n, n_latents), and the next state.
        """
        if (memory := self.memory) is None:
            return self(observations), state
        inputs, started = self.inputs(_columns(observations)), state[:, -1:]
        previous = self.previous(_columns(actions), started)
        state = memory(self.network.embed(inputs), previous, state[:, :-1])
        latents = self.network.readout(state, inputs)[:, : self.n_latents]
        return latents, torch.cat([state, torch.ones_like(started)], 1)

    @torch.no_grad()
    def encode(self, observations: Any) -> NDArray[np.float32]:
        """Map observations to latents.

        Args:
            observations: A batch of n observations, as the environment gives them, or a `Buffer`.
                An encoder with memory needs a buffer, and starts afresh in each of its episodes.

        Returns:
            The latents, of shape (n, n_latents).
        """
        buffer = observations if isinstance(observations, Buffer) else None
        batch = as_batch(observations if buffer is None else buffer.observations)
        if not batch.shape:
            raise InputError("encode takes a batch. Put a single observation in a list.")
        latents = np.empty((len(batch), self.n_latents), np.float32)
        parts = chunks(batch, 2 << 20, max(1, (1 << 24) // self.inputs.size))
        with undisturbed(self) if self.training and self.make_network else nullcontext():
            encoded = (self(self.inputs.checked(take(batch, rows))) for rows in parts)
            if self.memory is not None and buffer is not None:
                encoded = self._along(buffer, parts)
            for rows, own in zip(parts, encoded, strict=True):
                latents[rows] = own.cpu().numpy()
        return latents

    def _along(self, buffer: Buffer, parts: Sequence[slice]) -> Generator[Tensor, None, None]:
        network, state = self.network, self.initial_state()[0, :-1]
        assert network.memory is not None
        for part in parts:
            inputs = self.inputs(self.inputs.checked(take(buffer.observations, part)))
            rows = np.arange(*part.indices(len(buffer)))
            previous = self.previous.of_rows(buffer, rows, self.device)
            resets = previous[:, -1] == 0
            states = network.memory.along(network.embed(inputs), previous, resets, state)
            state = states[-1]
            yield network.readout(states, inputs)[:, : self.n_latents]

    @torch.no_grad()
    def decode(self, latents: Any) -> NDArray[np.float32]:
        """Reconstruct observations, if the encoder has a decoder.

        Args:
            latents: An array of shape (n, n_latents).

        Returns:
            Images as (n, planes, height, width), with bytes scaled to [0, 1]. Anything else as
            flat vectors, with a Dict's keys in sorted order.
        """
        if self.decoder is None:
            raise InputError(
                "Only the VAE methods have a decoder, and controllable with decoder=True."
            )
        decoded = self.decoder(torch.as_tensor(latents).to(next(self.decoder.parameters())))
        return self.inputs.restore(decoded).cpu().numpy()

    def description(self) -> dict[str, Any]:
        """Everything but the weights, as plain data."""
        return {
            "format_version": FORMAT_VERSION,
            "network_seed": self._network_seed,  # redraws a user's unregistered random features
            "parts": [asdict(part) for part in self.inputs.parts],
            "action_parts": [asdict(part) for part in self.previous.parts],
            "architecture": asdict(self.architecture),
            "info": self.info,
        }

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies, so that weights which a user's network ties together can be stored."""
        return {name: w.cpu().contiguous().numpy().copy() for name, w in self.state_dict().items()}

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the weights as safetensors, and the rest as JSON.

        Args:
            path: The folder to write.
            force: Replace files that are not marked as an encoder, instead of renaming them.
        """
        mark = {"fingerprint": _fingerprint(self)} if self.make_network else {}
        description = {KEY: stamp("encoder")} | self.description() | mark
        files = {
            DESCRIPTION: json.dumps(description, indent=1).encode(),
            WEIGHTS: safetensors.numpy.save(self.weights()),
        }
        write_folder(path, files, "encoder", force=force)

    def export(self, path: PathLike, *, force: bool = False) -> None:
        """Write one file that runs without statemetric, on unscaled batches of any size.

        It maps `observation` to `latents`; with memory, `observation`, `action` and `state` to
        `latents` and `next_state`, as `step` does.

        Args:
            path: It ends in `.onnx`, which needs the extra `onnx`, or `.pt2` for `torch.export`.
            force: Replace a file that is not an exported encoder, instead of renaming it.
        """
        export(self, path, force)


def _columns(tensors: Any) -> Columns:
    return dict(tensors) if isinstance(tensors, Mapping) else {"": tensors}


def with_memory(encode: Any) -> Encoder | None:
    """The encoder with memory that this is, or whose `encode` it is."""
    owner = getattr(encode, "__self__", encode)
    return owner if isinstance(owner, Encoder) and owner.memory is not None else None


def _fingerprint(encoder: Encoder) -> list[float]:
    """Some outputs for a fixed input. Weights alone fit many networks that compute other things."""
    waves = torch.arange(encoder.inputs.size).sin().to(next(encoder.inputs.buffers()))
    with undisturbed(encoder), seeded(0):
        network = encoder.network if encoder.memory is None else encoder.network.embed
        outputs = network(waves.reshape(1, *encoder.inputs.shapes[OBSERVATION]))
    return outputs[0, :8].tolist()


def from_description(
    description: Mapping[str, Any],
    source: PathLike,
    network: MakeNetwork | None = None,
    weights: Mapping[str, NDArray[Any]] | None = None,
) -> Encoder:
    check_version(source, description.get("format_version"), FORMAT_VERSION)
    description = upgraded(description)
    parts, actions = (
        [Part(**part | {"shape": tuple(part["shape"])}) for part in own]
        for own in (description["parts"], description.get("action_parts", ()))
    )
    architecture = Architecture(**description["architecture"])
    if architecture.network != CUSTOM and network is not None:
        raise InputError(f"{source} has one of our own networks. Leave network out.")
    if architecture.network == CUSTOM and not callable(network):
        name = description["info"].get("settings", {}).get("network", "make")
        raise InputError(
            f"{source} has a network of your own, whose code is not stored with its weights. "
            f"Load it in Python: sm.load_encoder(path, network={name})."
        )
    generator = torch.Generator().manual_seed(description["network_seed"])
    encoder = Encoder(parts, architecture, generator, description["info"], network, actions)
    if weights is not None:
        encoder.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return encoder


def load_encoder(
    path: PathLike, *, device: str = "cpu", network: MakeNetwork | None = None
) -> Encoder | Pretrained:
    """Read what `Encoder.save` or `statemetric train` wrote. Nothing is unpickled.

    Args:
        path: The encoder's folder, or a pretrained model such as `hf:facebook/dinov2-small`.
        device: "cpu", "cuda" or "cuda:N".
        network: The function that it was trained with, if its network is your own.

    Returns:
        The encoder, in evaluation mode. A pretrained model has only `encode`.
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
            raise InputError(
                f"The weights in {path} fit this network, but it gives other latents than the one "
                "that was saved. Give the function that it was trained with as network=."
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
    encoder = with_memory(encoder) or encoder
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
            with undisturbed(encoder):
                latents = call(as_inputs(encoder, batch))
        else:
            with torch.no_grad():
                latents = call(columns.get("", columns))
        return as_table(f"latents of {name}", latents, len(batch))

    return encode


def as_inputs(module: nn.Module, batch: NDArray[Any]) -> Any:
    """A tensor for somebody's module, or for a Dict one by key."""
    weight = next(module.parameters(), torch.empty(0))
    columns = {key: _as_tensor(column, weight) for key, column in columns_of(batch).items()}
    return columns.get("", columns)


def _as_tensor(column: NDArray[Any], weight: Tensor) -> Tensor:
    """Categories stay whole numbers, as an embedding wants them; all else is as the weights are."""
    whole = column.ndim == 1 and column.dtype.kind in "iu"
    return torch.tensor(column.copy()).to(weight.device, torch.int64 if whole else weight.dtype)
