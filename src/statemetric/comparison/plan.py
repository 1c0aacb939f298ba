"""What all trials of a comparison share: the task, the data, the references and the budget."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from statemetric.agents.choice import LARGE_OBSERVATION
from statemetric.agents.replay import action_indices, check_replayable
from statemetric.agents.settings import DQNSettings
from statemetric.agents.task import Task
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.buffers.contents import contents
from statemetric.buffers.observations import Rows, categories_of, columns_of, row_bytes, stack, take
from statemetric.buffers.rows import Stacks
from statemetric.comparison.offline import by_episodes
from statemetric.comparison.store import Store
from statemetric.envs.finite import exploring
from statemetric.errors import InputError, notice
from statemetric.estimates.learning import DEFAULT_UPDATES, learn_metric
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.runs.jobs import one_thread
from statemetric.scores.bounded import BoundedMetric, bounded_metric
from statemetric.scores.inputs import buffer_states, state_numbers
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.references import TEMPORAL_WINDOW
from statemetric.sources import load_metric

DEFAULT_STEPS, MOST_BUFFER_BYTES = 20_000, 400 << 20
HELD_OUT_ROWS, MOST_HELD_OUT_BYTES = 2000, 64 << 20


@dataclass(frozen=True)
class Plan:
    task: Task | None
    training: Buffer
    held_out: Buffer
    metric: Metric | None
    c_t: float = 0.9
    gamma: float | None = None  # of the reference Q*
    effort: float = 1.0  # the budgets, as a multiple of their defaults
    train_steps: int | None = None
    estimate: LearnedMetric | None = None  # the reference where there is no exact metric
    dqn: DQNSettings | None = None  # for the methods that learn by acting
    dci: bool = True  # it takes seconds per factor
    replay: bool = False  # every method's agents start with `training` in their replay
    bounds: BoundedMetric | None = None  # the reference where the exact metric does not fit

    @cached_property
    def table(self) -> Buffer | None:
        """Every state of a tabular MDP, one per row."""
        if self.task is None or (mdp := self.task.table) is None:
            return None
        assert mdp.observations is not None
        return Buffer(mdp.observations, factors=mdp.factors, categories=self.training.categories)

    @property
    def scored_rows(self) -> Buffer:
        return self.table or self.held_out

    @property
    def portable(self) -> bool:
        """Whether it can be sent to another process."""
        rows = self.training.observations
        in_memory = type(rows.frames if isinstance(rows, Stacks) else rows) is np.ndarray
        return in_memory and (self.task is None or self.task.copyable)

    def replayed(self) -> "Plan":
        assert self.task is not None
        check_replayable(self.training, self.task)
        return replace(self, replay=True)

    def describe(self) -> dict[str, Any]:
        """Its entries in the result's `settings`."""
        scored_on = "every state" if self.table else f"{len(self.held_out)} held-out observations"
        found: dict[str, Any] = {"training_rows": len(self.training), "scored_on": scored_on}
        found["temporal_window"] = TEMPORAL_WINDOW
        if self.replay:
            found["replay"] = True
        if metric := self.metric or self.bounds:
            gamma = metric.c_t if self.gamma is None else self.gamma
            found |= {"c_t": metric.c_t, "gamma": gamma, "error_bound": metric.error_bound}
        if self.estimate is not None:
            found["estimate"] = self.estimate.facts()
        if self.task is not None and self.task.layout_seed is not None:
            found["layout_seed"] = self.task.layout_seed
        return found


def _held_out_rows(observations: Rows, steps: int) -> int:
    return min(
        HELD_OUT_ROWS, max(steps // 5, 10), max(100, MOST_HELD_OUT_BYTES // row_bytes(observations))
    )


def steps_to_collect(sample: Rows, steps: int | None) -> int:
    return steps or max(1000, min(DEFAULT_STEPS, MOST_BUFFER_BYTES // row_bytes(sample)))


def collected(
    task: Task, steps: int | None, seed: int, exploring_starts: bool = False
) -> tuple[Buffer, Buffer]:
    """Episodes to train on, and others to score on."""
    env = exploring(task.make()) if exploring_starts else task.make()
    first = stack([env.reset(seed=seed)[0]])
    steps = steps_to_collect(first, steps)
    training = collect_from(env, steps, seed)
    return training, collect_from(env, _held_out_rows(first, steps), seed + 2**31)


def split(buffer: Buffer, task: Task | None) -> tuple[Buffer, Buffer]:
    """Keep the end of the user's buffer for scoring, from an episode's start where one is near."""
    if len(buffer) < 30:
        raise InputError(f"The buffer has {len(buffer)} observations. Comparing takes at least 30.")
    if task is None and (parts := by_episodes(buffer)):
        return parts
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
        if task.discrete and buffer.actions is not None and buffer.episode_starts is not None:
            with suppress(InputError):  # they are another environment's actions
                action_indices(task.action_space, buffer.actions[buffer.steps_left > 0])
                buffer = replace(buffer, action_categories=categories_of(task.action_space))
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
        notice(f"{error} The comparison goes on without the whole metric.")
        return None


def make_plan(
    task: Task | None,
    buffer: Buffer | None,
    steps: int | None,
    seed: int,
    exploring_starts: bool,
    store: Store,
    device: str,
    **settings: Any,
) -> Plan:
    """The data, then the reference. The `store` then depends on the task, data and `settings`."""
    if buffer is None:
        assert task is not None
        data = collected(task, steps, seed, exploring_starts)
    else:
        data = split(buffer, task)
    plan = Plan(task, *data, metric_of(task, settings["c_t"]), **settings)
    rows = [contents(own) for own in (*data, plan.scored_rows) if store.folder]
    store.depends_on((task and task.identity, rows, settings, plan.metric is None))
    plan = replace(plan, bounds=bounds_of(plan, seed))
    if isinstance(stored := store.read("estimate", (seed, device), load_metric), LearnedMetric):
        return replace(plan, estimate=stored)
    estimate = estimate_of(plan, seed, device)
    if estimate and (path := store.path("estimate", (seed, device))):
        estimate.save(path, force=True)
    return replace(plan, estimate=estimate)


def bounds_of(plan: Plan, seed: int) -> BoundedMetric | None:
    """Where the metric does not fit, bounds on pairs of the scored states stand in for it."""
    if plan.metric is not None or plan.task is None or (mdp := plan.task.mdp) is None:
        return None
    rows = plan.scored_rows
    with suppress(InputError):  # the states are unknown, or the MDP has no metric at all
        given = None if rows.states is None else buffer_states(rows.states, mdp)
        if given is not None or plan.table is not None:
            return bounded_metric(mdp, plan.c_t, state_numbers(given, len(rows), mdp), seed)
    return None


def estimate_updates(train_steps: int | None, effort: float) -> int:
    return 2 * train_steps if train_steps else max(1, round(DEFAULT_UPDATES * effort))


def estimate_of(plan: Plan, seed: int, device: str) -> LearnedMetric | None:
    """A learned metric stands in for the exact one, where the buffer has rewards to learn from."""
    if plan.metric or plan.bounds or plan.training.rewards is None:
        return None
    steps = estimate_updates(plan.train_steps, plan.effort)
    large = row_bytes(plan.training.observations) >= LARGE_OBSERVATION
    try:
        with nullcontext() if large else one_thread():  # threads only slow a small network
            estimate = learn_metric(
                plan.training, c_t=plan.c_t, steps=steps, seed=seed, device=device
            )
        points = estimate.geometry.points(plan.held_out.observations)
        if np.isnan(estimate.geometry.distance(points, points)).all():
            raise InputError("The learned metric has seen none of the held-out observations.")
    except InputError as error:
        notice(f"{error} The comparison goes on without a bisimulation reference.")
        return None
    return estimate
