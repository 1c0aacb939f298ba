"""Whether the past predicts the next latent or the reward better than the present does.

A model of the present, from the latent and the action, is fitted first. Models of the past then
predict what it leaves. Their *gain* is the share of the target's variance that they explain on
held-out episodes.

Not every gain shows hidden state: the past also averages out sensor noise, and stands in for what
the first model could not fit. So unless that model is an exact table, the next latent is predicted
only from parts of the past that neither noise nor distractors make very useful.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, eigh

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import describe, row_bytes
from statemetric.buffers.rows import Stacks
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError
from statemetric.scores.crossfit import CrossFit
from statemetric.scores.features import WIDTH, Matrix, components, observation_features, unit_range
from statemetric.scores.references import Indices
from statemetric.scores.splits import Groups

FEWEST_STEPS, MOST_ROWS, MOST_BYTES = 300, 10_000, 1 << 30
LAGS, MOST_PRODUCTS, RANDOM_FEATURES, NARROW = 4, 400, 200, 32
BLOCKS, STANDARD_ERRORS = 16, 3.5
REPEATING = 0.8  # the share of held-out latents, with their actions, that a table must have seen


class Source(NamedTuple):
    words: str  # a part of the past, and what it predicts of a {}
    least_gain: float  # that counts as hidden state


HISTORY = Source("the history predicts the next {}", 0.002)
# White noise gives this at most 1/4, and distractors that drift without momentum nothing.
MOMENTUM = Source("the last change of the {} predicts the next", 0.4)
# Neither noise nor distractors depend on actions.
ACTIONS = Source("past actions predict the change of the {} in some direction", 0.2)
REWARD = Source("the history predicts the reward", 0.1)


@dataclass(frozen=True)
class Gain:
    source: Source
    share: float  # of the target's variance, beyond what the present explains
    significant: bool  # the past's prediction is correlated with what the present leaves

    @property
    def counts(self) -> bool:
        return self.significant and self.share > self.source.least_gain

    def in_words(self, of: str) -> str:
        return (
            f"on held-out episodes, {self.source.words.format(of)}, which explains another "
            f"{self.share:.{int(self.share < 0.1)}%} of its variance beyond the present {of}"
        )


def _standard(x: Matrix) -> Matrix:
    return (x - x.mean(0)) / np.where((spread := x.std(0)) > 1e-12, spread, 1)


def _products(x: Matrix, actions: Matrix) -> Matrix:
    """The leading columns of `x`, each times each column of `actions`."""
    x = x[:, : MOST_PRODUCTS // actions.shape[1]]
    return (x[:, :, None] * actions[:, None]).reshape(len(x), -1)


def _cells(*labels: Indices) -> Indices:
    """A number for each combination."""
    cells = np.zeros(len(labels[0]), np.int64)
    for own in labels:
        cells = np.unique(cells * (own.max() + 1) + own, return_inverse=True)[1]
    return cells


def _shows_motion(buffer: Buffer) -> bool:
    """Whether it holds stacks of frames. Their motion is beyond a linear model of the present."""
    images = (p for p in describe(buffer.observations, buffer.categories) if p.layout)
    planes = {np.prod(p.shape) // np.prod(p.sides) for p in images}
    return isinstance(buffer.observations, Stacks) or bool(planes - {1, 3})


class _Test:
    """`z` and `actions` have a row for each of the buffer's; other matrices for each transition."""

    def __init__(self, z: Matrix, labels: Indices, buffer: Buffer, seed: int) -> None:
        self.steps = steps = steps_of(
            buffer, ["actions", *["rewards"] * (buffer.rewards is not None)]
        )
        self.z, self.labels, self.rows = z / z[:, 0].std(), labels, steps.taken
        self.rng, starts = np.random.default_rng(seed), np.asarray(buffer.episode_starts)
        self.first = np.flatnonzero(starts)[np.cumsum(starts) - 1][self.rows]
        train, self.test = next(Groups.in_time(starts)[self.rows].splits(3, self.rng))
        self.fit, self.cells = CrossFit(train), None
        if steps.n_actions:
            self.actions = 1.0 * (steps.actions[:, None] == np.arange(min(steps.n_actions, WIDTH)))
            cells = _cells(labels[self.rows], steps.actions[self.rows])
            if (known := np.isin(cells[self.test], cells[train])).mean() >= REPEATING:
                self.cells, self.test = cells, self.test[known]
        else:
            self.actions = _standard(steps.actions[:, :WIDTH].astype(float))

    def earlier(self, values: NDArray[Any], lag: int) -> NDArray[Any]:
        """0 before an episode's start."""
        return (values[np.maximum(self.rows - lag, 0)].T * (self.rows - lag >= self.first)).T

    def from_present(self, y: Matrix) -> Matrix:
        if self.cells is not None:
            level = y[self.fit.train].mean(0)
            return self.fit.table(self.cells, y - level) + level
        z, actions = self.z[self.rows], self.actions[self.rows]
        x = np.c_[z / np.sqrt(z.var(0).sum()), actions / np.sqrt(4 * actions.var(0).sum() + 1e-12)]
        weights = self.rng.standard_normal((x.shape[1], RANDOM_FEATURES))
        waves = np.cos(x @ weights + self.rng.uniform(0, 2 * np.pi, RANDOM_FEATURES))
        z = _standard(z)
        return self.fit.ridge(np.c_[z, actions, _products(z, actions), waves], y)

    def from_history(self, left: Matrix) -> Matrix:
        """From the latest steps, the episode's first, and the mean of all so far."""
        rows, both = self.rows, np.c_[self.z[:, :NARROW], self.actions[:, :NARROW]]
        sums = np.cumsum(both, 0) - both
        mean = (sums[rows] - sums[self.first]) / np.maximum(rows - self.first, 1)[:, None]
        latest = (self.earlier(both, lag + 1) for lag in range(LAGS))
        past = components(np.hstack([*latest, both[self.first], mean]))
        if self.steps.n_actions:
            past = _products(past, self.actions[rows])
        linear = self.fit.ridge(past, left)
        if self.cells is None:
            return linear
        seen, did = (self.earlier(own + 1, 1) for own in (self.labels, self.steps.actions))
        contexts = (did,), (seen,), (seen, did), (self.labels[self.first],)
        tables = [
            self.fit.table(_cells(present, *context), left, prior=10)
            for present in (self.cells, self.steps.actions[rows])
            for context in contexts
        ]
        return self.fit.blend([linear, *tables], left)

    def gain(self, source: Source, y: Matrix, left: Matrix, explained: Matrix) -> Gain:
        """`left` is what the present leaves of `y`, and `explained` the past's prediction of it."""
        y, left, explained = y[self.test], left[self.test], explained[self.test]
        errors = [np.square(own).sum(1).mean() for own in (left, left - explained)]
        share = (errors[0] - errors[1]) / max(y.var(0).sum(), errors[0], 1e-300)
        blocks = [own.mean() for own in np.array_split((left * explained).sum(1), BLOCKS)]
        error = np.std(blocks, ddof=1) / np.sqrt(BLOCKS)
        return Gain(source, float(share), bool(np.mean(blocks) > STANDARD_ERRORS * error))

    def of_motion(self, change: Matrix, present: Matrix) -> Iterator[Gain]:
        left, last = change - present, self.earlier(np.diff(self.z, axis=0, append=0), 1)
        x = np.c_[last, present, self.earlier(self.actions, 1) * change.std()]
        yield self.gain(MOMENTUM, change, left, self.fit.ridge(x, left))
        # Past actions also tell of the present, and only the rest of what they tell counts.
        x = np.hstack([self.earlier(self.actions[:, :NARROW], lag + 1) for lag in range(2 * LAGS)])
        now = _standard(np.c_[self.z, self.actions][self.rows])
        x, left = (own - self.fit.ridge(now, own) for own in (x, left))
        explained = self.fit.ridge(x, left)
        part, whole = (own[self.fit.train].T @ own[self.fit.train] for own in (explained, change))
        axis = eigh(part, whole + (1e-6 * np.trace(whole) + 1e-12) * np.eye(len(whole)))[1][:, -1:]
        yield self.gain(ACTIONS, change @ axis, left @ axis, explained @ axis)

    def gains(self, shows_motion: bool) -> Iterator[Gain]:
        following = self.z[self.rows + 1]
        target = following - self.z[self.rows] if self.cells is None else following[:, :NARROW]
        reward = self.steps.rewards[self.rows, None] / self.steps.reward_scale
        present, expected = np.hsplit(self.from_present(np.c_[target, reward]), [-1])
        if self.cells is not None:
            yield self.gain(HISTORY, target, target - present, self.from_history(target - present))
        elif not shows_motion:
            yield from self.of_motion(target, present)
        if np.ptp(reward[self.fit.train]) and np.ptp(reward[self.test]):
            yield self.gain(REWARD, reward, reward - expected, self.from_history(reward - expected))


def gains(buffer: Buffer, latents: NDArray[Any] | None = None, seed: int = 0) -> list[Gain]:
    """Of the latents, or else of the observations. Empty if the buffer is too small or lacks
    actions or episodes, or if nothing varies."""
    affordable = MOST_BYTES // row_bytes(buffer.observations) if latents is None else MOST_ROWS
    buffer = buffer.subset(slice(np.clip(affordable, 2 * FEWEST_STEPS, MOST_ROWS)))
    if buffer.actions is None or buffer.episode_starts is None:
        return []
    if np.count_nonzero(buffer.steps_left) < FEWEST_STEPS:
        return []
    try:
        x = unit_range(observation_features(buffer) if latents is None else latents[: len(buffer)])
        if not x.size or not np.isfinite(x).all():
            return []
        labels = (buffer if latents is None else Buffer(x)).first_alike
        return list(_Test(components(x), labels, buffer, seed).gains(_shows_motion(buffer)))
    except (InputError, LinAlgError):  # rewards or frames hold NaN, which the scores report
        return []


def hidden_state(buffer: Buffer, latents: NDArray[Any] | None = None, seed: int = 0) -> Gain | None:
    """The largest gain that counts."""
    counting = (gain for gain in gains(buffer, latents, seed) if gain.counts)
    return max(counting, key=lambda gain: gain.share, default=None)


def missing_memory(gain: Gain) -> str:
    return f"Memory is missing: {gain.in_words('observation')}."
