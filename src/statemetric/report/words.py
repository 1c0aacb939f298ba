"""How results are worded, on a page and in a terminal alike."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

MEANINGS = {
    "bisimulation": "how differently two states behave, now and later",
    "belief": "how far apart the beliefs of two histories are, under the bisimulation metric",
    "reward": "how much their immediate rewards differ",
    "q_star": "how much their optimal action values differ",
    "factors": "how far apart their true factors are",
    "pixels": "how different the observations look",
    "temporal": "how many steps apart they occur",
}


def label(reference: str, scores: Mapping[str, Any]) -> str:
    return f"{reference} (estimate)" if scores.get("estimate") else reference


def number(value: object, digits: int = 2) -> str:
    if value is None:
        return "–"
    if not isinstance(value, float):
        return str(value)
    if 0 < abs(value) < 10**-digits and digits > 2:
        return f"{value:.1e}"
    return f"{round(value, digits) + 0.0:.{1 if abs(value) >= 10 else digits}f}"


def amount(value: float | None) -> str:
    """Of a return, whose unit is the user's: a small one keeps two digits."""
    return f"{value:.2g}" if value and 1e-12 < abs(value) < 0.01 else number(value)


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(amount, interval or ())) or amount(None)


def joined(names: Sequence[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def text_table(rows: Sequence[Sequence[str]], left: Container[int] = (0,)) -> str:
    """Plain aligned columns: never wrapped or cut, and with no markup for a name to set off."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            (cell.ljust if i in left else cell.rjust)(widths[i]) for i, cell in enumerate(row)
        )
        for row in rows
    ]
    return "\n".join(line.rstrip() for line in (lines[0], "─" * len(lines[0]), *lines[1:]))
