"""An experiment's claims as tables of text, for the command, the report and the manual."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from statemetric.report.words import number

Claim = Mapping[str, Any]
HEADINGS = {"paper": "the paper's claim", "ours": "a threshold of our own"}


def _measured(found: Claim) -> str:
    low, high = found["interval"] or (None, None)
    spread = f" ({number(low, 3)} to {number(high, 3)})" if low != high else ""
    lost = found["non_finite_seeds"]
    return number(found["measured"], 3) + spread + f", without {lost} non-finite" * bool(lost)


def _status(claim: Claim) -> str:
    if claim["status"] == "holds under":
        return "holds under " + "; ".join(s["setting"] for s in claim["settings"] if s["holds"])
    return ": ".join(filter(None, (claim["status"], claim["reason"])))


def _rows(claim: Claim) -> Iterator[list[str]]:
    sweep = claim["settings"]
    ours = "" if sweep else _measured(claim)
    yield [claim["claim"], number(claim["paper"], 3), ours, _status(claim)]
    for own in sweep:
        mark = "" if claim["reason"] else "yes" if own["holds"] else "no"
        yield [f"· {own['setting']}", "", _measured(own), mark]


def tables(claims: Sequence[Claim]) -> Iterator[list[list[str]]]:
    """The paper's claims, then ours. Each table starts with its header."""
    for source, heading in HEADINGS.items():
        if rows := [row for claim in claims if claim["source"] == source for row in _rows(claim)]:
            yield [[heading, "paper", "measured", "verdict"], *rows]


def _counted(claims: Sequence[Claim]) -> str:
    counts = Counter(claim["status"] for claim in claims)
    others = {
        "holds under": "under some settings",
        "does not hold": "not",
        "cannot be tested": "untestable",
    }
    rest = "".join(f", {counts[key]} {words}" for key, words in others.items() if counts[key])
    return f"{counts['holds']} of {len(claims)} hold{rest}."


def summary(claims: Sequence[Claim], scale: str, env: str | None) -> str:
    """How many hold, and why the count may say little of the paper."""
    parts = [
        f"{name}: {_counted(own)}"
        for source, name in (("paper", "The paper's claims"), ("ours", "Our own thresholds"))
        if (own := [claim for claim in claims if claim["source"] == source])
    ]
    if env:
        parts.append(f"These runs are on {env}; the paper's figures are of its own Gridworld.")
    if scale == "quick":
        parts.append(
            "The quick scale only checks that the code runs, so its verdicts mean nothing."
        )
    return " ".join(parts)
