"""Table 2 and footnote 8: how well each encoding matches the metric before any learning."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from statemetric.envs.wrappers import ENCODINGS
from statemetric.experiments.albers.domains import chosen, correlations, domain
from statemetric.experiments.base import Claim, Request, Row, Runs, claim, matches
from statemetric.report.figures import grid
from statemetric.runs.jobs import Job

SOURCE = "Albers et al. 2021, Table 2 and footnote 8"
QUESTION = "How well does each input encoding already match the metric?"
TABLE_2 = {"N": 0.251, "OH": 0.087, "O": 0.015}
FOOTNOTE_8 = {"q_same": 0.175, "q_different": 0.333, "dfix_same": 0.141, "dfix_different": 0.144}


def _by_optimal_action(distances: NDArray[np.float64], actions: NDArray[np.int64]) -> list[float]:
    """The mean over states of the mean distance to others with the same, and another, action."""
    same = actions[:, None] == actions
    means = []
    for mask in (same & ~np.eye(len(same), dtype=bool), ~same):
        rows = mask.any(1)
        per_state = (distances * mask).sum(1)[rows] / mask.sum(1)[rows]
        means.append(float(per_state.mean()) if rows.any() else 0.0)
    return means


def run(env: str, encoding: str) -> list[Row]:
    d, ground = domain(env, encoding), domain(env, None)
    assert d.mdp.observations is not None
    live = np.flatnonzero(ground.mdp.live)
    actions = ground.optimal[live].argmax(1)
    means = _by_optimal_action(squareform(pdist(ground.q_star[live], "chebyshev")), actions)
    means += _by_optimal_action(ground.metric.distances[np.ix_(live, live)], actions)
    row: Row = {"domain": env, "encoding": encoding, "seed": 0}
    row |= correlations(d.mdp.observations, d.all_references) | d.match(d.mdp.observations)
    return [row | dict(zip(FOOTNOTE_8, means, strict=True))]


def jobs(request: Request) -> list[Job]:
    return [Job(run, {"env": chosen(request), "encoding": encoding}) for encoding in ENCODINGS]


def claims(runs: Runs) -> list[Claim]:
    r, first = {row["encoding"]: row["r_dfix"] for row in runs}, runs[0]
    separation = [first[f"{k}_different"] - first[f"{k}_same"] for k in ("q", "dfix")]
    found = [
        claim(
            "r_dfix falls from N to OH to O (the smaller step)",
            0.072,
            min(r["N"] - r["OH"], r["OH"] - r["O"]),
            above=0,
        ),
        claim(
            "Q* sets different optimal actions further apart than the metric does",
            0.155,
            separation[0] - separation[1],
            above=0,
        ),
    ]
    if first["domain"] == "gridworld3":
        found += [matches(f"r_dfix of the {e} encoding", TABLE_2[e], r[e], 0.005) for e in r]
        kinds, actions = {"q": "Q*", "dfix": "metric"}, {"same": "the same", "different": "another"}
        for key, paper in FOOTNOTE_8.items():
            kind, action = key.split("_")
            text = f"Mean {kinds[kind]} distance to states with {actions[action]} optimal action"
            found.append(matches(text, paper, first[key], 0.005))
    return found


def figure(runs: Runs) -> Figure:
    result, [[left, right]] = grid(1, 2, 4.2)
    published = runs[0]["domain"] == "gridworld3"
    labels = ["Q*\nsame", "Q*\nother", "metric\nsame", "metric\nother"]
    for panel, names, ours, paper in (
        (left, list(TABLE_2), runs.column("r_dfix"), TABLE_2),
        (right, labels, [runs[0][key] for key in FOOTNOTE_8], FOOTNOTE_8),
    ):
        x = np.arange(len(names))
        panel.bar(x - 0.2 * published, ours, 0.4, label="measured")
        if published:
            panel.bar(x + 0.2, list(paper.values()), 0.4, label="paper")
        panel.set_xticks(x, names)
    left.set(title="Encodings against the metric", ylabel="r_dfix")
    right.set(title="Mean distance, by optimal action")
    left.legend(frameon=False)
    return result
