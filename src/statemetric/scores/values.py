"""The `value` score: fitted Q evaluation on frozen latents, tested against held-out returns.

Q is a ridge regression on a random ReLU layer, like an agent's before it has learned. So latents
are scaled as the agents scale them, and distractors lower the score. A Bellman error could not
compare representations, since pure noise has a small one. Observed returns can.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from statemetric.buffers.steps import steps_of
from statemetric.scores.episodes import Episodes

Array = NDArray[Any]
GAMMA, HORIZON = 0.9, 10  # of the returns
FEWEST_RETURNS = 10 * HORIZON  # to test on; those of neighbouring steps overlap
UNITS, PENALTY, ACTION_SIZE, BIAS_SIZE = 256, 30.0, 0.5, 0.5  # sizes beside latents of size 1
# Of latents whose mean variance is 1. Standardising, here and in SAC, raises none further.
LEAST_VARIANCE = 1e-3


def _of_size(x: Array, size: float) -> Array:
    return (size * (x - x.mean(0)) / (np.sqrt(x.var(0).sum()) or 1)).astype(np.float32)


class Values:
    """One representation's transitions, and the returns that follow them."""

    def __init__(self, latents: Array, episodes: Episodes) -> None:
        buffer, self.rng = episodes.buffer, np.random.default_rng(episodes.seed)
        s, self.left = steps_of(buffer), buffer.steps_left
        z, self.discrete = _of_size(latents.astype(float), latents.shape[1] ** 0.5), s.n_actions > 0
        # SAC standardises each latent, and the DQN does not.
        self.z = _of_size(z if self.discrete else z / np.sqrt(z.var(0) + LEAST_VARIANCE), 1)
        actions = np.eye(s.n_actions)[s.actions] if self.discrete else s.actions
        self.actions, self.goes_on = _of_size(actions, ACTION_SIZE), ~s.terminated
        self._weight = self.rng.standard_normal((z.shape[1] + actions.shape[1], UNITS), np.float32)
        self._bias = BIAS_SIZE * self.rng.standard_normal(UNITS, np.float32)
        self.x, self.rewards = self.features(self.z, self.actions), s.rewards / s.reward_scale
        ahead = (GAMMA**k * np.roll(self.rewards, -k) * (k < self.left) for k in range(HORIZON))
        self.returns: Array = sum(ahead, np.zeros(len(z)))
        # A time limit hides the rest of a return; a termination does not.
        self.whole = (self.left >= HORIZON) | s.terminated[np.arange(len(z)) + self.left - 1]

    def features(self, z: Array, actions: Array) -> Array:
        hidden = np.maximum(np.c_[z, actions] @ self._weight + self._bias, 0)
        return np.c_[hidden, np.ones(len(z), np.float32)]

    def ridge(self, rows: Array) -> Callable[[Array], Array]:
        """From those rows' targets to weights. The intercept is not penalised."""
        x = self.x[rows]
        factor = cho_factor(x.T @ x + PENALTY * np.diag(np.arange(UNITS + 1) < UNITS))

        def fit(y: Array) -> Array:
            weights = cho_solve(factor, x.T @ (y - y.mean(0)).astype(np.float32))
            weights[-1] += y.mean(0)
            return weights.astype(np.float32)

        return fit

    def with_next_step(self, rows: Array) -> Array:
        return rows[(self.left[rows] > 1) | ~self.goes_on[rows]]

    def bootstrapped(self, rows: Array, following: list[Array]) -> Array:
        """Q's weights, fitted towards the largest value among each row's `following` features."""
        fit, rewards = self.ridge(rows), self.rewards[rows]
        weights = fit(rewards)
        for _ in range(HORIZON - 1):
            best = np.max([x @ weights for x in following], 0)
            weights = fit(rewards + GAMMA * self.goes_on[rows] * best)
        return weights


Model = Callable[[Values, Array, Array], Array]  # is fitted on some rows, and predicts for others


def fitted_q_evaluation(values: Values, fitted: Array, tested: Array) -> Array:
    """The values of the buffer's own policy."""
    rows = values.with_next_step(fitted)
    return values.x[tested] @ values.bootstrapped(rows, [values.x[rows + 1]])


def _correlation(predicted: Array, returns: Array, whole: Array, among: Any) -> float:
    both = np.array([predicted[among], returns[among]])[:, whole[among]]
    varies = both.size and np.isfinite(both).all() and (np.ptp(both, axis=1) > 1e-9).all()
    return float(np.corrcoef(both)[0, 1]) if varies else 0.0


def value_by_episode(
    latents: Array, episodes: Episodes, model: Model = fitted_q_evaluation
) -> list[float]:
    """Pearson's correlation of predicted with held-out returns, as `Episodes.jackknifed` gives it.

    It is 0 where either is constant, or there are too few returns.
    """
    values, tested = Values(latents, episodes), episodes.tested
    predicted = np.concatenate([model(values, *split) for split in episodes.splits])
    whole = values.whole[tested]
    observed = values.returns[tested], whole & (whole.sum() >= FEWEST_RETURNS)
    return episodes.jackknifed(partial(_correlation, predicted, *observed))
