"""A DQN on a tabular MDP with a table of inputs. It releases the GIL while it trains."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.agents import kernel
from statemetric.agents.settings import UNITS, BisimulationLoss, DQNSettings, Weights
from statemetric.mdp.model import MDP
from statemetric.mdp.values import start_distribution

LANES = 16  # floats per vector instruction and per cache line
WIDEST_DENSE_TABLE = 200
LOGGED_EPISODES = 1024
STEPS_PER_CALL = 5000  # Ctrl-C is heard between calls


def _aligned_zeros(*shape: int) -> NDArray[np.float32]:
    size = int(np.prod(shape))
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data // 4 % LANES :][:size].reshape(shape)


class CompiledDQN:
    """`inputs` has one row per state. `first_layer` copies another agent's hidden layer."""

    def __init__(
        self,
        mdp: MDP,
        inputs: Any,
        episode_steps: int,
        settings: DQNSettings,
        seed: int,
        loss: BisimulationLoss | None = None,
        first_layer: Weights | None = None,
        *,
        units: str = "relu",
        by_episode: bool = False,
    ) -> None:
        mdp.require_all_actions("a DQN")
        self.settings = s = settings.typed()
        self.units, self._longest_tick = units, int(episode_steps) if by_episode else 1
        table, o = sparse.csr_array(inputs, dtype=np.float32), mdp.outcomes
        self.inputs = table if table.shape[1] > WIDEST_DENSE_TABLE else table.toarray()
        start = start_distribution(mdp)
        self.tables = kernel.Tables(
            mdp.offsets,
            o.probability,
            o.next_state,
            (s.reward_scale * o.reward).astype(np.float32),
            o.terminated,
            np.flatnonzero(start),
            start[start > 0].cumsum(),
            int(episode_steps),
            mdp.n_actions,
            table.indptr.astype(np.int64),
            table.indices.astype(np.int64),
            table.data,
        )
        rng = np.random.default_rng(seed)
        weights = Weights.initial(table.shape[1], s.hidden, mdp.n_actions, rng)
        if first_layer is not None:
            weights = weights._replace(first=first_layer.first, first_bias=first_layer.first_bias)
        width = LANES * -(-max(s.hidden, mdp.n_actions) // LANES)
        shape = (table.shape[1] + mdp.n_actions + 2, width)
        self.learner = kernel.Learner(
            weights=_aligned_zeros(*shape),
            gradient=_aligned_zeros(*shape),
            momentum=_aligned_zeros(*shape),
            variance=_aligned_zeros(*shape),
            target_values=np.zeros(mdp.n_states, np.float32),
            replay=np.zeros((min(s.capacity, s.steps * self._longest_tick), 3), np.int32),
            # Each has a cache line to itself, or neighbouring agents' threads would fight over it.
            counters=_aligned_zeros(LANES).view(np.int64),
            returns=_aligned_zeros(LOGGED_EPISODES),
            random=_aligned_zeros(LANES).view(np.uint64),
            hidden=_aligned_zeros(width),
            error=_aligned_zeros(width),
            units=UNITS.index(units),
            clock=kernel.EPISODES if by_episode else kernel.STEPS,
        )
        self.learner.random[0] = rng.integers(2**63)
        self._views = Weights.inside(self.learner.weights, table.shape[1], s.hidden)
        self._views.fill(weights)
        loss = loss or BisimulationLoss(np.zeros((0, 0)))
        self.auxiliary = kernel.Auxiliary(
            np.ascontiguousarray(loss.distances, np.float32),
            float(loss.weight),
            float(loss.until),
            np.arange(len(loss.distances)),
            min(loss.states, len(loss.distances)),
        )

    def remember(self, transitions: NDArray[np.int32]) -> None:
        """Before the first step: add rows of (state, action, outcome) to the replay."""
        self.learner = self.learner._replace(
            replay=np.concatenate([transitions, self.learner.replay])
        )
        self.learner.counters[kernel.GIVEN] = len(transitions)

    @property
    def weights(self) -> Weights:
        return self._views.copy()

    @property
    def step(self) -> int:
        return int(self.learner.counters[kernel.STEPS])

    @property
    def time(self) -> int:
        """In steps, or by episode."""
        return int(self.learner.counters[self.learner.clock])

    @property
    def returns(self) -> NDArray[np.float32]:
        """Of the first training episodes."""
        return self.learner.returns[: self.learner.counters[kernel.EPISODES]]

    def hidden(self) -> NDArray[np.float32]:
        return self._views.hidden(self.inputs, self.units)

    def values(self) -> NDArray[np.float32]:
        return self._views.values(self.inputs, self.units)

    def advance(self, until: int) -> None:
        while self.time < until:
            stop = min(int(until), self.time + max(1, STEPS_PER_CALL // self._longest_tick))
            kernel.run(self.tables, self.learner, self.settings, self.auxiliary, stop)
