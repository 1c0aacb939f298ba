"""What our DQN and SAC share: several runs of an agent, each in a copy of the environment."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.evaluation import (
    EVAL_SEED,
    Policy,
    checked_step,
    episode_counts,
    episode_returns,
)
from statemetric.agents.observations import ObservationTransform, scaling
from statemetric.agents.protocol import Agent, Curves, Problem
from statemetric.agents.replay import Transitions, last_transitions, replay_capacity
from statemetric.agents.task import Env
from statemetric.encoders.quick import quick_encode
from statemetric.errors import notice
from statemetric.limits import check_memory

MOST_BYTES_AT_ONCE, MOST_RUNS_AT_ONCE = 1 << 30, 32


class RunBatch(NamedTuple):
    envs: Sequence[Env]
    seeds: Sequence[int]
    transform: ObservationTransform
    capacity: int  # of each run's replay
    replay: Transitions | None = None  # what that holds at the start


class Lockstep:
    """The runs' environments, which step together, so that one call encodes for all."""

    def __init__(self, batch: RunBatch) -> None:
        self._envs, self._transform = batch.envs, batch.transform
        first = [env.reset(seed=n)[0] for env, n in zip(batch.envs, batch.seeds, strict=True)]
        self.inputs = self._transform(first)  # (runs, inputs): what each run is to act on

    def step(self, actions: Sequence[Any]) -> tuple[NDArray[Any], ...]:
        """By run: the next input, the reward, terminated, and terminated or truncated."""
        envs = self._envs
        obs, rewards, terminated, over = zip(*map(checked_step, envs, actions), strict=True)
        restarted = [run for run, done in enumerate(over) if done]
        inputs = self._transform([*obs, *(envs[run].reset()[0] for run in restarted)])
        self.inputs = next_inputs = inputs[: len(envs)]
        if restarted:
            self.inputs = next_inputs.copy()
            self.inputs[restarted] = inputs[len(envs) :]
        return next_inputs, np.array(rewards, np.float32), np.array(terminated), np.array(over)


@dataclass(frozen=True)
class OffPolicyAgent(Agent, ABC):
    kind: ClassVar[str]
    settings: Any = None  # with `steps`, `capacity` and `hidden`
    episodes: int = 1  # the fewest in an evaluation

    @abstractmethod
    def train(self, batch: RunBatch) -> Iterator[Sequence[Policy]]:
        """At each of `eval_steps`, a frozen copy of each run's greedy policy."""

    def describe(self) -> dict[str, Any]:
        return {"agent": {"kind": self.kind, **self.settings._asdict()}} | super().describe()

    def learn(self, problem: Problem) -> Curves:
        task, s, buffer = problem.task, self.settings, problem.representation.replay
        encoder, inputs = problem.representation.encoder, problem.latents.shape[1]
        quick = encoder is not None and encoder.device.type == "cpu" and quick_encode(encoder)
        encode = quick or problem.representation.encode
        transform = ObservationTransform(encode, *scaling(problem.latents))
        if buffer is not None and problem.representation.factors_of is not None:
            buffer = replace(buffer, observations=np.asarray(buffer.factors), categories={})
        given = 0 if buffer is None else int(np.count_nonzero(buffer.steps_left))
        capacity = replay_capacity(min(s.capacity, s.steps) + given, inputs)
        if given > capacity:
            notice(f"The replay holds only the buffer's last {capacity:,} transitions.")
        replay = None if buffer is None else last_transitions(buffer, transform, capacity)
        each = 8 * inputs * (capacity + 2 * s.hidden)
        check_memory(each, f"An agent on {inputs:,} latents", "Use fewer latents.")
        size = np.clip(MOST_BYTES_AT_ONCE // each, 1, MOST_RUNS_AT_ONCE if task.copyable else 1)
        counts, curves = episode_counts(task, self.eval_steps, self.runs, self.episodes), []
        for first in range(0, self.runs, size):
            seeds = self.seeds(problem.seed)[first : first + size]
            envs = [problem.make_env() for _ in seeds]
            trained = self.train(RunBatch(envs, seeds, transform, capacity, replay))
            # Policies are evaluated after training, so that this needs no second environment.
            policies = [p for own, n in zip(trained, counts, strict=True) for p in [*own] * n]
            returns = episode_returns(envs, transform, policies, [EVAL_SEED + n for n in seeds])
            by_step = np.split(returns.reshape(-1, len(seeds)), np.cumsum(counts)[:-1])
            curves.append(np.column_stack([episodes.mean(0) for episodes in by_step]))
        return Curves(np.concatenate(curves))
