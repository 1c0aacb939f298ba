"""The result's rows: flat for a data frame, and worded for a terminal, a page or a paper."""

from collections.abc import Mapping
from typing import Any

from statemetric.comparison.summaries import Summary
from statemetric.report.readings import TITLES, flat_readings
from statemetric.report.words import amount, label, number
from statemetric.scores.scoring import REFERENCES

Methods = Mapping[str, Summary]
JUDGED = ("learning", "unseen", "return")
DISTANCES = {"l1": "L1", "l2": "L2", "angle": "angle"}
MEANINGS = {
    "rank": "rows get different ranks only if all those above are clearly ahead of all those below",
    "beats": "how many rows it is clearly ahead of",
    "learning": "the greedy return, averaged over the learning curve; higher means sooner",
    "unseen": "the return after fitting Q* on half of the states; it orders rows that tie",
    "return": "the return at the end",
    "distance": "the distance between latents that it was trained in, and is scored in",
    "mig": "1 if each true factor has a latent of its own, 0 if none has",
}
SCORES = (
    "References: Spearman's correlation with latent distance, 1 at best and 0 if unrelated; "
    "* marks a method's own training target, and – a score that is undefined."
)


def references(methods: Methods) -> list[str]:
    """Those that at least one row has a score for."""
    rows = methods.values()
    return [n for n in REFERENCES if any(s.get(n, {}).get("spearman") is not None for s in rows)]


def flat(methods: Methods) -> list[dict[str, Any]]:
    rows = []
    for name, s in methods.items():
        row = {"method": name, "rank": s["rank"]}
        for key in JUDGED:
            low, high = (
                s[f"{key}_interval"]
                if s["learning_interval"] and s[key] is not None
                else (None, None)
            )
            row |= {key: s[key], f"{key}_low": low, f"{key}_high": high}
        row |= {n: s.get(n, {}).get("spearman") for n in references(methods)}
        row |= {"mig": s.get("mig")} | {f"dci_{k}": v for k, v in s.get("dci", {}).items()}
        row |= flat_readings(s)
        rows.append(row | {k: s[k] for k in ("trained_on", "experience", "distance", "collapsed")})
    filled = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    order = [key for key in max(rows, key=len) | filled if key in filled]
    return [{key: row.get(key) for key in order} for row in rows]


def _without_empty_columns(columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    return {title: cells for title, cells in columns.items() if {*cells} - {number(None), "0"}}


def _names(methods: Methods) -> list[str]:
    return [name + " (collapsed)" * s["collapsed"] for name, s in methods.items()]


def _own_agent(methods: Methods) -> bool:
    return all(s["return_while_learning"] is None for s in methods.values())


def standings(methods: Methods) -> dict[str, list[str]]:
    """Columns of text: what the agents found."""
    rows = methods.values()
    own_agent = _own_agent(methods)
    columns = {
        "rank": [number(s["rank"]) for s in rows],
        "beats": [str(len(s["ahead_of"])) for s in rows],
        "learning": [amount(s["learning"]) for s in rows],
        "95% interval": [" to ".join(map(amount, s["learning_interval"] or [None])) for s in rows],
        "unseen": [amount(s["unseen"]) for s in rows],
        "return": [amount(None if own_agent else s["return"]) for s in rows],
    }
    kept = _without_empty_columns(columns)
    return {
        **({"rank": kept.pop("rank")} if "rank" in kept else {}),
        "method": _names(methods),
        **kept,
    }


def scores(methods: Methods) -> dict[str, list[str]]:
    """Columns of text: what explains it."""
    rows, columns = methods.values(), {}
    for name in references(methods):
        columns[label(name, next(s[name] for s in rows if name in s))] = [
            number(s.get(name, {}).get("spearman")) + "*" * (s["trained_on"] == name) for s in rows
        ]
    columns["mig"] = [number(s.get("mig")) for s in rows]
    if any(s["distance"] != "l2" for s in rows):
        columns["distance"] = [DISTANCES[s["distance"]] for s in rows]
    columns["experience"] = [s["experience"] for s in rows]
    return {"method": _names(methods), **_without_empty_columns(columns)}


def readings(methods: Methods) -> dict[str, list[str]]:
    """Columns of text: health, and the linear probes."""
    rows, titles = list(map(flat_readings, methods.values())), {"units": "units"} | TITLES
    columns = {title: [number(row.get(key)) for row in rows] for key, title in titles.items()}
    for i, s in enumerate(methods.values()):
        if s["trained_on"] == "factors" and rows[i]["probe_factors"] is not None:
            columns[TITLES["probe_factors"]][i] += "*"
    return {"method": _names(methods), **_without_empty_columns(columns)}


def as_rows(columns: Mapping[str, list[str]]) -> list[list[str]]:
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def legend(columns: Mapping[str, Any], methods: Methods) -> str:
    own = {"learning": "what your evaluate function gave"} if _own_agent(methods) else {}
    words = MEANINGS | own
    return " ".join(f"{key.capitalize()}: {words[key]}." for key in columns if key in words)
