"""DQNs in environments of their own, stepped together so that one call encodes for all."""

from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from statemetric.agents import dense
from statemetric.agents.past import Past
from statemetric.agents.protocol import Policy
from statemetric.agents.senses import Env, Senses, stepped
from statemetric.agents.settings import DQNSettings, Weights


def discrete_policy(weights: Weights, first_action: int) -> Policy:
    return lambda inputs: first_action + int(weights.greedy(inputs))


class LockstepDQNs:
    """Agents share nothing but that call: each learns as it would alone."""

    def __init__(
        self,
        envs: Sequence[Env],
        senses: Senses,
        settings: DQNSettings,
        seeds: Sequence[int],
        past: Past | None = None,
    ) -> None:
        space = envs[0].action_space
        assert isinstance(space, gym.spaces.Discrete)
        self._envs, self._senses, self._first_action = envs, senses, int(space.start)
        self.settings, self.step = settings.typed(), 0
        self._inputs = senses([env.reset(seed=s)[0] for env, s in zip(envs, seeds, strict=True)])
        given = len(past.rewards) if past else 0
        self.team = dense.Team.of(self._inputs.shape[1], int(space.n), self.settings, seeds, given)
        if past is not None:
            self._remember(past)

    def _remember(self, past: Past) -> None:
        team, actions = self.team, past.actions.ravel() - self._first_action
        for replay, inputs in ((team.before, past.before), (team.after, past.after)):
            replay[:, : team.given, :-1], replay[:, : team.given, -1] = inputs, 1
        team.actions[:, : team.given], team.ended[:, : team.given] = actions, past.ended
        team.rewards[:, : team.given] = self.settings.reward_scale * past.rewards

    def weights(self) -> list[Weights]:
        return [self.team.views(a, self.settings.hidden).copy() for a in range(len(self._envs))]

    def greedy(self) -> list[Policy]:
        return [discrete_policy(weights, self._first_action) for weights in self.weights()]

    def advance(self, until: int) -> None:
        envs, team, s = self._envs, self.team, self.settings
        for step in range(self.step, until):
            actions = (dense.act(team, s, step, self._inputs) + self._first_action).tolist()
            seen, rewards, terminated, over = zip(*map(stepped, envs, actions), strict=True)
            restarted = [agent for agent, ended in enumerate(over) if ended]
            inputs = self._senses([*seen, *(envs[agent].reset()[0] for agent in restarted)])
            self._inputs = inputs[: len(envs)]
            paid = np.array(rewards, np.float32)
            dense.learn(team, s, step, self._inputs, paid, np.array(terminated))
            if restarted:
                self._inputs[restarted] = inputs[len(envs) :]
            self.step = step + 1
