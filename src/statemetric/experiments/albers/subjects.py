"""The agents of Fig. 1: one per domain, and more where the set-up decides the outcome."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.collecting import collect_from
from statemetric.envs.finite import starting_anywhere
from statemetric.envs.wrappers import History
from statemetric.experiments.albers.domains import Domain, domain
from statemetric.mdp.model import MDP
from statemetric.mdp.values import start_distribution

HIDDEN, HISTORY, SAMPLED_HISTORIES, STRIDE = 50, 4, 300, 10
USUAL, ANYWHERE, SLOWLY = "the usual starts", "uniform starts", "uniform starts, rate 2e-4"
HISTORIES, TRUE_STATE = "histories", "the true state"
TRAINED, UNTRAINED = "terminal states trained", "terminal states untrained"
SETTINGS = {
    "gridworld3": (TRAINED, UNTRAINED),
    "frozenlake8": (USUAL, ANYWHERE, SLOWLY),
    "hallway": (HISTORIES, TRUE_STATE),
}


@dataclass(frozen=True)
class Subject:
    """An agent, the inputs that its layer is evaluated on, and their true states."""

    domain: Domain
    agent: Any
    inputs: NDArray[Any]
    states: NDArray[np.int64]
    milestones: Callable[[NDArray[np.int64]], tuple[bool, bool]]  # reaches the goal; is π*


def beliefs(mdp: MDP, histories: NDArray[Any]) -> NDArray[np.float64]:
    """Bayes' filter over each of `History`'s observations, from the start distribution.

    The observation probabilities must not depend on the action. A history that has ended gives NaN.
    """
    assert mdp.emissions is not None
    n, emissions = mdp.n_states, mdp.emissions[:: mdp.n_actions].toarray()
    transitions = mdp.transitions.toarray()[:, :n].reshape(n, mdp.n_actions, n)
    slots = histories.reshape(len(histories), -1, emissions.shape[1] + mdp.n_actions)
    belief = np.tile(start_distribution(mdp), (len(histories), 1))
    for age, slot in enumerate(slots.transpose(1, 0, 2)[::-1]):
        symbols, actions = np.split(slot, [emissions.shape[1]], axis=1)
        moved, seen = actions.any(1) & (age > 0), symbols.any(1)
        belief[moved] = np.einsum("hs,ha,sat->ht", belief[moved], actions[moved], transitions)
        belief[seen] *= symbols[seen] @ emissions.T
    return belief / belief.sum(1, keepdims=True)


def _on_histories(d: Domain, episodes: int, seed: int) -> Subject:
    from statemetric.agents.plain import PlainDQN

    def make() -> gym.Env[Any, Any]:
        return History(gym.make("statemetric/Hallway-v0"), HISTORY)

    seen = collect_from(make(), STRIDE * SAMPLED_HISTORIES, 0)
    assert seen.states is not None
    settings = d.settings(HIDDEN, episodes)
    agent = PlainDQN(make(), lambda history: history, settings, seed, by_episode=True)

    def milestones(actions: NDArray[np.int64]) -> tuple[bool, bool]:
        """π* of the hidden state is out of reach from histories, so only the goal is tested."""
        test = make()
        for episode in range(100):
            history, terminated, truncated = test.reset(seed=episode)[0], False, False
            while not (terminated or truncated):
                history, _, terminated, truncated, _ = test.step(agent.act(history))
            if not terminated:
                return False, False
        return True, False

    return Subject(d, agent, seen.observations[::STRIDE], seen.states[::STRIDE], milestones)


def subject(env: str, setting: str, episodes: int, seed: int) -> Subject:
    d = domain(env, "OH")
    if setting == HISTORIES:
        return _on_histories(d, episodes, seed)
    if setting == TRUE_STATE:
        codes = np.eye(d.ground.n_states, dtype=np.float32)
        d = replace(d, ground=replace(d.ground, emissions=None, observations=codes))
    if setting in (ANYWHERE, SLOWLY):
        d = replace(d, ground=starting_anywhere(d.ground))
    if setting == UNTRAINED:
        d = replace(d, last_step=False)
    if setting == SLOWLY:
        d = replace(d, rate=2e-4)
    assert d.mdp.observations is not None
    agent, states = d.agent(HIDDEN, episodes, seed), np.arange(d.mdp.n_states)
    return Subject(
        d, agent, d.mdp.observations, states, lambda a: (d.reaches_goal(a), d.is_optimal(a))
    )
