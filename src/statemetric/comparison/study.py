"""What all methods in one comparison share: the task, the data, the references and the budget."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.buffers.contents import contents
from statemetric.buffers.observations import Rows, categories_of, columns_of, row_bytes, stack, take
from statemetric.comparison.task import Task
from statemetric.envs.finite import exploring
from statemetric.errors import InputError, notice
from statemetric.estimates.learning import DEFAULT_UPDATES, learn_metric
from statemetric.identity import code_version, digest
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.runs.jobs import one_thread
from statemetric.scores.learned import LearnedMetric

DEFAULT_STEPS, MOST_BUFFER_BYTES = 20_000, 400 << 20
HELD_OUT_ROWS, MOST_HELD_OUT_BYTES = 2000, 64 << 20


@dataclass(frozen=True)
class Study:
    task: Task | None
    training: Buffer
    held_out: Buffer
    metric: Metric | None
    c_t: float = 0.9
    gamma: float | None = None  # of the reference Q*
    effort: float = 1.0  # the budgets, as a multiple of their defaults
    train_steps: int | None = None
    estimate: LearnedMetric | None = None  # the reference where there is no model
    dci: bool = True  # it takes seconds per factor

    @cached_property
    def table(self) -> Buffer | None:
        """Every state of a finite model, one per row."""
        if self.task is None or (mdp := self.task.model) is None:
            return None
        assert mdp.observations is not None
        return Buffer(mdp.observations, factors=mdp.factors, categories=self.training.categories)

    @property
    def scored_rows(self) -> Buffer:
        return self.table or self.held_out

    @property
    def portable(self) -> bool:
        in_memory = type(self.training.observations) is np.ndarray
        return in_memory and (self.task is None or self.task.portable)

    def identity(self) -> str:
        """Of all that a trial depends on here. The references follow from the rest."""
        data = [contents(buffer) for buffer in (self.training, self.held_out, self.scored_rows)]
        budget = self.c_t, self.gamma, self.effort, self.train_steps, self.metric is None
        return digest((code_version(), self.task and self.task.identity(), data, budget))


def _held_out_rows(observations: Rows, steps: int) -> int:
    return min(
        HELD_OUT_ROWS, max(steps // 5, 10), max(100, MOST_HELD_OUT_BYTES // row_bytes(observations))
    )


def collected(
    task: Task, steps: int | None, seed: int, exploring_starts: bool = False
) -> tuple[Buffer, Buffer]:
    """Episodes to train on, and others to score on."""
    env = exploring(task.make()) if exploring_starts else task.make()
    first = stack([env.reset(seed=seed)[0]])
    steps = steps or max(1000, min(DEFAULT_STEPS, MOST_BUFFER_BYTES // row_bytes(first)))
    return collect_from(env, steps, seed), collect_from(
        env, _held_out_rows(first, steps), seed + 2**31
    )


def split(buffer: Buffer, task: Task | None) -> tuple[Buffer, Buffer]:
    """Keep the end of the user's buffer for scoring, from an episode's start where one is near."""
    if len(buffer) < 30:
        raise InputError(f"The buffer has {len(buffer)} rows. Comparing takes at least 30.")
    if task is not None:
        env = task.make()
        shapes = [
            {key: column.shape[1:] for key, column in columns_of(batch).items()}
            for batch in (take(buffer.observations, slice(1)), stack([env.reset(seed=0)[0]]))
        ]
        if shapes[0] != shapes[1]:
            found, wanted = (shape.get("", shape) for shape in shapes)
            raise InputError(
                f"The buffer's observations have shape {found}, but {task.name}'s have {wanted}."
            )
        buffer = replace(buffer, categories=categories_of(env.observation_space))
    rows = _held_out_rows(buffer.observations, len(buffer))
    cut = len(buffer) - rows
    if buffer.episode_starts is not None:
        earlier = np.flatnonzero(buffer.episode_starts[: cut + 1])[-1]
        cut = int(earlier) if earlier >= len(buffer) // 2 else cut
    return buffer.subset(slice(cut)), buffer.subset(slice(cut, cut + rows))


def metric_of(task: Task | None, c_t: float) -> Metric | None:
    if task is None or task.mdp is None:
        return None
    try:
        return bisimulation_metric(task.mdp, c_t)
    except InputError as error:
        notice(f"{error} The comparison goes on without the metric.")
        return None


def estimate_of(study: Study, seed: int, device: str) -> LearnedMetric | None:
    """A learned metric stands in for the exact one, where the buffer has rewards to learn from."""
    if study.metric is not None or study.training.rewards is None:
        return None
    steps = 2 * study.train_steps if study.train_steps else round(DEFAULT_UPDATES * study.effort)
    try:
        with one_thread():
            estimate = learn_metric(
                study.training, c_t=study.c_t, steps=max(steps, 1), seed=seed, device=device
            )
        points = estimate.geometry.points(study.held_out.observations)
        if np.isnan(estimate.geometry.distance(points, points)).all():
            raise InputError("The held-out rows show nothing that the learned metric has seen.")
    except InputError as error:
        notice(f"{error} The comparison goes on without a bisimulation reference.")
        return None
    return estimate
