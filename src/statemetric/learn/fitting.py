"""A method on a buffer: build its encoder, its batches and its trainer, and run them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, describe, row_bytes, take
from statemetric.buffers.steps import Steps, steps_of
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import OBSERVATION, Inputs, to_tensors
from statemetric.encoders.memory import action_parts
from statemetric.encoders.networks import check_network, seeded
from statemetric.encoders.points import PointInputs
from statemetric.errors import InputError
from statemetric.learn.batches import Batches, Distances
from statemetric.learn.checkpoints import Checkpoint
from statemetric.learn.dictionary import fit_points, frames_in
from statemetric.learn.method import Method, recorded
from statemetric.learn.objective import Objective, Setup
from statemetric.learn.sequences import SequenceBatches, frames_per_update
from statemetric.learn.trainer import Diverged, Trainer
from statemetric.learn.whitening import fold_whitening, whiten
from statemetric.limits import check_memory

Report = Callable[[float], None]  # is given the share of the work that is done


@dataclass(frozen=True)
class Fitting:
    buffer: Buffer
    batches: Batches
    trainer: Trainer

    @property
    def encoder(self) -> Encoder:
        return self.trainer.objective.encoder

    def advance(
        self,
        until: int | None = None,
        checkpoint: Checkpoint | None = None,
        phase: str = "encoder",
        report: Report = lambda done: None,
    ) -> None:
        """Update until that step, or the last; from the checkpoint's state, if it has one."""
        trainer, checkpoint = self.trainer, checkpoint or Checkpoint()
        until = trainer.optimisation.steps if until is None else until
        if (state := checkpoint.get(phase)) is not None:
            with checkpoint.reading():
                trainer.load_state_dict(state)
        on_cpu = self.encoder.device.type == "cpu"
        while trainer.step < until:
            # Weights are saved only after they have given a finite loss.
            before = trainer.state_dict() if checkpoint.due() else None
            wait = on_cpu or before is not None or trainer.step == until - 1
            try:
                trainer.update(self.batches[trainer.step], wait)
            except Diverged as error:
                raise Diverged(f"{error} {self._advice(checkpoint)}") from None
            if before is not None:
                checkpoint.save(phase, before)
            report(trainer.step / until)
        if not all(weight.isfinite().all() for weight in self.encoder.parameters()):
            raise Diverged(f"The last gradient was not finite. {self._advice(checkpoint)}")

    def _advice(self, checkpoint: Checkpoint) -> str:
        cause = f"The weights diverged; try a rate below {self.trainer.optimisation.rate:g}."
        if not self.trainer.step:
            cause = "No weight has moved yet, so look at the loss and at the size of the data."
        for rows in chunks(self.buffer.observations):
            for column in to_tensors(take(self.buffer.observations, rows)).values():
                if not (finite := column.isfinite().reshape(len(column), -1).all(1)).all():
                    row = rows.start + int(finite.int().argmin())
                    cause = f"Observation {row} holds NaN or infinity; fix it."
        kept = checkpoint.path and checkpoint.path.exists()
        return f"{cause} The last good checkpoint is {checkpoint.path}." if kept else cause


def usual_sample(buffer: Buffer, inputs: Inputs) -> NDArray[Any]:
    """The same few megabytes of observations for every seed."""
    fitting = (1 << 23) // max(row_bytes(buffer.observations), inputs.size)
    count = min(len(buffer), 5000, max(50, fitting))
    rows = np.random.default_rng(0).choice(len(buffer), count, replace=False)
    return take(buffer.observations, np.sort(rows))


def new_encoder(
    buffer: Buffer, method: Method, generator: torch.Generator, flat: bool = False
) -> Encoder:
    make = method.network if callable(method.network) else None
    parts = describe(buffer.observations, buffer.categories, method.layout)
    images = [part for part in parts if part.layout and method.reads_points]
    frames = tuple(frames_in(buffer, part) for part in images)
    architecture = replace(method.architecture(), flat=flat, frames=frames)
    if method.memory:
        buffer.steps_left  # noqa: B018
    actions = action_parts(buffer) if method.reads_actions else ()
    encoder = Encoder(parts, architecture, generator, None, make, actions)
    columns = encoder.inputs.checked(usual_sample(buffer, encoder.inputs))
    if method.standardise:
        encoder.inputs.standardise(columns)
        encoder.previous.standardise(buffer)
    if isinstance(encoder.inputs, PointInputs):
        fit_points(encoder.inputs, buffer, generator.initial_seed(), getattr(method, "slow", False))
    if method.standardise == "whiten" and make is None:
        whiten(encoder.network, encoder.inputs(columns))
    if make is not None:
        two = encoder.inputs({key: column[:2] for key, column in columns.items()})
        with seeded(generator.initial_seed()):  # a lazy layer draws its weights now
            trunk = encoder.network.named_trunks()[OBSERVATION]
            check_network(trunk, two, trunk.width)
    return encoder


def steps_for(buffer: Buffer, method: Method) -> Steps | None:
    """The buffer's steps, if the method reads them. Refuses a buffer that lacks what it needs."""
    if "time" in method.needs:
        buffer.steps_left  # noqa: B018
    wanted = [name for name in ("actions", "rewards") if name in method.needs]
    return steps_of(buffer, wanted) if wanted else None


def new_trainer(
    method: Method, encoder: Encoder, steps: Steps | None, generator: torch.Generator
) -> Trainer:
    actions = (steps.action_size, steps.n_actions > 0) if steps else (0, False)
    with seeded(generator.initial_seed() + 1):  # a user's heads start as torch starts them
        objective = method.objective(Setup(encoder, *actions, generator))
    if not isinstance(objective, Objective):
        raise InputError(
            f"{method.name}.objective must give an sm.Objective, not {objective!r:.60}."
        )
    return Trainer(method.name, method.optimisation(), objective.to(encoder.device))


def fitting_of(
    buffer: Buffer,
    method: Method,
    seed: int,
    device: torch.device,
    distances: Distances | None = None,
    flat: bool = False,
) -> Fitting:
    method, generator = method.resolved(buffer), torch.Generator().manual_seed(seed % 2**63)
    steps, encoder = steps_for(buffer, method), new_encoder(buffer, method, generator, flat)
    # At least this: three members' inputs or hidden layers, and all pairs where a loss takes them.
    size = frames_per_update(method) if method.memory else method.batch or 0
    widest = max(sum(map(math.prod, encoder.inputs.shapes.values())), method.width)
    needed = 12 * size * max(widest, method.latents, (method.batch or 0) if steps else 0)
    needed += 60 * size * encoder.architecture.memory
    cure = "Use a smaller batch" + " or sequence_length" * method.memory
    check_memory(needed, f"A batch of {size:,}", f"{cure}.")
    encoder.to(device)
    if not callable(method.network):  # a user's `view` would fail on this layout
        encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    given = buffer, method, encoder.inputs, steps, distances, seed
    batches = SequenceBatches(encoder.previous, *given) if method.memory else Batches(*given)
    return Fitting(buffer, batches, new_trainer(method, encoder, steps, generator))


def finished(encoder: Encoder, method: Method, seed: int, curve: list[dict[str, float]]) -> Encoder:
    facts = {"method": method.name, "seed": seed, "settings": recorded(method), "curve": curve}
    encoder.info = facts | encoder.info
    if not callable(method.network):
        fold_whitening(encoder.network)
        # The layout that a loaded encoder has, so that the two give the very same numbers.
        encoder.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return encoder.eval()
