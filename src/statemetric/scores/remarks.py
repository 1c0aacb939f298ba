"""What goes with the scores: notes in words, and the pairs that an encoder confuses."""

from typing import Any

import numpy as np

from statemetric.mdp.model import MDP
from statemetric.scores.agreement import Values, tied_ranks
from statemetric.scores.bounded import BoundedMetric
from statemetric.scores.jackknife import LARGEST_SHARE
from statemetric.scores.references import Indices, Reference
from statemetric.scores.truth import GroundTruth

WORST_PAIRS, WORDS_SHOWN = 5, 4
NEEDS = {
    "bisimulation": "bisimulation, reward and q_star need an MDP or its metric, and the states.",
    "factors": "factors, mig and dci need each sample's true factors.",
}
NO_EPISODES = "temporal needs episode boundaries, and the buffer has none."


def notes_on(scores: dict[str, Any], truth: GroundTruth) -> list[str]:
    notes = [f"{name}: no score, as {s['reason']}." for name, s in scores.items() if "reason" in s]
    if sampled := [name for name, s in scores.items() if s["sampled"]]:
        notes.append(f"Scored on a random sample of the pairs: {', '.join(sampled)}.")
    if (s := scores.get("bisimulation", {})).get("estimate"):
        notes.append(
            f"bisimulation is an estimate, learned from a buffer, of the kind {s['kind']}. On "
            f"held-out steps, the metric's equation has a relative error of {s['residual']:.2f}."
        )
        if s["share_unknown"]:
            notes.append(
                f"{s['share_unknown']:.1%} of the pairs were left out of bisimulation: they hold "
                "an observation that the estimate never saw."
            )
    elif (share := s.get("share_below_bound") or 0) > 0.25:
        notes.append(
            f"{share:.0%} of the pairs are closer than the metric's error bound, and count as "
            "tied. Unless those states are bisimilar, a larger c_t tells them apart."
        )
    if isinstance(truth.metric, BoundedMetric):
        notes.append(truth.metric.note())
    for factor in truth.factors:
        if factor.words:
            some = ", ".join(factor.words[:WORDS_SHOWN]) + ", …" * (len(factor.words) > WORDS_SHOWN)
            notes.append(f"Factor {factor.name} is a category ({some}), with values 1 apart.")
    if (buffer := truth.buffer) is not None and buffer.episode_starts is None:
        notes.append(NO_EPISODES)
    elif buffer is not None and buffer.steps_left.max() + 1 > LARGEST_SHARE * len(buffer):
        notes.append(
            "One episode has most of the samples. The intervals rest on blocks of it, and are too "
            "narrow if other episodes would visit other states."
        )
    if truth.episode_starts is not None and "temporal" not in scores:
        notes.append(
            "The factors change gradually from row to row, as in a time series, so probes, DCI and "
            "intervals hold out long blocks of rows. With a buffer, they hold out its episodes."
        )
    return notes


def worst_pairs(
    name: str, reference: Reference, latent: Values, states: Indices, mdp: MDP | None
) -> list[dict[str, Any]]:
    """Pairs that rank far by the reference and near in latent space, each state once."""
    ranks = tied_ranks(reference.distances, 2 * reference.error_bound)
    gap = ranks - tied_ranks(latent, 0.0)
    worst: list[dict[str, Any]] = []
    used: set[int] = set()
    for pair in np.argsort(-gap, kind="stable")[:5000]:
        rows = [int(reference.pairs.first[pair]), int(reference.pairs.second[pair])]
        if gap[pair] <= 0 or len(worst) == WORST_PAIRS:
            break
        if used.isdisjoint(states[rows].tolist()):
            used.update(states[rows].tolist())
            entry = {"rows": rows, "reference": name, "latent_distance": float(latent[pair])}
            entry["reference_distance"] = float(reference.distances[pair])
            worst.append(entry | ({"states": [mdp.states[s] for s in states[rows]]} if mdp else {}))
    return worst
