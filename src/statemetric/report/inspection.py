"""The tables of an inspection."""

from collections.abc import Mapping
from typing import Any

from statemetric.errors import listed
from statemetric.report.readings import TITLES, flat_readings
from statemetric.report.words import number
from statemetric.scores.measurement import Measurement, Series
from statemetric.scores.scoring import REFERENCES

HEADLINE = TITLES | {name: name for name in REFERENCES}
_PAGE_ONLY = {"participation_ratio", "probe_q_star", *REFERENCES} - {"bisimulation"}
PRINTED = {key: title for key, title in HEADLINE.items() if key not in _PAGE_ONLY}


def columns(one: Measurement) -> dict[str, Any]:
    """One number for each score."""
    spearman = {name: own.spearman for name, own in one.references.items()}
    return flat_readings(one.to_dict()) | spearman


def defined(found: Series, titles: Mapping[str, str]) -> dict[str, str]:
    rows = list(map(columns, found))
    return {k: title for k, title in titles.items() if any(row.get(k) is not None for row in rows)}


def score_rows(found: Series, titles: Mapping[str, str]) -> list[list[str]]:
    """With a header."""
    titles = defined(found, {"units": "units", **titles})
    body = ([one.name, *map(number, map(columns(one).get, titles))] for one in found)
    return [["subject", *titles.values()], *body]


def notes_of(found: Series) -> list[str]:
    """Each once, with the measurements that it is about unless those are all."""
    about: dict[str, list[str]] = {}
    for one in found:
        for note in one.notes:
            about.setdefault(note, []).append(one.name)
    return [n if len(own) == len(found) else f"{listed(own, 3)}: {n}" for n, own in about.items()]
