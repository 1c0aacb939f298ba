"""The DQN for a tabular MDP: the whole loop is compiled, and returns are exact."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.dqn import DQNAgent
from statemetric.agents.observations import normalised
from statemetric.agents.protocol import Curves, Problem
from statemetric.agents.replay import tabular_transitions
from statemetric.agents.unseen import unseen_returns
from statemetric.mdp.values import policy_return


@dataclass(frozen=True)
class TableDQNAgent(DQNAgent):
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
