"""95% intervals for scores over pairs of rows, from leaving out one group of rows at a time.

Pairs that share a row are not independent, and neither are the rows of an episode.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from statemetric.scores.references import Indices, Pairs

Values = NDArray[np.float64]
FEWEST_GROUPS, BLOCKS, LARGEST_SHARE = 4, 6, 0.75
NEARLY_ONE = 1 - 1e-10  # rounding alone tells nearer values apart
NO_GROUP = -1  # such a row is never left out


def episodes_or_blocks(starts: NDArray[np.bool_]) -> Indices:
    """Each row's group: its episode, or a block of one that has a large share of the rows."""
    lengths = np.diff(np.flatnonzero(starts), append=len(starts))
    pieces = np.maximum(np.round(lengths * BLOCKS / len(starts)), 1).astype(np.int64)
    episode = np.cumsum(starts) - 1
    place = np.arange(len(starts)) - np.flatnonzero(starts)[episode]
    return (np.cumsum(pieces) - pieces)[episode] + place * pieces[episode] // lengths[episode]


def groupings_in_time(starts: NDArray[np.bool_]) -> list[Indices]:
    """Blocks miss what sets one episode apart from the next, so a few episodes are also left out
    whole, unless one of them is most of the buffer."""
    episodes, blocks = np.cumsum(starts) - 1, episodes_or_blocks(starts)
    comparable = np.bincount(episodes).max() <= LARGEST_SHARE * len(starts)
    return [blocks, episodes] if comparable and blocks[-1] > episodes[-1] else [blocks]


def sole_groups(groups: Indices, first_alike: Indices) -> Indices:
    """For rows that count once however often they occur: leaving out a group loses only those
    that no other group has."""
    sole = groups.copy()
    sole[first_alike[groups != groups[first_alike]]] = NO_GROUP
    return sole


def _left_out(x: Values, y: Values, pairs: Pairs, groups: Indices, centre: bool) -> Values:
    """The cosine, or with `centre` Pearson's r, without each group's pairs in turn."""
    first, second = groups[pairs.first] - NO_GROUP, groups[pairs.second] - NO_GROUP
    n, crossing = groups.max() - NO_GROUP + 1, first != second

    def rest(terms: Values) -> Values:
        lost = np.bincount(first, terms, n) + np.bincount(second, terms * crossing, n)
        return terms.sum() - lost[1:]

    count = rest(np.ones(len(x)))
    x, y = (x - x.mean(), y - y.mean()) if centre else (x, y)
    xy, xx, yy = rest(x * y), rest(x * x), rest(y * y)
    with np.errstate(all="ignore"):
        if centre:
            sx, sy = rest(x), rest(y)
            xy, xx, yy = xy - sx * sy / count, xx - sx * sx / count, yy - sy * sy / count
        return (xy / np.sqrt(xx * yy))[count < len(x)]


def _interval(value: float, without: Values) -> tuple[float, float]:
    z, others = (np.arctanh(np.clip(r, -NEARLY_ONE, NEARLY_ONE)) for r in (value, without))
    n, squares = len(others), (others - others.mean()) ** 2
    # A rare long episode can carry most of the variance, which is then as uncertain as if there
    # were few groups. Satterthwaite's degrees of freedom say how few.
    freedom = squares.sum() ** 2 / (squares @ squares) if squares @ squares else 1.0
    half = stdtrit(min(freedom, n - 1), 0.975) * np.sqrt((n - 1) * squares.mean())
    unbiased = z - (n - 1) * (others.mean() - z)  # small samples have many pairs within a group
    return float(np.tanh(min(z, unbiased) - half)), float(np.tanh(max(z, unbiased) + half))


def interval(
    value: float, x: Values, y: Values, pairs: Pairs, groups: Indices, centre: bool
) -> list[float] | None:
    """Around a cosine or a correlation, on Fisher's scale: the widest of any way to group rows."""
    withouts = (_left_out(x, y, pairs, own, centre) for own in np.atleast_2d(groups))
    usable = [without for without in withouts if len(without) > 1 and np.isfinite(without).all()]
    if max(map(len, usable), default=0) < FEWEST_GROUPS:
        return None
    ends = [value, *(end for without in usable for end in _interval(value, without))]
    return [min(ends), max(ends)]
