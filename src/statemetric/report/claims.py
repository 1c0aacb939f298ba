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


def _outcome(found: Claim, source: str) -> str:
    """Of a claim without settings, or of one setting. The papers claim directions, we ranges."""
    if found["holds"]:
        return "holds"
    if not found.get("contradicted", True):  # a claim that a ranking decides has no such key
        return "undecided"
    return "reversed" if source == "paper" else "does not hold"


def _outcomes(claim: Claim) -> Counter[str]:
    return Counter(_outcome(own, claim["source"]) for own in claim["settings"] or [claim])


def _status(claim: Claim) -> str:
    if claim["reason"]:
        return f"cannot be tested: {claim['reason']}"
    outcomes = _outcomes(claim)
    if len(outcomes) == 1:
        return next(iter(outcomes))
    decided = [f"{word} in {n}" for word, n in sorted(outcomes.items()) if word != "undecided"]
    return f"{' and '.join(decided)} of {outcomes.total()} settings"


def _rows(claim: Claim) -> Iterator[list[str]]:
    sweep = claim["settings"]
    ours = "" if sweep else _measured(claim)
    yield [claim["claim"], number(claim["paper"], 3), ours, _status(claim)]
    for own in sweep:
        mark = "" if claim["reason"] else _outcome(own, claim["source"])
        yield [f"· {own['setting']}", "", _measured(own), mark]


def tables(claims: Sequence[Claim]) -> Iterator[list[list[str]]]:
    """The paper's claims, then ours. Each table starts with its header."""
    for source, heading in HEADINGS.items():
        if rows := [row for claim in claims if claim["source"] == source for row in _rows(claim)]:
            yield [[heading, "paper", "measured", "verdict"], *rows]


def _group(claim: Claim) -> str:
    """A claim that holds under no setting counts as reversed if any setting reverses it."""
    if claim["status"] == "does not hold":
        return min(_outcomes(claim), key=lambda word: word == "undecided")
    return claim["status"]


def _counted(claims: Sequence[Claim]) -> str:
    counts = Counter(map(_group, claims))
    others = {
        "holds under": "under some settings",
        "undecided": "undecided",
        "reversed": "reversed",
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
