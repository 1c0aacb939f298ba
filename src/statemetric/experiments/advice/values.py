"""Predicting held-out returns from frozen latents, by regressions that have a closed form.

Each model is a ridge regression on a random ReLU layer, like an agent's before it has learned. So
latents are scaled as the agents scale them, and distractors cost what they cost an agent. A Bellman
error could not compare representations, since pure noise has a small one. Observed returns can.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from statemetric.agents.observations import normalised
from statemetric.agents.sac import LEAST_VARIANCE
from statemetric.buffers.steps import steps_of
from statemetric.scores.episodes import Episodes

Array = NDArray[Any]
GAMMA, HORIZON = 0.9, 10  # of the returns
UNITS, PENALTY, ACTION_SIZE, BIAS_SIZE = 256, 30.0, 0.5, 0.5  # sizes beside latents of size 1
TRIED_ACTIONS = 4  # for a maximum over continuous actions


def _of_size(x: Array, size: float) -> Array:
    return (size * (x - x.mean(0)) / np.sqrt(x.var(0).sum() + 1e-12)).astype(np.float32)


class Values:
    """One representation's transitions. Each model predicts the return after the `tested` rows."""

    def __init__(self, latents: Array, episodes: Episodes) -> None:
        buffer, self._rng = episodes.buffer, np.random.default_rng(episodes.seed)
        s, rows = steps_of(buffer), np.arange(len(buffer))
        self._left = left = buffer.steps_left
        z, self._n_actions = normalised(latents), s.n_actions
        self._z = _of_size(z if s.n_actions else z / np.sqrt(z.var(0) + LEAST_VARIANCE), 1)
        actions = np.eye(s.n_actions)[s.actions] if s.n_actions else s.actions
        self._actions, self._rewards = _of_size(actions, ACTION_SIZE), s.rewards
        self._goes_on = ~s.terminated
        width = z.shape[1] + actions.shape[1]
        self._weight = self._rng.standard_normal((width, UNITS), np.float32)
        self._bias = BIAS_SIZE * self._rng.standard_normal(UNITS, np.float32)
        self._x = self._features(self._z, self._actions)

        ahead = range(HORIZON)
        self.returns = np.sum([GAMMA**k * np.roll(s.rewards, -k) * (k < left) for k in ahead], 0)
        whole = (left > 0) & ((left >= HORIZON) | s.terminated[rows + left - 1])
        held = rows >= np.asarray(episodes.first_tested)
        self.tested, self._whole = rows[whole & held], rows[whole & ~held]
        self._steps = rows[~held & ((left > 1) | ((left > 0) & s.terminated))]

    def _features(self, z: Array, actions: Array) -> Array:
        hidden = np.maximum(np.c_[z, actions] @ self._weight + self._bias, 0)
        return np.c_[hidden, np.ones(len(z), np.float32)]

    def _ridge(self, rows: Array) -> Callable[[Array], Array]:
        """From the targets of those rows to weights."""
        x = self._x[rows]
        factor = cho_factor(x.T @ x + PENALTY * np.eye(UNITS + 1))
        return lambda y: cho_solve(factor, x.T @ y.astype(np.float32)).astype(np.float32)

    def _bootstrapped(self, following: list[Array]) -> Array:
        """Towards the largest value among the `following` features of each step."""
        rows = self._steps
        fit, rewards = self._ridge(rows), self._rewards[rows]
        weights = fit(rewards)
        for _ in range(HORIZON - 1):
            best = np.max([x @ weights for x in following], 0)
            weights = fit(rewards + GAMMA * self._goes_on[rows] * best)
        return self._x[self.tested] @ weights

    def monte_carlo(self) -> Array:
        """A regression on the returns themselves."""
        return self._x[self.tested] @ self._ridge(self._whole)(self.returns[self._whole])

    def fitted_q_evaluation(self) -> Array:
        """The values of the buffer's own policy."""
        return self._bootstrapped([self._x[self._steps + 1]])

    def fitted_q_iteration(self) -> Array:
        """The values of a greedy policy."""
        taken, after = self._actions[self._steps], self._z[self._steps + 1]
        some = self._rng.choice(taken, TRIED_ACTIONS)
        tried = np.unique(taken, axis=0) if self._n_actions else some
        return self._bootstrapped(
            [self._features(after, np.tile(action, (len(after), 1))) for action in tried]
        )

    def latent_model(self) -> Array:
        """A model of the next latent, the reward and termination, run on the recorded actions."""
        rows, tested = self._steps, self.tested
        changes = self._z[rows + 1] - self._z[rows]
        weights = self._ridge(rows)(np.c_[changes, self._rewards[rows], self._goes_on[rows]])
        z, total, discount = self._z[tested], np.zeros(len(tested)), np.ones(len(tested))
        for k in range(HORIZON):
            # The padding after an episode's end would give that end away.
            at = np.where(k < self._left[tested], tested + k, self._rng.choice(rows, len(tested)))
            predicted = self._features(z, self._actions[at]) @ weights
            total += discount * predicted[:, -2]
            z, discount = z + predicted[:, :-2], discount * GAMMA * predicted[:, -1].clip(0, 1)
        return total


MODELS = {
    model.__name__: model
    for model in (
        Values.fitted_q_evaluation,
        Values.fitted_q_iteration,
        Values.monte_carlo,
        Values.latent_model,
    )
}


def value_score(model: str, latents: Array, episodes: Episodes) -> float | None:
    """Pearson's correlation between that model's predictions and the held-out returns."""
    values = Values(latents, episodes)
    both = MODELS[model](values), values.returns[values.tested]
    defined = len(values.tested) and np.isfinite(both).all() and all(map(np.ptp, both))
    return float(np.corrcoef(*both)[0, 1]) if defined else None
