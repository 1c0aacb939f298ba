"""The DQN as an agent: in any environment with discrete actions, and on a tabular MDP."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents import dense
from statemetric.agents.batched import Lockstep, OffPolicyAgent, RunBatch
from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.evaluation import Policy
from statemetric.agents.observations import normalised
from statemetric.agents.protocol import Curves, Problem
from statemetric.agents.replay import action_indices, tabular_transitions
from statemetric.agents.settings import DQNSettings, Weights
from statemetric.agents.unseen import unseen_returns
from statemetric.envs.spaces import member, n_members
from statemetric.mdp.values import policy_return


@dataclass(frozen=True)
class DQNAgent(OffPolicyAgent):
    kind = "DQN"
    settings: DQNSettings = DQNSettings()  # noqa: RUF009

    def train(self, batch: RunBatch) -> Iterator[list[Policy]]:
        learners = LockstepDQNs(batch, self.settings)
        for step in self.eval_steps:
            learners.advance(step)
            yield [partial(learners.greedy, weights) for weights in learners.weights()]


class LockstepDQNs:
    """DQNs that step together. Each learns as it would alone.

    There is one Q-value for each combination of the entries of an action.
    """

    def __init__(self, batch: RunBatch, settings: DQNSettings) -> None:
        envs, seeds, _, capacity, replay = batch
        self._envs, space = Lockstep(batch), envs[0].action_space
        self._actions, self.step = [member(space, i) for i in range(n_members(space))], 0
        self.settings = s = settings._replace(capacity=capacity).typed()
        inputs, n = self._envs.inputs.shape[1], len(replay.rewards) if replay else 0
        self.dqns = dqns = dense.BatchedDQNs.of(inputs, len(self._actions), s, seeds, n)
        if replay is not None:
            dqns.obs[:, :n, :-1], dqns.next_obs[:, :n, :-1] = replay.obs, replay.next_obs
            dqns.obs[:, :n, -1] = dqns.next_obs[:, :n, -1] = 1
            dqns.actions[:, :n] = action_indices(space, replay.actions)
            dqns.rewards[:, :n] = s.reward_scale * replay.rewards
            dqns.discounts[:, :n] = s.gamma * ~replay.terminated

    def weights(self) -> list[Weights]:
        return [
            self.dqns.views(a, self.settings.hidden).copy() for a in range(len(self.dqns.weights))
        ]

    def greedy(self, weights: Weights, inputs: Any) -> Any:
        return self._actions[weights.greedy(inputs)]

    def advance(self, until: int) -> None:
        envs, dqns, s = self._envs, self.dqns, self.settings
        for step in range(self.step, until):
            actions = [self._actions[i] for i in dense.act(dqns, s, step, envs.inputs).tolist()]
            dense.learn(dqns, s, step, *envs.step(actions))
            self.step = step + 1


@dataclass(frozen=True)
class TableDQNAgent(DQNAgent):
    """The whole loop is compiled, and returns are exact."""

    def learn(self, problem: Problem) -> Curves:
        task, buffer = problem.task, problem.representation.replay
        mdp, inputs = task.table, normalised(problem.latents)
        assert mdp is not None
        replay = None if buffer is None else tabular_transitions(buffer, mdp, task.first_action)

        @cache  # agents that have learned hold the same few policies
        def return_of(actions: bytes) -> float:
            return policy_return(mdp, np.frombuffer(actions, np.intp), task.episode_steps)

        returns = np.zeros((self.runs, len(self.eval_steps)))
        for curve, seed in zip(returns, self.seeds(problem.seed), strict=True):
            dqn = CompiledDQN(mdp, inputs, task.episode_steps, self.settings, seed)
            if replay is not None:
                dqn.remember(replay)
            for point, step in enumerate(self.eval_steps):
                dqn.advance(step)
                curve[point] = return_of(dqn.weights.greedy(dqn.inputs).tobytes())
        return Curves(returns)

    def unseen(self, problem: Problem, effort: float) -> NDArray[np.float64]:
        mdp, limit = problem.task.table, problem.task.episode_steps
        assert mdp is not None
        gamma = self.settings.gamma
        return unseen_returns(mdp, problem.latents, gamma, limit, problem.seed, effort)
