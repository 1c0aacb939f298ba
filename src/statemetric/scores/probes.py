"""What can be read from the latents: each factor, Q*, the reward and the action."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError
from statemetric.scores.factors import MOST_CLASSES
from statemetric.scores.jackknife import episodes_or_blocks
from statemetric.scores.probing import Probe, Target, folds_of, most_rows, probe
from statemetric.scores.references import Indices
from statemetric.scores.sample import Measured, Sample, changing

TARGETS = ("q_star", "reward", "action")
UNREADABLE, READABLE = 0.2, 0.5  # of `skill`


def _drawn(sample: Sample, rows: Indices, width: int) -> tuple[Indices, Indices]:
    """As many of the rows as a fit can take, in a seeded order, and their folds."""
    starts = None if sample.buffer is None else sample.buffer.episode_starts
    groups = sample.states if starts is None else episodes_or_blocks(starts)
    rng = np.random.default_rng(sample.seed)
    rows = rng.permutation(rows)[: most_rows(width)]
    return rows, folds_of(groups[rows], rng)


def _of_states(sample: Sample) -> dict[str, Any]:
    columns = [f.values.astype(int) if f.words else f.values[:, None] for f in sample.factors]
    columns += [] if sample.q_star is None else [sample.q_star]
    if not columns:
        return {}
    rows, folds = _drawn(sample, np.arange(len(sample.latents)), sample.latents.shape[1])
    found = probe(sample.latents[rows], [Target(column[rows]) for column in columns], folds)
    named = {factor.name: own for factor, own in zip(sample.factors, found, strict=False)}
    return ({"factors": named} if named else {}) | (
        {} if sample.q_star is None else {"q_star": found[-1]}
    )


def _with_actions(latents: NDArray[Any], actions: NDArray[Any]) -> NDArray[Any]:
    """The actions get the spread of the latents, so that neither decides alone who is nearest."""
    if actions.ndim == 1:
        actions = np.eye(actions.max() + 1)[actions] if actions.max() < MOST_CLASSES else actions
    actions = actions.reshape(len(latents), -1)
    latents = latents.compress(changing(latents), 1)
    spread = np.sqrt(latents.var(0, dtype=float).sum() / (actions.var(0).sum() or 1))
    return np.hstack([latents, actions * spread])


def _of_steps(sample: Sample, buffer: Buffer) -> dict[str, Probe]:
    held = [name for name in ("actions", "rewards") if getattr(buffer, name) is not None]
    if not held or buffer.episode_starts is None or not buffer.steps_left.any():
        return {}
    steps, latents, found = steps_of(buffer, held), sample.latents, {}
    if "rewards" in held:
        rows, folds = _drawn(sample, steps.taken, latents.shape[1])
        inputs = _with_actions(latents[rows], steps.actions[rows])
        [found["reward"]] = probe(inputs, [Target(steps.rewards[rows, None])], folds)
    if "actions" in held:
        rows, folds = _drawn(sample, steps.taken, 2 * latents.shape[1])
        # The same span as the two latents, but a small step is not lost beside a wide range.
        inputs = np.hstack([latents[rows], latents[rows + 1] - latents[rows]])
        actions = steps.actions[rows]
        [found["action"]] = probe(
            inputs, [Target(actions if steps.n_actions else 1.0 * actions)], folds
        )
    return found


def by_name(probes: Mapping[str, Any]) -> dict[str, Probe]:
    """All probes in one list. A factor that is called like another target says that it is one."""
    factors = probes.get("factors", {})
    named = {
        f"factor {name}" if name in (*TARGETS, "factors") or name.isdecimal() else name: own
        for name, own in factors.items()
    }
    return named | {name: probes[name] for name in TARGETS if name in probes}


def skill(probe: Probe, *kinds: str) -> float:
    """How much of the way from chance to 1 the best of these kinds of predictor gets."""
    return (max(probe[kind] for kind in kinds) - probe["chance"]) / (1 - probe["chance"])


def mean_over_factors(probes: Mapping[str, Any]) -> float | None:
    """Of the linear probes. One that is below 0 counts as 0, or it would outweigh all others."""
    found = [own["linear"] for own in probes.get("factors", {}).values()]
    known = [max(value, 0.0) for value in found if value is not None]
    return float(np.mean(known)) if known else None


def measure(sample: Sample) -> Measured:
    probes, notes = _of_states(sample), []
    try:
        probes |= {} if sample.buffer is None else _of_steps(sample, sample.buffer)
    except InputError as error:
        notes.append(f"Reward and action were not probed. {error}")
    undefined: dict[str, list[str]] = {}
    for name, own in by_name(probes).items():
        if "reason" in own:
            undefined.setdefault(own["reason"], []).append(name)
    notes += [f"No probe of {', '.join(names)}: {why}." for why, names in undefined.items()]
    return probes, notes
