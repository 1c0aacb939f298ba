"""The result as a table: flat for a data frame, and as text for a terminal, a page or a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

from statemetric.comparison.statistics import Estimate, MethodResult
from statemetric.report import advice, words
from statemetric.report.readings import TITLES, flat_readings
from statemetric.report.words import amount, label, number, span
from statemetric.scores.intervals import INTERVAL
from statemetric.scores.scoring import REFERENCES

Results = Sequence[MethodResult]
MOST_SEEDS_SHOWN = 10
DISTANCES = {"l1": "L1", "l2": "L2", "angle": "angle"}
MEANINGS = {
    "rank": "a new one begins where all methods above are significantly ahead of all below",
    "beats": "how many methods it is significantly ahead of",
    "learning": "the area under the learning curve, a mean return in which early steps count more",
    INTERVAL: (
        "the confidence interval of learning, over the seeds (or one seed's agents). It is widened "
        "where a method's seeds vary less than the others' do, and cut to the possible returns"
    ),
    "policy": "the held-out R², or macro F1, of the better of a linear and an MLP policy",
    "value": "the correlation of held-out returns with their prediction by fitted Q evaluation",
    advice.INTERVAL: "Student's, over held-out episodes and seeds",
    "seeds": "the learning of each seed",
    "unseen": "the greedy return after fitting Q* on half of the states; it breaks ties",
    "return": "the return at the end of training",
    "distance": "the distance between latents that it was trained in, and is scored in",
    "experience": "the data that the encoder learned from",
    "mig": "the mutual information gap, which is 1 if each true factor has a latent of its own",
}
MARKS = {
    "replayed": "Replayed: its agents start with the buffer in their replay.",
    "*": "* marks a distance that the method was trained to follow.",
}


def _spearman(method: MethodResult, reference: str) -> float | None:
    return method.scores.get(reference, {}).get("spearman")


def references(results: Results) -> list[str]:
    """Those that at least one method has a score for."""
    return [name for name in REFERENCES if any(_spearman(m, name) is not None for m in results)]


def flat(results: Results, seeds: Sequence[int]) -> list[dict[str, Any]]:
    rows = []
    for m in results:
        row: dict[str, Any] = {"method": m.name, "rank": m.rank}
        for key, (mean, interval, by_seed) in m.estimates().items():
            low, high = interval or (None, None)
            row |= {key: mean, f"{key}_low": low, f"{key}_high": high}
            row |= {f"{key}_seed_{n}": value for n, value in zip(seeds, by_seed, strict=False)}
        if m.offline:
            row["interval"] = f"{advice.INTERVAL} over episodes and seeds"
        elif any(own.interval for own in m.estimates().values()):
            row["interval"] = f"{INTERVAL} over {'seeds' if len(seeds) > 1 else 'agents'}"
        row |= {name: _spearman(m, name) for name in references(results)}
        row["mig"] = m.scores.get("mig")
        row |= {f"dci_{key}": value for key, value in m.scores.get("dci", {}).items()}
        rows.append(row | flat_readings(m.scores) | m.training())
    filled = dict.fromkeys(key for row in rows for key, value in row.items() if value is not None)
    order = [key for key in max(rows, key=len) | filled if key in filled]
    return [{key: row.get(key) for key in order} for row in rows]


def _columns(results: Results, columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Those that hold anything, after the methods' names."""
    kept = {title: cells for title, cells in columns.items() if {*cells} - {number(None), "0"}}
    rank = {"rank": kept["rank"]} if "rank" in kept else {}
    return rank | {"method": [m.name + " (collapsed)" * m.collapsed for m in results]} | kept


def each_seed(values: Sequence[float]) -> str:
    shown = " ".join(map(amount, values[:MOST_SEEDS_SHOWN])) + " ..." * bool(
        values[MOST_SEEDS_SHOWN:]
    )
    return shown if len(values) > 1 else amount(None)


def standings(results: Results) -> dict[str, list[str]]:
    """Columns of text: how well the agents learned."""
    columns = {
        "rank": [number(m.rank) for m in results],
        "beats": [str(len(m.ahead_of)) for m in results],
        "learning": [amount(m.learning.mean) for m in results],
        INTERVAL: [span(m.learning.interval) for m in results],
        "seeds": [each_seed(m.learning.by_seed) for m in results],
        "unseen": [amount(m.unseen.mean) for m in results],
        "return": [amount(m.final.mean if m.has_curve else None) for m in results],
    }
    for score in results[0].offline:
        each = [m.offline.get(score, Estimate()) for m in results]
        columns[score] = [number(own.mean) for own in each]
        columns[advice.INTERVAL] = [span(own.interval) for own in each]
    return _columns(results, columns)


def scores(results: Results) -> dict[str, list[str]]:
    """Columns of text: the latents' agreement with each reference."""
    columns = {}
    for name in references(results):
        title = label(name, next(m.scores[name] for m in results if name in m.scores))
        columns[title] = [
            number(_spearman(m, name)) + "*" * (m.trained_on == name) for m in results
        ]
    columns["mig"] = [number(m.scores.get("mig")) for m in results]
    if any(m.distance != "l2" for m in results):
        columns["distance"] = [DISTANCES[m.distance] for m in results]
    return _columns(results, columns | {"experience": [m.experience for m in results]})


def readings(results: Results) -> dict[str, list[str]]:
    """Columns of text: health, and the linear probes."""
    rows, titles = [flat_readings(m.scores) for m in results], {"units": "units"} | TITLES
    columns = {title: [number(row.get(key)) for row in rows] for key, title in titles.items()}
    for i, m in enumerate(results):
        if m.trained_on == "factors" and rows[i]["probe_factors"] is not None:
            columns[TITLES["probe_factors"]][i] += "*"
    return _columns(results, columns)


def as_rows(columns: Mapping[str, list[str]]) -> list[list[str]]:
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def legend(columns: Mapping[str, Any], results: Results) -> str:
    own = {} if results[0].has_curve else {"learning": "the return of your agent's one evaluation"}
    known = MEANINGS | own
    said = [f"{key[0].upper()}{key[1:]}: {known[key]}." for key in columns if key in known]
    titles = {title.split()[0] for title in columns}
    if shown := [name for name in references(results) if name in titles]:
        each = "; ".join(f"{name}, {words.MEANINGS[name]}" for name in shown)
        said.append(
            "The other columns do not affect the rank. Each is Spearman's correlation of latent "
            f"distance with another distance between two samples: {each}."
        )
    cells = [cell for title, own in columns.items() if title != "method" for cell in own]
    marks = (text for mark, text in MARKS.items() if any(c.endswith(mark) for c in cells))
    return " ".join([*said, *marks])
