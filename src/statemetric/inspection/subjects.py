"""From whatever is to be inspected to the latents of its layers."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, take
from statemetric.datasets.arrays import PICKLES
from statemetric.encoders.encoder import (
    Encoder,
    as_function,
    has_forward,
    load_encoder,
    with_memory,
)
from statemetric.encoders.layers import (
    DidNotRunError,
    RecurrentLayer,
    hidden_layers,
    layer_encoder,
    layer_names,
    step_of,
)
from statemetric.encoders.pretrained import is_pretrained
from statemetric.encoders.recurrent import untrained, untrained_twin
from statemetric.encoders.stepping import RECURRENT, recurrent_layers
from statemetric.envs.groups import is_sb3
from statemetric.errors import InputError, listed, notice
from statemetric.files.matrices import Matrix, read_matrix
from statemetric.inspection.activations import Read, activated
from statemetric.inspection.names import followed
from statemetric.scores.inputs import as_array, as_table
from statemetric.scores.pairing import table_of
from statemetric.scores.probing import check_room
from statemetric.scores.truth import GroundTruth

ALL = "all"
Latents = NDArray[Any]


def _in_chunks(encode: Callable[[Any], Latents], buffer: Buffer) -> Latents:
    rows = buffer.observations
    return np.concatenate([encode(take(rows, part)) for part in chunks(rows, most_rows=256)])


@dataclass(frozen=True)
class Subject:
    name: str
    source: Any  # latents, an agent, a module or a function
    module: nn.Module | None = None  # whose layers can be named
    states: Any = None  # of the rows of latents, where their file names them
    recurrent: bool = False
    control_of: str | None = None  # the subject whose untrained copy this is

    @property
    def is_table(self) -> bool:
        return isinstance(self.source, np.ndarray)

    @property
    def shrinks(self) -> bool:
        """Whether some of its latents are small by design, and so only look dormant."""
        return isinstance(self.source, Encoder) and self.source.architecture.linear > 0

    def _reader(self, layer: str | None) -> Callable[[Buffer], Latents]:
        source = self.source
        if is_sb3(source, "BaseAlgorithm") or is_sb3(source, "BasePolicy"):
            from statemetric.integrations.sb3 import AgentLayer, agent_encoder

            bare = source is self.module
            return AgentLayer(source, layer, []) if bare else agent_encoder(source, layer)
        if encoder := with_memory(source):
            return encoder.encode
        if self.recurrent and isinstance(source, nn.Module):
            return RecurrentLayer(source, layer, output=has_forward(source))
        if self.recurrent:
            return source
        if layer is None and (not isinstance(source, nn.Module) or has_forward(source)):
            return partial(_in_chunks, as_function(source))
        return partial(_in_chunks, layer_encoder(source, layer))

    def _latents(
        self, layer: str | None, buffer: Buffer, after: nn.Module | None = None
    ) -> tuple[Latents, Read]:
        try:
            read = self._reader(layer)
            read = read if after is None else activated(read, after, buffer.subset(slice(2)))
            check_room(len(buffer), read(buffer.subset(slice(2))).shape[1])
            return as_table("latents", read(buffer), len(buffer)), read
        except InputError as error:
            raise type(error)(f"{self.name}: {error}") from error
        except RuntimeError as error:  # as torch refuses a shape
            raise InputError(
                f"{self.name} cannot be run on these observations ({error}). Give a function "
                "that prepares a batch of them for it."
            ) from error

    def read(
        self, layers: Sequence[str] | str, truth: GroundTruth
    ) -> Iterator[tuple[str | None, Latents, Read | None]]:
        """Those of the layers that it has, or else its output, each with what computes it."""
        if self.is_table or (buffer := truth.buffer) is None:
            check_room(len(truth.states), self.source.shape[1])
            yield None, as_table("latents", self.source[: len(truth.states)]), None
            return
        module = None if with_memory(self.source) else self.module  # ours runs as a whole
        own = {} if module is None else layer_names(module)
        chosen, read_any = [name for name in layers if name in own], False
        if layers == ALL:
            chosen = [] if module is None else hidden_layers(module, RECURRENT * self.recurrent)
        for layer in chosen:
            try:
                bare = layers == ALL and isinstance(own[layer], nn.Linear | nn.Conv2d)
                latents = self._latents(layer, buffer, own[layer] if bare else None)
            except DidNotRunError:
                if layers != ALL:  # a target network is no fault of the user's
                    raise
            else:
                read_any = True
                yield layer, *latents
        if not read_any:
            if layers and self.module is not None:
                notice(f"{self.name} has none of those layers, so its output is shown.")
            yield None, *self._latents(None, buffer)


def _is_recurrent(source: Any, module: Any, buffer: Buffer) -> bool:
    if encoder := with_memory(source):
        return bool(recurrent_layers(encoder))
    if is_sb3(module, "BasePolicy"):
        return bool(recurrent_layers(module))
    module = source.module if isinstance(source, RecurrentLayer) else module
    if isinstance(module, nn.Module) and not isinstance(module, Encoder):
        return step_of(module, buffer) is not None
    return getattr(source, "recurrent", False) is True  # from agent_encoder


def _control(subject: Subject, name: str, seed: int) -> Subject:
    source = with_memory(subject.source) or subject.source
    if isinstance(source, nn.Module):
        source = module = untrained(source, seed)
    elif subject.module is None:
        source, module = untrained_twin(source, seed), None
    else:
        source = untrained_twin(source, seed, "policy")
        module = source.policy
    return Subject(name, source, module, recurrent=True, control_of=subject.name)


def with_controls(subjects: list[Subject], seed: int) -> list[Subject]:
    """After each recurrent subject, or the last checkpoint of its run, an untrained copy."""
    names, found = [subject.name for subject in subjects], []
    earlier = followed(names)
    for subject in subjects:
        found.append(subject)
        name = f"{subject.name} (untrained)"
        if subject.recurrent and subject.name not in earlier and name not in names:
            try:
                found.append(_control(subject, name, seed))
            except InputError as error:
                notice(f"{error} So {subject.name} has no untrained control.")
    return found


def _from_disk(source: Any, rows: int | None, device: str) -> Any:
    path = Path(source)
    if is_pretrained(source) or path.is_dir():
        return load_encoder(source, device=device)
    if path.suffix.lower() in (".zip", ".cleanrl_model", *PICKLES):
        cure = "give --unpickle to the command, or " * (path.suffix.lower() == ".zip")
        raise InputError(
            f"{path} holds pickles, which are never loaded unasked. If you trust it, {cure}"
            "load it in Python and pass the agent or the module."
        )
    return read_matrix(path, "latents", rows, finite=False)


def open_subject(name: str, source: Any, buffer: Buffer | None, device: str) -> Subject:
    if isinstance(source, str | os.PathLike):
        source = _from_disk(source, None if buffer is None else len(buffer), device)
    if isinstance(source, Matrix):
        return Subject(name, as_array(f"latents of {name}", source.values), states=source.states)
    if hasattr(source, "__array__"):
        table = table_of(name, source)
        return Subject(name, as_array(f"latents of {name}", table.values), states=table.states)
    module = source.policy if is_sb3(source, "BaseAlgorithm") else source
    if not isinstance(module, nn.Module) and not callable(getattr(source, "encode", source)):
        raise InputError(
            f"{name} is a {type(source).__name__}. Give an encoder, a torch module (not its "
            "weights alone), a Stable-Baselines3 agent, a function on batches, or latents."
        )
    if buffer is None:
        raise InputError(f"{name} needs observations to encode. Give a buffer.")
    try:
        recurrent = _is_recurrent(source, module, buffer)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    return Subject(name, source, module if isinstance(module, nn.Module) else None, None, recurrent)


def check_layers(layers: Any, subjects: Sequence[Subject]) -> Sequence[str] | str:
    """`ALL`, or names of which each belongs to some subject."""
    asked = [layers] if isinstance(layers, str) else [] if layers is None else layers
    if not isinstance(asked, list | tuple):
        raise InputError(f'layers must be a list of names, or "{ALL}", not {layers!r:.60}.')
    if list(asked) == [ALL] and any(subject.module is not None for subject in subjects):
        return ALL
    known = dict.fromkeys(
        n for s in subjects if s.module is not None for n in layer_names(s.module)
    )
    for name in asked:
        if not isinstance(name, str) or name not in known:
            choice = f"Choose from: {listed(known, 60)}" if known else "Only modules have layers"
            raise InputError(f"No subject has a layer named {name!r}. {choice}.")
    return list(dict.fromkeys(asked))
