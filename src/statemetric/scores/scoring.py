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
from statemetric.scores import disentanglement, references
from statemetric.scores.agreement import Values, agreement, tied_ranks
from statemetric.scores.inputs import as_table, state_numbers
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.references import Indices, Pairs, Reference, pair_distances

REFERENCES = ("bisimulation", "reward", "q_star", "factors", "pixels", "temporal")
NORMS = {"l2": 2, "l1": 1}
WORST_PAIRS, PLOTTED_PAIRS, FEWEST_ROWS_FOR_DCI = 5, 1500, 10


@dataclass(frozen=True)
class Scored:
    """Scores, and a sample of the distances behind them for plotting."""

    scores: dict[str, Any]
    samples: dict[str, tuple[Values, Values]]  # per reference: (reference, latent) distances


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
    says otherwise. `factors` gives `factors`, `mig` and `dci`. A `buffer` with one row per latent
    gives `temporal` and `pixels`, and its own states and factors; with a learned `metric`, it gives
    an estimate of `bisimulation`. The result is plain data, as `score --json` prints it.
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
) -> Scored:
    check_choice("norm", norm, NORMS)
    check_count("window", window, 2)
    check_count("seed", seed, 0)
    latents, rng = as_table("latents", latents), np.random.default_rng(seed)
    n = len(latents)
    if n < 2:
        raise InputError("There is one row of latents. Distances need at least two.")
    if mdp is None and metric is None and factors is None and buffer is None:
        raise InputError("Nothing to score against. Give an mdp, a metric, factors or a buffer.")
    if buffer is not None:
        if not isinstance(buffer, Buffer) or len(buffer) != n:
            raise InputError(f"There are {n} rows of latents, which do not match {buffer!r:.60}.")
        states = buffer.states if states is None else states
        factors = buffer.factors if factors is None else factors
    factors = None if factors is None else as_table("factors", factors, n).astype(np.float64)
    estimate = None
    if isinstance(metric, LearnedMetric):
        _check_estimate(metric, mdp, buffer, c_t)
        estimate, metric = metric, None
    metric = _metric(mdp, metric, c_t, states, n)
    mdp = mdp or (metric.mdp if metric else None)
    units = state_numbers(states, n, mdp)
    rows = np.arange(n) if states is None else _distinct_rows(units, latents)
    pairs = references.pairs_among(rows, rng)

    found: dict[str, Reference | None] = {}
    if mdp is not None and metric is not None:
        found |= _model_references(mdp, metric, units, pairs, gamma, horizon)
    if factors is not None:
        found["factors"] = Reference(pairs, pair_distances(factors, pairs, 1))
    if buffer is not None:
        if estimate is not None:
            found["bisimulation"] = references.estimated(estimate, buffer, pairs)
        found["pixels"] = references.pixels(buffer, rows, rng)
        if buffer.episode_starts is not None:
            found["temporal"] = references.temporal(buffer, window, rng)
    at_hand = {name: reference for name, reference in found.items() if reference is not None}

    spread = np.ptp(latents, axis=0) > 4 * np.finfo(latents.dtype).eps * np.abs(latents).max(0)
    collapsed, shared = not spread.any(), pair_distances(latents, pairs, NORMS[norm])
    scores: dict[str, Any] = {}
    samples, apart = {}, {}
    for name, reference in at_hand.items():
        own = reference.pairs is not pairs
        latent = pair_distances(latents, reference.pairs, NORMS[norm]) if own else shared
        scores[name], apart[name] = agreement(latent, reference, units, collapsed), latent
        shown = rng.choice(len(latent), min(len(latent), PLOTTED_PAIRS), replace=False)
        samples[name] = reference.distances[shown], latent[shown]
    if metric is not None:
        scores["bisimulation"] |= _class_scores(metric, units, at_hand["bisimulation"], shared)
    if estimate is not None:
        unknown = 1 - scores["bisimulation"]["pairs"] / max(len(pairs.first), 1)
        scores["bisimulation"] |= {"estimate": True, "share_unknown": unknown} | estimate.facts()
    if "temporal" in scores:
        scores["temporal"]["window"] = window
    notes = _notes(scores, buffer is not None)
    if factors is not None:
        scores |= _disentanglement(latents[:, spread], factors, dci, seed, notes)
    if mdp is not None and states is not None:
        seen, reachable = int(mdp.reachable[np.unique(units)].sum()), int(mdp.reachable.sum())
        scores["coverage"] = {"states": seen, "reachable": reachable, "share": seen / reachable}
    main = next((name for name in ("bisimulation", "factors") if name in at_hand), None)
    if main and scores[main]["pearson"] is not None:
        scores["worst_pairs"] = _worst_pairs(main, at_hand[main], apart[main], units, mdp)
    return Scored(scores | {"rows": len(rows), "collapsed": collapsed, "notes": notes}, samples)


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


def _metric(
    mdp: MDP | None, metric: Metric | None, c_t: float | None, states: Any, rows: int
) -> Metric | None:
    if mdp is not None and not isinstance(mdp, MDP):
        raise InputError(f"mdp is a {type(mdp).__name__}, not an MDP. Call load_mdp on it first.")
    if metric is None:
        if mdp is None:
            return None
        from statemetric.metrics.solve import bisimulation_metric

        state_numbers(states, rows, mdp)  # fail before the long part
        return bisimulation_metric(mdp, 0.9 if c_t is None else c_t)
    if not isinstance(metric, Metric):
        raise InputError(f"metric is a {type(metric).__name__}, not a Metric. See load_metric.")
    if mdp is not None and mdp.n_states != len(metric.states):
        raise InputError(
            f"The model has {mdp.n_states} states and the metric {len(metric.states)}."
        )
    if c_t is not None and c_t != metric.c_t:
        raise InputError(f"The metric was solved with c_t={metric.c_t}, not {c_t}. Leave c_t out.")
    return metric


def _distinct_rows(units: Indices, latents: NDArray[Any]) -> Indices:
    first: dict[tuple[int, bytes], int] = {}
    for row, (unit, latent) in enumerate(zip(units.tolist(), latents, strict=True)):
        first.setdefault((unit, (latent + 0.0).tobytes()), row)
    return np.array(list(first.values()))


def _model_references(
    mdp: MDP, metric: Metric, units: Indices, pairs: Pairs, gamma: float | None, horizon: int
) -> dict[str, Reference | None]:
    gamma = metric.c_t if gamma is None else gamma
    ends = Pairs(units[pairs.first], units[pairs.second], pairs.sampled)
    q_star = optimal_q(mdp, gamma)
    bound = metric.error_bound * (2 if metric.kind == "mico" else 1)
    return {
        "bisimulation": Reference(pairs, metric.between(ends.first, ends.second), bound),
        "reward": Reference(pairs, pair_distances(optimal_q(mdp, gamma, horizon), ends, np.inf)),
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


def _disentanglement(
    latents: NDArray[Any], factors: NDArray[Any], with_dci: bool, seed: int, notes: list[str]
) -> dict[str, Any]:
    result: dict[str, Any] = {"mig": None}
    if with_dci:
        result["dci"] = dict.fromkeys(("disentanglement", "completeness", "informativeness"))
    if not latents.size or not disentanglement.varying(factors).size:
        notes.append("MIG and DCI are undefined: the latents or the factors never change.")
        return result
    if real := [str(i) for i, f in enumerate(factors.T) if not disentanglement.is_discrete(f)]:
        notes.append(
            f"Factors {', '.join(real)} are real-valued: MIG cuts each into "
            f"{disentanglement.BINS} bins, and DCI uses regression."
        )
    result["mig"] = disentanglement.mig(latents, factors)
    if with_dci and len(latents) < FEWEST_ROWS_FOR_DCI:
        notes.append(f"DCI needs at least {FEWEST_ROWS_FOR_DCI} rows.")
    elif with_dci:
        result["dci"] = disentanglement.dci(latents, factors, seed)
    return result


def _notes(scores: dict[str, Any], has_buffer: bool) -> list[str]:
    notes = [f"{name}: no score, as {s['reason']}." for name, s in scores.items() if "reason" in s]
    if sampled := [name for name, s in scores.items() if s["sampled"]]:
        notes.append(f"Scored on a seeded sample of the pairs: {', '.join(sampled)}.")
    if "bisimulation" not in scores:
        notes.append(
            "bisimulation, reward and q_star need an MDP or a metric, and each row's state."
        )
    elif (s := scores["bisimulation"]).get("estimate"):
        notes.append(
            f"bisimulation is an estimate of the {s['kind']} metric, learned from a buffer. "
            f"Its held-out residual is {s['residual']:.2f}."
        )
        if s["share_unknown"]:
            notes.append(
                f"{s['share_unknown']:.1%} of the pairs were left out of bisimulation: they hold "
                "an observation that the estimate never saw."
            )
    elif (share := scores["bisimulation"]["share_below_bound"] or 0) > 0.25:
        notes.append(
            f"{share:.0%} of the pairs are closer than the metric's error bound, and count as "
            "tied. Unless those states are bisimilar, a larger c_t tells them apart."
        )
    if "factors" not in scores:
        notes.append("factors, mig and dci need each row's true factors.")
    if has_buffer and "temporal" not in scores:
        notes.append("temporal needs episode boundaries, and the buffer has none.")
    return notes


def _worst_pairs(
    name: str, reference: Reference, latent: Values, units: Indices, mdp: MDP | None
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
        if used.isdisjoint(units[rows].tolist()):
            used.update(units[rows].tolist())
            entry = {"rows": rows, "reference": name, "latent_distance": float(latent[pair])}
            entry["reference_distance"] = float(reference.distances[pair])
            worst.append(entry | ({"states": [mdp.states[s] for s in units[rows]]} if mdp else {}))
    return worst
