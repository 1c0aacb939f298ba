"""Latents against every reference at hand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, check_choice, check_count
from statemetric.mdp.model import MDP
from statemetric.mdp.values import optimal_q
from statemetric.metrics.metric import Metric
from statemetric.scores import disentanglement, health, jackknife, probes, references, remarks
from statemetric.scores.agreement import Values, agreement
from statemetric.scores.factors import as_factors, factor_reference
from statemetric.scores.inputs import as_table, buffer_states, state_numbers
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.matching import check_same_model, notice_impossible_steps
from statemetric.scores.references import Indices, Pairs, Reference, pair_distances
from statemetric.scores.sample import Sample, changing

REFERENCES = ("bisimulation", "reward", "q_star", "factors", "pixels", "temporal")
NORMS = {"l2": 2, "l1": 1}
PLOTTED_PAIRS = 1500
MEASURERS = {"health": health.measure, "probes": probes.measure}


@dataclass(frozen=True)
class Scored:
    """Scores, and a sample of the distances behind them for plotting."""

    scores: dict[str, Any]
    samples: dict[str, tuple[Values, Values]]  # per reference: (reference, latent) distances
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
    window: int = references.TEMPORAL_WINDOW,
    dci: bool = True,
    seed: int = 0,
) -> dict[str, Any]:
    """Score an (n, k) array against each reference that the other arguments offer.

    `mdp` or `metric` gives `bisimulation`, `reward` and `q_star`; row i is state i unless `states`
    says otherwise. `factors` gives `factors`, `mig` and `dci`: an array, a dict of columns, a data
    frame or a buffer, of numbers or words. A `buffer` with one row per latent gives `temporal` and
    `pixels`, and its own states and factors; with a learned `metric`, it gives an estimate of
    `bisimulation`. `health` needs the latents alone, and `probes` says how well each factor, Q*,
    the reward and the action can be read from them. The result is plain data, as `score --json`
    prints it.
    """
    options: Any = {"norm": norm, "c_t": c_t, "gamma": gamma, "horizon": horizon, "window": window}
    return scored(
        latents, mdp, metric, states, factors, buffer, dci=dci, seed=seed, **options
    ).scores


def scored(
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
    window: int = references.TEMPORAL_WINDOW,
    dci: bool = True,
    seed: int = 0,
    unscaled: Any = None,
) -> Scored:
    """Where `latents` were rescaled for their distances, health and probes take `unscaled`."""
    check_choice("norm", norm, NORMS)
    check_count("window", window, 2)
    check_count("seed", seed, 0)
    latents, rng = as_table("latents", latents), np.random.default_rng(seed)
    n = len(latents)
    if n < 2:
        raise InputError("There is one row of latents. Distances need at least two.")
    if buffer is not None:
        if not isinstance(buffer, Buffer) or len(buffer) != n:
            raise InputError(f"There are {n} rows of latents, which do not match {buffer!r:.60}.")
        factors = buffer if factors is None and buffer.factors is not None else factors
    factors = () if factors is None else as_factors(factors, n)
    estimate = None
    if isinstance(metric, LearnedMetric):
        _check_estimate(metric, mdp, buffer, c_t)
        estimate, metric = metric, None
    _check_model(mdp, metric, c_t)
    mdp = mdp or (metric.mdp if metric else None)
    if states is None and buffer is not None and buffer.states is not None:
        states = buffer_states(buffer.states, mdp)
    units = state_numbers(states, n, mdp)
    if mdp is not None:
        if buffer is not None and states is not None:
            notice_impossible_steps(mdp, buffer, units)
        metric = metric or _solved(mdp, c_t)
    first_alike = np.arange(n) if states is None else _first_alike(units, latents)
    rows = np.unique(first_alike)
    pairs = references.pairs_among(rows, rng)

    found: dict[str, Reference | None] = {}
    q_star = None
    if mdp is not None and metric is not None:
        gamma = metric.c_t if gamma is None else gamma
        q_star = optimal_q(mdp, gamma)
        found |= _model_references(metric, units, pairs, optimal_q(mdp, gamma, horizon), q_star)
    if factors:
        found["factors"] = factor_reference(factors, pairs)
    if buffer is not None:
        if estimate is not None:
            found["bisimulation"] = references.estimated(estimate, buffer, pairs)
        found["pixels"] = references.pixels(buffer, rows, rng)
        if buffer.episode_starts is not None:
            found["temporal"] = references.temporal(buffer, window, rng)
    at_hand = {name: reference for name, reference in found.items() if reference is not None}

    spread = changing(latents)
    collapsed, shared = not spread.any(), np.empty(0)
    if any(reference.pairs is pairs for reference in at_hand.values()):
        shared = pair_distances(latents, pairs, NORMS[norm])
    scores: dict[str, Any] = {}
    samples, apart = {}, {}
    groups = episodes = [units]
    if buffer is not None and buffer.episode_starts is not None:
        groups = episodes = jackknife.groupings_in_time(buffer.episode_starts)
        if states is not None:
            groups = [units, *(jackknife.sole_groups(each, first_alike) for each in episodes)]
    for name, reference in at_hand.items():
        own = reference.pairs is not pairs
        latent = pair_distances(latents, reference.pairs, NORMS[norm]) if own else shared
        independent = episodes if name == "temporal" else groups
        scores[name], apart[name] = agreement(latent, reference, independent, collapsed), latent
        shown = rng.choice(len(latent), min(len(latent), PLOTTED_PAIRS), replace=False)
        samples[name] = reference.distances[shown], latent[shown]
    if metric is not None:
        scores["bisimulation"] |= _class_scores(metric, units, at_hand["bisimulation"], shared)
    if estimate is not None:
        unknown = 1 - scores["bisimulation"]["pairs"] / max(len(pairs.first), 1)
        scores["bisimulation"] |= {"estimate": True, "share_unknown": unknown} | estimate.facts()
    if "temporal" in scores:
        scores["temporal"]["window"] = window
    lacking = remarks.lacking(scores)
    notes = remarks.notes_on(scores, factors, buffer) + lacking
    if factors:
        scores["factors"]["names"] = [factor.name for factor in factors]
        moving = latents if spread.all() else latents[:, spread]
        more, said = disentanglement.scores_and_notes(moving, factors, dci, seed)
        scores, notes = scores | more, notes + said
    whole = latents if unscaled is None else as_table("latents", unscaled, n)
    sample = Sample(whole, units, factors, buffer, None if q_star is None else q_star[units], seed)
    for name, measure in MEASURERS.items():
        scores[name], said = measure(sample)
        notes += said
    if mdp is not None and states is not None:
        seen, reachable = int(mdp.reachable[np.unique(units)].sum()), int(mdp.reachable.sum())
        scores["coverage"] = {"states": seen, "reachable": reachable, "share": seen / reachable}
    main = next((name for name in ("bisimulation", "factors") if name in at_hand), None)
    if main and scores[main]["pearson"] is not None:
        scores["worst_pairs"] = remarks.worst_pairs(main, at_hand[main], apart[main], units, mdp)
    return Scored(
        scores | {"rows": len(rows), "collapsed": collapsed, "notes": notes}, samples, lacking
    )


def _check_estimate(
    metric: LearnedMetric, mdp: MDP | None, buffer: Buffer | None, c_t: float | None
) -> None:
    if buffer is None:
        raise InputError(
            "A learned metric is between observations. Give the buffer that the latents encode."
        )
    if mdp is not None:
        raise InputError(
            "A model has an exact metric. Give the model or the learned one, not both."
        )
    if c_t is not None and c_t != metric.c_t:
        raise InputError(f"The metric was learned with c_t={metric.c_t}, not {c_t}. Leave c_t out.")


def _check_model(mdp: MDP | None, metric: Metric | None, c_t: float | None) -> None:
    if mdp is not None and not isinstance(mdp, MDP):
        cure = "Pass it as buffer=" if isinstance(mdp, Buffer) else "Call load_mdp on it first"
        raise InputError(f"mdp is a {type(mdp).__name__}, not an MDP. {cure}.")
    if metric is None:
        return
    if not isinstance(metric, Metric):
        raise InputError(f"metric is a {type(metric).__name__}, not a Metric. See load_metric.")
    if mdp is not None:
        check_same_model(mdp, metric)
    if c_t is not None and c_t != metric.c_t:
        raise InputError(f"The metric was solved with c_t={metric.c_t}, not {c_t}. Leave c_t out.")


def _solved(mdp: MDP, c_t: float | None) -> Metric:
    from statemetric.metrics.solve import bisimulation_metric

    return bisimulation_metric(mdp, 0.9 if c_t is None else c_t)


def _first_alike(units: Indices, latents: NDArray[Any]) -> Indices:
    """Per row, the first row with the same state and the same latent."""
    first: dict[tuple[int, bytes], int] = {}
    keys = zip(units.tolist(), ((latent + 0.0).tobytes() for latent in latents), strict=True)
    return np.array([first.setdefault(key, row) for row, key in enumerate(keys)])


def metric_reference(metric: Metric, units: Indices, pairs: Pairs) -> Reference:
    bound = metric.error_bound * (2 if metric.kind == "mico" else 1)
    return Reference(pairs, metric.between(units[pairs.first], units[pairs.second]), bound)


def _model_references(
    metric: Metric, units: Indices, pairs: Pairs, rewards: Values, q_star: Values
) -> dict[str, Reference | None]:
    ends = Pairs(units[pairs.first], units[pairs.second], pairs.sampled)
    return {
        "bisimulation": metric_reference(metric, units, pairs),
        "reward": Reference(pairs, pair_distances(rewards, ends, np.inf)),
        "q_star": Reference(pairs, pair_distances(q_star, ends, np.inf)),
    }


def _class_scores(
    metric: Metric, units: Indices, reference: Reference, latent: Values
) -> dict[str, float | None]:
    classes = metric.classes[units]
    same = classes[reference.pairs.first] == classes[reference.pairs.second]
    defined = same.any() and latent[~same].any()
    below = reference.distances <= reference.error_bound
    return {
        "within_between": float(latent[same].mean() / latent[~same].mean()) if defined else None,
        "share_below_bound": float(below.mean()) if below.size else None,
    }
