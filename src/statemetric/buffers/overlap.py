"""Whether pixel distance says how far apart two frames are: all that a VAE has to go on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, columns_of, describe, row_bytes, take
from statemetric.buffers.sampling import rows_with_future
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError, check_count, notice

LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
FLAT_ABOVE, LEVEL_ABOVE = 0.75, 0.9  # a flat curve may still rise by noise; a level one does not
MOST_PAIRS, MOST_BYTES = 1000, 16 << 20
DRIFT_LAG = 8
SMOOTH_ABOVE = 3.0  # two steps over one, in squared distance: 4 along a line, 2 for a random walk
UNAVOIDABLE_ABOVE, UNRETURNED_ABOVE = 0.85, 0.2  # shares of the mean distance, as in `_drifts`
ADVICE = {
    "beta-tvae": "Near and far frames look equally different, so a plain VAE has nothing to order "
    "them by.",
    "beta-vae": "Frames look more different the further apart they are, which a plain VAE can use.",
    "controllable": "Frames drift apart whatever the agent does, as with slow distractors, "
    "which a reconstruction or temporal loss would encode.",
}


def _squares(part: Part, first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.float64]:
    """(pairs, planes): mean squared differences."""
    if part.categories:
        return (first != second).reshape(len(first), -1).mean(1, keepdims=True)
    gaps = np.subtract(part.as_planes(first), part.as_planes(second), dtype=np.float32)
    squares = np.square(gaps).mean((2, 3), dtype=np.float64) / part.divisor**2
    if not np.isfinite(squares).all():
        raise InputError("The observations hold NaN or infinity. Remove or fix those rows.")
    return squares


def _drifts(buffer: Buffer, rows: NDArray[np.int64], lag: int, squares: NDArray[Any]) -> bool:
    """Whether the frames `lag` steps after these rows are far off however the agent acted.

    The distance is fitted by a quadratic in the sum of the actions, as that of a body which they
    push around would be. Without actions, or with too many, ask whether frames ever come back.
    """
    steps = None if buffer.actions is None else steps_of(buffer, ["actions"])
    if steps is None or 2 * steps.action_size**2 > len(rows):
        return bool(np.quantile(squares, 0.02) > UNRETURNED_ABOVE * squares.mean())
    taken = steps.actions[rows[:, None] + np.arange(lag)]
    sums = (taken[..., None] == np.arange(steps.n_actions) if steps.n_actions else taken).sum(1)
    sums = np.column_stack([np.ones(len(rows)), sums])
    quadratic = (sums[:, :, None] * sums[:, None]).reshape(len(rows), -1)
    fitted = quadratic @ np.linalg.lstsq(quadratic, squares.mean(1))[0]
    # Sampling noise alone spreads a fit of many terms, so that much of its spread is taken back.
    terms = np.linalg.matrix_rank(quadratic)
    spurious = (terms - 1) * (squares.mean(1) - fitted).var() / max(len(rows) - terms, 1)
    real = np.sqrt(max(0, 1 - spurious / max(fitted.var(), 1e-300)))
    least = fitted.mean() + real * (np.quantile(fitted, 0.05) - fitted.mean())
    return bool(least > UNAVOIDABLE_ABOVE * fitted.mean())


def overlap(buffer: Buffer, *, seed: int = 0, layout: str | None = None) -> dict[str, Any]:
    """Test whether pixel distance grows with the time between frames, as a plain VAE needs.

    Args:
        buffer: Episodes of observations. Of a Dict observation, the largest part is tested.
        seed: Seeds the sampling of pairs of frames.
        layout: An image's axes, such as "CHW", or "flat". By default they follow from the shape.

    Returns:
        A dict with the `verdict` ("growing" or "flat"), the `method` to try, `advice` as text,
        the curve (`lags`, `distances`), `first_step_share` (the distance after one step over the
        largest) and `drift` (whether the growth is independent of the actions, as with
        distractors).
    """
    check_count("seed", seed, 0)
    rows_with_future(buffer, 2, "an overlap check")
    part = _largest(buffer, layout)
    if len(keys := buffer.observations.dtype.names or ()) > 1:
        notice(f"Of the observation's {len(keys)} parts, the largest was checked: {part.key}.")
    if (result := _checked(buffer, part, seed)) is None:
        raise InputError("The observations never change within an episode. Check the recording.")
    return result


def shows_drift(buffer: Buffer, layout: str | None) -> bool:
    """`overlap`'s `drift`, without its notice."""
    result = _checked(buffer, _largest(buffer, layout), 0)
    return result is not None and result["drift"]


def _largest(buffer: Buffer, layout: str | None) -> Part:
    parts = describe(buffer.observations, buffer.categories, layout)
    return max(parts, key=lambda part: np.prod(part.shape))


def _checked(buffer: Buffer, part: Part, seed: int) -> dict[str, Any] | None:
    rng = np.random.default_rng(seed)
    size = min(MOST_PAIRS, max(100, MOST_BYTES // row_bytes(buffer.observations)))
    curve, pairs = {}, {}
    for lag in LAGS:
        if (starts := np.flatnonzero(buffer.steps_left >= lag)).size:
            rows = rng.choice(starts, size)
            frames = (
                columns_of(take(buffer.observations, r))[part.key] for r in (rows, rows + lag)
            )
            # Only planes that changed count. A walk that stands still or returns would otherwise
            # make the curve rise although no two different frames overlap.
            if (squares := _squares(part, *frames)).any():
                curve[lag], pairs[lag] = float(squares[squares > 0].mean()), (rows, lag, squares)
    if len(curve) < 2:
        return None
    share = next(iter(curve.values())) / max(curve.values())
    flat = share > FLAT_ABOVE
    smooth = curve.get(2, 0) > SMOOTH_ABOVE * curve.get(1, np.inf)
    drift = (
        (share < LEVEL_ABOVE and not smooth)
        and _drifts(buffer, *pairs[min(pairs, key=lambda lag: abs(lag - DRIFT_LAG))])
        and len(np.unique(buffer.first_alike)) > len(buffer) / 2  # distractors do not repeat
    )
    method = "controllable" if drift else "beta-tvae" if flat else "beta-vae"
    fix = "Record the actions, and try" if drift and buffer.actions is None else "Try"
    return {
        "verdict": "flat" if flat else "growing",
        "method": method,
        "advice": f"One step covers {share:.0%} of the largest pixel distance. "
        f"{ADVICE[method]} {fix} {method}.",
        "drift": drift,
        "first_step_share": share,
        "lags": list(curve),
        "distances": list(curve.values()),
    }
