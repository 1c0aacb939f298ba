"""Whether pixel distance says how far apart two frames are: all that a VAE has to go on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import Part, columns_of, describe, row_bytes, take
from statemetric.buffers.sampling import rows_with_future
from statemetric.errors import InputError, check_count, notice

LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
FLAT_ABOVE = 0.75
MOST_PAIRS, MOST_BYTES = 1000, 16 << 20


def _distance(part: Part, first: NDArray[Any], second: NDArray[Any]) -> float | None:
    """Mean squared difference over the planes that changed at all.

    A walk that stands still or returns, or a channel whose object has not moved yet, would
    otherwise make the curve rise although no two different frames overlap.
    """
    if part.categories:
        return 1.0 if (first != second).any() else None
    gaps = np.subtract(part.as_planes(first), part.as_planes(second), dtype=np.float32)
    squares = np.square(gaps).mean((2, 3), dtype=np.float64) / part.divisor**2
    if not np.isfinite(squares).all():
        raise InputError("The observations hold NaN or infinity. Remove or fix those rows.")
    return float(squares[squares > 0].mean()) if squares.any() else None


def overlap(buffer: Buffer, *, seed: int = 0, layout: str | None = None) -> dict[str, Any]:
    """Does pixel distance keep growing with time apart, or is it flat after one step?

    Returns the `verdict` ("growing" or "flat"), the `method` to try, `advice` in words, the curve
    (`lags`, `distances`), and `first_step_share`: the distance after one step over the largest.
    """
    check_count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    rows_with_future(buffer, 2, "an overlap check")
    parts = describe(buffer.observations, buffer.categories, layout)
    part = max(parts, key=lambda p: np.prod(p.shape))
    if len(parts) > 1:
        notice(f"Of the observation's {len(parts)} parts, the largest was checked: {part.key}.")
    size = min(MOST_PAIRS, max(100, MOST_BYTES // row_bytes(buffer.observations)))
    curve = {}
    for lag in LAGS:
        if (starts := np.flatnonzero(buffer.steps_left >= lag)).size:
            rows = rng.choice(starts, size)
            frames = (
                columns_of(take(buffer.observations, r))[part.key] for r in (rows, rows + lag)
            )
            if (distance := _distance(part, *frames)) is not None:
                curve[lag] = distance
    if len(curve) < 2:
        raise InputError("The observations never change within an episode. Check the recording.")
    share = next(iter(curve.values())) / max(curve.values())
    flat = share > FLAT_ABOVE
    advice = (
        "Near and far frames look equally different, so a plain VAE has nothing to order them by."
        if flat
        else "Frames look more different the further apart they are, which a plain VAE can use."
    )
    method = "beta-tvae" if flat else "beta-vae"
    return {
        "verdict": "flat" if flat else "growing",
        "method": method,
        "advice": f"One step covers {share:.0%} of the largest pixel distance. "
        f"{advice} Try {method}.",
        "first_step_share": share,
        "lags": list(curve),
        "distances": list(curve.values()),
    }
