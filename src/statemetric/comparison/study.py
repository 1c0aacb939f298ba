"""What all methods in one comparison share: the task, the data, the references and the budget."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from statemetric import sources
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.buffers.observations import Rows, categories_of, columns_of, row_bytes, stack, take
from statemetric.envs.finite import env_name, exploring, is_wrapped, model_of
from statemetric.errors import InputError, notice
from statemetric.estimates.learning import DEFAULT_UPDATES, learn_metric
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.runs.jobs import one_thread
from statemetric.scores.learned import LearnedMetric

DEFAULT_STEPS, MOST_BUFFER_BYTES = 20_000, 400 << 20
HELD_OUT_ROWS, MOST_HELD_OUT_BYTES = 2000, 64 << 20
EPISODE_STEPS = 200  # for a finite task that never says when an episode is over
LONGEST_EPISODE = 2000  # and for any other


@dataclass(frozen=True)
class Task:
    name: str
    episode_steps: int
    action_space: gym.Space[Any]
    mdp: MDP | None
    tabular: bool  # the model says all that an agent meets, so agents can run compiled
    prototype: Any  # the environment, pickled if it can be

    @property
    def portable(self) -> bool:
        return isinstance(self.prototype, bytes)

    def make(self) -> gym.Env[Any, Any]:
        env = pickle.loads(self.prototype) if self.portable else self.prototype  # our own bytes
        return gym.wrappers.TimeLimit(env, self.episode_steps)


@dataclass(frozen=True)
class Study:
    task: Task | None
    training: Buffer
    held_out: Buffer
    metric: Metric | None
    gamma: float | None
    effort: float  # the budgets, as a multiple of their defaults
    agent_steps: int | None
    train_steps: int | None
    estimate: LearnedMetric | None = None  # the reference where there is no model

    @property
    def table(self) -> Buffer | None:
        """Every state of a finite model, one per row."""
        if self.task is None or self.task.mdp is None or not self.task.tabular:
            return None
        mdp = self.task.mdp
        assert mdp.observations is not None
        return Buffer(mdp.observations, factors=mdp.factors, categories=self.training.categories)

    @property
    def scored_rows(self) -> Buffer:
        return self.table or self.held_out


def open_task(source: Any, env_args: Mapping[str, Any] | None, seed: int) -> Task:
    env = sources.make_env(source, env_args=env_args, seed=seed)
    if not isinstance(env, gym.Env):
        raise InputError("compare takes a single environment, not a vector of them.")
    mdp = None
    try:
        mdp = model_of(env)
    except InputError as error:
        notice(f"{error} It is compared without a model.")
    limit = sources.episode_limit(env) or (EPISODE_STEPS if mdp else LONGEST_EPISODE)
    tabular = mdp is not None and mdp.observations is not None and not is_wrapped(env)
    try:
        prototype = cloudpickle.dumps(env)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        prototype = env
    name = env_name(env) if isinstance(source, gym.Env | MDP) else str(source)
    return Task(name, limit, env.action_space, mdp, tabular, prototype)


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


def with_estimate(study: Study, c_t: float, seed: int, device: str) -> Study:
    """A learned metric stands in for the exact one, where the buffer has rewards to learn from."""
    if study.metric is not None or study.training.rewards is None:
        return study
    steps = 2 * study.train_steps if study.train_steps else round(DEFAULT_UPDATES * study.effort)
    try:
        with one_thread():
            found = learn_metric(
                study.training, c_t=c_t, steps=max(steps, 1), seed=seed, device=device
            )
    except InputError as error:
        notice(f"{error} The comparison goes on without a bisimulation reference.")
        return study
    return replace(study, estimate=found)
