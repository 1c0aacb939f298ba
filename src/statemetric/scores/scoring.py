"""Latents against every reference at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, check_choice, check_count
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.scores import denoising, disentanglement, health, jackknife, probes, remarks
from statemetric.scores.agreement import Values, agreement
from statemetric.scores.bounded import BoundedMetric
from statemetric.scores.inputs import as_table, changing, moderated
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.pairing import paired, table_of
from statemetric.scores.probing import check_room
from statemetric.scores.references import (
    TEMPORAL_WINDOW,
    Indices,
    Reference,
    pair_count,
    pair_distances,
)
from statemetric.scores.truth import GroundTruth, Sample, ground_truth

REFERENCES = ("bisimulation", "belief", "reward", "q_star", "factors", "pixels", "temporal")
NORMS = {"l2": 2, "l1": 1}
PLOTTED_PAIRS, BYTES_PER_PAIR = 1500, 200
# The scores that need no reference. Each gives its entry in the result, and notes.
MEASURERS: dict[str, Callable[[Sample], tuple[Any, list[str]]]] = {
    "denoising_factor": denoising.measure,
    "health": health.measure,
    "probes": probes.measure,
}


@dataclass(frozen=True)
class Scored:
    sample: Sample
    scores: dict[str, Any]  # as `score` returns them
    samples: dict[str, tuple[Values, Values]]  # to plot: (reference, latent) distances
    lacking: list[str]  # those of the notes that say what further scores would need


def score(
    latents: Any,
    mdp: MDP | None = None,
    metric: Metric | LearnedMetric | None = None,
    states: Any = None,
    factors: Any = None,
    buffer: Buffer | None = None,
    *,
    norm: str = "l2",
    c_t: float | None = None,
    gamma: float | None = None,
    horizon: int = 1,
    window: int = TEMPORAL_WINDOW,
    dci: bool = True,
    seed: int = 0,
) -> dict[str, Any]:
    """Score latents: their rank, what they predict, and how their distances follow references.

    Args:
        latents: An (n, k) array, tensor or data frame, with one row per sample. A data frame's
            `state` column, here or in `factors`, pairs its rows by state.
        mdp: A tabular MDP. Adds the references `bisimulation`, `reward` and `q_star`. A POMDP
            with `buffer` adds `belief`, as a reference and a probe, even without `states`. If the
            metric does not fit in memory, `bisimulation` uses proven bounds on sampled pairs.
        metric: A solved metric, which stands in for its MDP. A learned one needs `buffer`, and
            adds an estimate of `bisimulation`.
        states: Each sample's state, by number or name. By default the buffer's, or else row i is
            state i.
        factors: The true factors, as an array, a dict of columns, a data frame or a buffer, of
            numbers or categories. Adds `factors`, `mig` and `dci`. By default the buffer's.
        buffer: The observations that the latents encode. Adds `pixels`, `temporal`, and probes of
            the reward and the action.
        norm: The latent distance: "l2" or "l1".
        c_t: The weight on next states in the metric of `mdp`; 0.9 by default.
        gamma: The discount of Q*; `c_t` by default.
        horizon: The `reward` reference compares optimal values over this many steps.
        window: The `temporal` reference covers pairs up to this many steps apart.
        dci: Whether to compute DCI, which takes a few seconds per factor.
        seed: Seeds the choice of pairs and of held-out samples.

    Returns:
        Plain data, as `score --json` prints it: `health`, `probes`, `denoising_factor`, an entry
        for each reference, and `notes`. An undefined score is None, with a reason.
    """
    options: Any = {"c_t": c_t, "gamma": gamma, "horizon": horizon, "window": window}
    check_used(mdp, metric, buffer, **options)
    tables = table_of("latents", latents), table_of("factors", factors)
    latents, states, factors = paired(*tables, states, buffer, mdp or getattr(metric, "mdp", None))
    known = mdp, metric, states, factors, buffer
    return scored(latents, *known, norm=norm, dci=dci, seed=seed, **options).scores


def check_used(mdp: Any, metric: Any, buffer: Any, **options: Any) -> None:
    """Refuse an option whose reference is not at hand."""
    exact = mdp is not None or (metric is not None and not isinstance(metric, LearnedMetric))
    in_time = getattr(buffer, "episode_starts", None) is not None
    for name, default, used, needs in (
        ("c_t", None, exact or metric is not None, "an MDP, whose metric it sets"),
        ("gamma", None, exact, "an MDP or an exact metric, whose Q* it discounts"),
        ("horizon", 1, exact, "an MDP or an exact metric, whose rewards it sums"),
        ("window", TEMPORAL_WINDOW, in_time, "a buffer with episode boundaries"),
    ):
        if options[name] != default and not used:
            raise InputError(f"{name} does nothing without {needs}. Give one, or leave {name} out.")


def measured(sample: Sample) -> tuple[dict[str, Any], list[str]]:
    """The result of each of `MEASURERS`, and their notes."""
    found = {name: measure(sample) for name, measure in MEASURERS.items()}
    notes = [note for _, own in found.values() for note in own]
    return {name: value for name, (value, _) in found.items()}, notes


def scored(
    latents: Any,
    *known: Any,
    norm: str = "l2",
    horizon: int = 1,
    window: int = TEMPORAL_WINDOW,
    dci: bool = True,
    seed: int = 0,
    unscaled: Any = None,
    **named: Any,
) -> Scored:
    """`score`, with what a page needs. `known` and `named` are for `ground_truth`.

    Where `latents` were normalised for their distances, health and probes take `unscaled`.
    """
    check_choice("norm", norm, NORMS)
    check_count("window", window, 2)
    check_count("seed", seed, 0)
    latents, exponent = moderated(as_table("latents", latents))
    n, rng = len(latents), np.random.default_rng(seed)
    if n < 2:
        raise InputError("There is one row of latents. Distances need at least two.")
    named["seed"] = seed
    truth = ground_truth(n, *known, **named)
    known_more = bool(truth.factors or truth.metric or truth.buffer)
    check_room(n, latents.shape[1], known_more, known_more * BYTES_PER_PAIR * pair_count(n))
    first_alike = first_alike_of(truth, latents)
    rows, varies = np.unique(first_alike), changing(latents)
    at_hand = truth.references(rows, horizon, window, pair_count(n), rng)

    distances = cache(lambda pairs: pair_distances(latents, pairs, NORMS[norm]))
    scores, samples = dict[str, Any](), {}
    for name, reference in at_hand.items():
        latent = distances(reference.pairs)
        groups = np.stack(
            _groupings(truth, None if name in ("temporal", "belief") else first_alike)
        )
        scores[name] = agreement(latent, reference, groups, not varies.any())
        shown = rng.choice(len(latent), min(len(latent), PLOTTED_PAIRS), replace=False)
        samples[name] = reference.distances[shown], np.ldexp(latent[shown], exponent)
        if name == "bisimulation":
            scores[name] |= _metric_details(truth, reference, latent)
    if "temporal" in scores:
        scores["temporal"]["window"] = window
    lacking = [note for name, note in remarks.NEEDS.items() if name not in scores]
    notes = remarks.notes_on(scores, truth) + lacking
    whole = latents if unscaled is None else moderated(as_table("latents", unscaled, n))[0]
    more, said = measured(sample := Sample(whole, latents, truth, NORMS[norm], seed))
    if truth.factors:
        scores["factors"]["names"] = [factor.name for factor in truth.factors]
        moving = latents if varies.all() else latents[:, varies]
        probed = more.get("probes", {}).get("factors", {})
        found, treated = disentanglement.scores_and_notes(moving, truth, probed, dci, seed)
        scores, notes = scores | found, notes + treated
    scores, notes = scores | more, notes + said
    if (mdp := truth.mdp) is not None and truth.states_given:
        seen, total = int(mdp.reachable[np.unique(truth.states)].sum()), int(mdp.reachable.sum())
        scores["coverage"] = {"states": seen, "reachable": total, "share": seen / total}
    main = next((name for name in ("bisimulation", "factors") if name in at_hand), None)
    if main and scores[main]["pearson"] is not None:
        latent = np.ldexp(distances(at_hand[main].pairs), exponent)
        scores["worst_pairs"] = remarks.worst_pairs(main, at_hand[main], latent, truth.states, mdp)
    scores |= {"rows": len(rows), "collapsed": not varies.any(), "notes": notes}
    return Scored(sample, scores, samples, [*lacking, denoising.NEEDS_REPEATS])


def first_alike_of(truth: GroundTruth, latents: NDArray[Any]) -> Indices:
    """Per sample, the first one with the same state and the same latent."""
    if not truth.states_given:
        return np.arange(len(latents))
    first: dict[tuple[int, bytes], int] = {}
    keys = zip(truth.states.tolist(), ((latent + 0.0).tobytes() for latent in latents), strict=True)
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)])


def _groupings(truth: GroundTruth, first_alike: Indices | None) -> list[Indices]:
    """What the jackknife leaves out. With `first_alike`, repeated samples count once."""
    if truth.episode_starts is None:
        return [truth.states]
    in_time = jackknife.groupings_in_time(truth.episode_starts)
    if first_alike is None or not truth.states_given:
        return in_time
    return [truth.states, *(jackknife.sole_groups(own, first_alike) for own in in_time)]


def _metric_details(truth: GroundTruth, reference: Reference, latent: Values) -> dict[str, Any]:
    if isinstance(truth.metric, LearnedMetric):
        return {"estimate": True, "share_unknown": reference.share_unknown} | truth.metric.facts()
    if isinstance(truth.metric, BoundedMetric):
        return truth.metric.facts()
    assert truth.metric is not None
    classes = truth.metric.classes[truth.states]
    same = classes[reference.pairs.first] == classes[reference.pairs.second]
    defined = same.any() and latent[~same].any()
    below = reference.distances <= reference.error_bound
    return {
        "within_between": float(latent[same].mean() / latent[~same].mean()) if defined else None,
        "share_below_bound": float(below.mean()) if below.size else None,
    }
