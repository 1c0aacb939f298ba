"""The paper's domains, and what is measured on a hidden layer in them."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.settings import BisimulationLoss, DQNSettings, Weights
from statemetric.envs.gridworld import gridworld_mdp
from statemetric.envs.hallway import hallway_mdp
from statemetric.envs.wrappers import with_superfluous_feature
from statemetric.errors import InputError
from statemetric.experiments.base import Request, Row
from statemetric.identity import digest
from statemetric.learn.losses import LARGEST_DISTANCE
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes
from statemetric.mdp.values import optimal_actions, optimal_q, policy_return
from statemetric.metrics.metric import Metric
from statemetric.metrics.solve import bisimulation_metric
from statemetric.scores.agreement import pearson, stress
from statemetric.sources import load_mdp

NAMES = ("gridworld3", "gridworld5", "frozenlake8", "hallway")
FEATURE_VALUES, MOST_STATES = 5, 500
# With this probability of success, 100 episodes all succeed half the time.
ALL_HUNDRED = 0.5 ** (1 / 100)


@dataclass(frozen=True)
class Domain:
    ground: MDP
    encoding: str | None
    gamma: float  # also the metric's c_t
    episode_steps: int
    effort: float = 1  # how many times Gridworld's episodes it trains for
    target_every: int = 50  # episodes, as in the paper's Fig. 1
    rate: float = 1e-3
    last_step: bool = True  # whether agents act in `played`

    @cached_property
    def mdp(self) -> MDP:
        if self.encoding is None:
            return self.ground
        return with_superfluous_feature(self.ground, self.encoding, FEATURE_VALUES)

    @cached_property
    def played(self) -> MDP:
        """The MDP with one last step inside each terminal state. No value or distance changes.

        The correlations run over terminal states too, so the network has to meet them: left
        untrained, their latents hold r_Q* near 0.5 on Gridworld however long it trains.
        """
        mdp, o = self.mdp, self.mdp.outcomes
        state = o.choice // mdp.n_actions
        terminal = np.bincount(state, ~o.terminated | (o.reward != 0)) == 0
        ends = o.terminated & (terminal[state] | ~terminal[o.next_state])
        return replace(mdp, outcomes=o._replace(terminated=ends))

    @cached_property
    def metric(self) -> Metric:
        return bisimulation_metric(self.mdp, self.gamma)

    @cached_property
    def q_star(self) -> NDArray[np.float64]:
        return optimal_q(self.mdp, self.gamma)

    @cached_property
    def optimal(self) -> NDArray[np.bool_]:
        return optimal_actions(self.mdp, self.gamma)

    @cached_property
    def _best_return(self) -> float:
        return policy_return(self.mdp, self.q_star.argmax(1), self.episode_steps)

    def references(self, states: NDArray[np.int64]) -> dict[str, NDArray[np.float64]]:
        """The distances of the paper's Table 1, over all pairs of these states."""
        return {
            "r_reward": pdist(self.mdp.rewards[states], "chebyshev"),
            "r_dfix": squareform(self.metric.distances[np.ix_(states, states)], checks=False),
            "r_q": pdist(self.q_star[states], "chebyshev"),
        }

    @cached_property
    def all_references(self) -> dict[str, NDArray[np.float64]]:
        return self.references(np.arange(self.mdp.n_states))

    def match(self, layer: NDArray[Any]) -> Row:
        """How well a layer's distances over all states fit the metric."""
        alive = np.ptp(layer, axis=0).any()
        misfit = stress(pdist(layer), self.all_references["r_dfix"]) if alive else 1.0
        return {"r_dfix": correlations(layer, self.all_references)["r_dfix"], "stress": misfit}

    def is_optimal(self, actions: NDArray[np.int64]) -> bool:
        return bool(self.optimal[np.arange(len(actions)), actions][self.mdp.live].all())

    def reaches_goal(self, actions: NDArray[np.int64]) -> bool:
        """As reliably as π* does, computed exactly in place of 100 test episodes."""
        shortfall = self._best_return - policy_return(self.mdp, actions, self.episode_steps)
        return shortfall <= (1 - ALL_HUNDRED) * abs(self._best_return)

    def settings(self, hidden: int, episodes: int) -> DQNSettings:
        return DQNSettings(
            steps=round(episodes * self.effort),
            hidden=hidden,
            rate=self.rate,
            final_rate=self.rate,
            gamma=self.gamma,
            warmup=3,
            target_every=self.target_every,
            final_epsilon=0.1,
        )

    def agent(
        self,
        hidden: int,
        episodes: int,
        seed: int,
        loss: str = "none",
        units: str = "relu",
        frozen: Weights | None = None,
    ) -> CompiledDQN:
        """`loss` is "none", "decayed" (to 0 halfway through) or "kept"."""
        auxiliary = None
        if loss != "none":
            distances = LARGEST_DISTANCE * self.metric.distances
            until = 0.5 if loss == "decayed" else 1e9
            auxiliary = BisimulationLoss(distances, until=until, states=len(distances))
        settings = self.settings(hidden, episodes)._replace(frozen=frozen is not None)
        mdp = self.played if self.last_step else self.mdp
        task = mdp, self.mdp.observations, self.episode_steps
        return CompiledDQN(*task, settings, seed, auxiliary, frozen, units=units, by_episode=True)


def correlations(
    latents: NDArray[Any], references: dict[str, NDArray[np.float64]]
) -> dict[str, float]:
    """The paper's Eq. 2. A layer whose units are all dead correlates with nothing."""
    found = pdist(latents)
    return {
        name: pearson(found, d) if found.any() and np.ptp(d) else 0.0
        for name, d in references.items()
    }


class Loaded(str):
    """The name of a user's MDP, with the MDP as it was read.

    Workers need not read it again, and its `repr`, by which runs are stored, holds its digest.
    """

    mdp: MDP

    def __repr__(self) -> str:
        return f"{self} {digest((self.mdp.states, *self.mdp.outcomes, self.mdp.start))}"


def resolved(name: str) -> str:
    """One of `NAMES`, or else what `load_mdp` reads."""
    if name in NAMES:
        return name
    (own := Loaded(name)).mdp = replace(load_mdp(name), observations=None)
    if own.mdp.n_states > MOST_STATES:
        raise InputError(
            f"{name} has {own.mdp.n_states:,} states; these experiments take up to {MOST_STATES}."
        )
    return own


def domain(name: str, encoding: str | None, modified: bool = False) -> Domain:
    own = name if isinstance(name, Loaded) else resolved(name)
    return _domain(own, repr(own), encoding, modified)


@lru_cache(maxsize=8)
def _domain(name: str, content: str, encoding: str | None, modified: bool) -> Domain:
    """`content` keeps a file that has changed out of the cache."""
    if name in ("gridworld3", "gridworld5"):
        size = int(name[-1])
        return Domain(gridworld_mdp(size, modified), encoding, 0.85, 100)
    if name == "hallway":
        return Domain(hallway_mdp(), None, 0.95, 100, effort=1 / 3)
    ground = name.mdp if isinstance(name, Loaded) else load_mdp("FrozenLake8x8-v1")
    mdp = _with_slips(ground) if modified else ground
    return Domain(mdp, encoding, 0.95, 200, effort=2, target_every=300)


def _with_slips(mdp: MDP) -> MDP:
    """As Gridworld is modified: in a ninth of the states, the last action slips half the time."""
    rng, live = np.random.default_rng(0), np.flatnonzero(mdp.live)
    choices = (rng.choice(live, max(1, len(live) // 9), replace=False) + 1) * mdp.n_actions - 1
    o = mdp.outcomes
    halved = o._replace(probability=np.where(np.isin(o.choice, choices), 0.5, 1) * o.probability)
    slips = Outcomes.of(choices, rng.choice(live, len(choices)), 0.5, mdp.rewards.ravel()[choices])
    return replace(mdp, outcomes=halved.plus(slips))


def chosen(request: Request) -> str:
    """The domain of an experiment that needs the superfluous feature."""
    name = resolved(request.env or "gridworld3")
    if name == "hallway":
        raise InputError("Hallway's histories have no superfluous feature; only phases runs on it.")
    domain(name, "N").mdp.require_all_actions("a DQN")
    return name


def lengths(request: Request) -> tuple[int, int]:
    """In episodes: long past finding π*, and soon after."""
    long = request.pick(24, 3000, 7500)
    return long, long // 6


def set_ups(request: Request) -> list[dict[str, Any]]:
    """The paper states neither its units nor how long it trains, and both decide claims."""
    pairs = list(product(("relu", "tanh"), lengths(request)))
    return [{"units": u, "episodes": n} for u, n in request.pick(pairs[::3], pairs, pairs)]


def set_up(units: str, episodes: int) -> Row:
    return {"setting": f"{units}, {episodes:,} episodes", "units": units, "episodes": episodes}
