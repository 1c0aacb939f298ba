"""The DQN for any environment with discrete actions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from statemetric.agents import dense
from statemetric.agents.batched import OffPolicyAgent, RunBatch
from statemetric.agents.evaluation import Policy, checked_step
from statemetric.agents.settings import DQNSettings, Weights


@dataclass(frozen=True)
class DQNAgent(OffPolicyAgent):
    settings: DQNSettings = DQNSettings()  # noqa: RUF009

    def train(self, batch: RunBatch) -> Iterator[list[Policy]]:
        learners = LockstepDQNs(batch, self.settings)
        for step in self.eval_steps:
            learners.advance(step)
            yield [_greedy(weights, learners.first_action) for weights in learners.weights()]

    def describe(self) -> dict[str, Any]:
        return {"agent": {"kind": "DQN", **self.settings._asdict()}} | super().describe()


def _greedy(weights: Weights, first_action: int) -> Policy:
    return lambda inputs: first_action + int(weights.greedy(inputs))


class LockstepDQNs:
    """DQNs that step together, so that one call encodes for all. Each learns as it would alone."""

    def __init__(self, batch: RunBatch, settings: DQNSettings) -> None:
        self._envs, seeds, self._transform, capacity, replay = batch
        space = self._envs[0].action_space
        assert isinstance(space, gym.spaces.Discrete)
        self.first_action, self.step = int(space.start), 0
        self.settings = s = settings._replace(capacity=capacity).typed()
        first = [env.reset(seed=seed)[0] for env, seed in zip(self._envs, seeds, strict=True)]
        self._inputs, n = self._transform(first), len(replay.rewards) if replay else 0
        self.dqns = dqns = dense.BatchedDQNs.of(self._inputs.shape[1], int(space.n), s, seeds, n)
        if replay is not None:
            for stored, inputs in ((dqns.obs, replay.obs), (dqns.next_obs, replay.next_obs)):
                stored[:, :n, :-1], stored[:, :n, -1] = inputs, 1
            dqns.actions[:, :n] = replay.actions.ravel() - self.first_action
            dqns.rewards[:, :n] = s.reward_scale * replay.rewards
            dqns.terminated[:, :n] = replay.terminated

    def weights(self) -> list[Weights]:
        return [self.dqns.views(a, self.settings.hidden).copy() for a in range(len(self._envs))]

    def advance(self, until: int) -> None:
        envs, dqns, s = self._envs, self.dqns, self.settings
        for step in range(self.step, until):
            actions = (dense.act(dqns, s, step, self._inputs) + self.first_action).tolist()
            obs, rewards, terminated, over = zip(*map(checked_step, envs, actions), strict=True)
            restarted = [agent for agent, done in enumerate(over) if done]
            inputs = self._transform([*obs, *(envs[agent].reset()[0] for agent in restarted)])
            self._inputs = inputs[: len(envs)]
            outcome = np.array(rewards, np.float32), np.array(terminated)
            dense.learn(dqns, s, step, self._inputs, *outcome)
            if restarted:
                self._inputs[restarted] = inputs[len(envs) :]
            self.step = step + 1
