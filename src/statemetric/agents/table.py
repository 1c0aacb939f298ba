"""DQNs on a finite model, whose states' inputs stand in a table."""

from collections.abc import Sequence
from typing import Any

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.protocol import Policy
from statemetric.agents.settings import DQNSettings
from statemetric.mdp.model import MDP


class TableDQNs:
    def __init__(
        self, mdp: MDP, inputs: Any, episode_steps: int, settings: DQNSettings, seeds: Sequence[int]
    ) -> None:
        self._agents = [CompiledDQN(mdp, inputs, episode_steps, settings, seed) for seed in seeds]
        self.inputs = self._agents[0].inputs  # sparse if they are wide

    def remember(self, steps: Any) -> None:
        for agent in self._agents:
            agent.remember(steps)

    def advance(self, until: int) -> None:
        for agent in self._agents:
            agent.advance(until)

    def greedy(self) -> list[Policy]:
        return [agent.weights.greedy for agent in self._agents]
