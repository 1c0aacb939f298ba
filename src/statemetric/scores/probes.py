"""What the latents predict: each factor, Q*, the reward, the action and the policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import Steps, steps_of
from statemetric.errors import InputError
from statemetric.scores import policy
from statemetric.scores.episodes import Episodes, action_table
from statemetric.scores.inputs import changing
from statemetric.scores.probing import Probe, most_rows, probe
from statemetric.scores.references import Indices
from statemetric.scores.splits import Groups
from statemetric.scores.truth import Sample

NEAR_CHANCE, PREDICTED = 0.2, 0.5  # of `skill`: about chance, and clearly predicted
MOST_ONE_HOT = 256  # the rarer values of a discrete action share one unit
TARGETS = ("q_star", "belief", "reward", "action", "policy")
Probes = Mapping[str, Any]  # a Probe for some of TARGETS, and under "factors" one for each factor


def by_name(probes: Probes) -> dict[str, Probe]:
    """A factor whose name is a number, or that of another target, is called "factor NAME"."""
    return {
        f"factor {name}" if name in (*TARGETS, "factors") or name.isdecimal() else name: own
        for name, own in probes.get("factors", {}).items()
    } | {name: own for name, own in probes.items() if name != "factors"}


def defined(probes: Probes) -> dict[str, Probe]:
    return {name: own for name, own in by_name(probes).items() if own["linear"] is not None}


def factor_mean(probes: Probes) -> float | None:
    """Of the linear probes. One below 0 counts as 0, or it would outweigh all the others."""
    linear = [own["linear"] for own in probes.get("factors", {}).values() if "reason" not in own]
    return float(np.maximum(linear, 0).mean()) if linear else None


def skill(probe: Mapping[str, Any], *kinds: str) -> float:
    """The best of these kinds of model, on a scale from chance (0) to perfect (1)."""
    best, chance = max(probe[k] for k in kinds if probe.get(k) is not None), probe["chance"]
    return (best - chance) / (1 - chance) if chance < 0.999 else 0.0


def at_chance(probe: Probe) -> bool:
    return skill(probe, "linear", "nearest", "mlp") < NEAR_CHANCE


def drawn(rows: Indices, width: int, seed: int) -> Indices:
    return np.random.default_rng(seed).permutation(rows)[: most_rows(width)]


def _of_states(sample: Sample) -> dict[str, Any]:
    truth, latents = sample.truth, sample.latents
    exact = {} if truth.q_star is None else {"q_star": truth.q_star[truth.states]}
    exact |= {"belief": truth.histories.beliefs} if truth.histories else {}
    targets = [*(factor.target for factor in truth.factors), *exact.values()]
    if not targets:
        return {}
    rows = drawn(np.arange(len(latents)), latents.shape[1], sample.seed)
    found = probe(latents[rows], [y[rows] for y in targets], truth.groups[rows], sample.seed)
    factors = {factor.name: own for factor, own in zip(truth.factors, found, strict=False)}
    others = dict(zip(exact, found[len(truth.factors) :], strict=True))
    return {**({"factors": factors} if factors else {}), **others}


def _of_reward(sample: Sample, steps: Steps, actions: NDArray[Any], starts: Any) -> Probe:
    """From the latent and the action. The chance level is what the action alone predicts."""
    from sklearn.preprocessing import OneHotEncoder

    rows = drawn(steps.taken, sample.latents.shape[1], sample.seed)
    latents, actions = sample.latents[rows], actions[rows]
    if actions.dtype.kind == "i":
        one_hot = OneHotEncoder(sparse_output=False, max_categories=MOST_ONE_HOT)
        actions = one_hot.fit_transform(actions)
    latents = latents.compress(changing(latents), 1)
    # The actions get the spread of the latents, so that neither decides alone who is nearest.
    spread = np.sqrt(latents.var(0, dtype=float).sum() / (actions.var(0).sum() or 1))
    targets, groups = [steps.rewards[rows, None]], Groups.in_time(starts, [steps.rewards])[rows]
    [found] = probe(np.hstack([latents, actions * spread]), targets, groups, sample.seed)
    if "reason" not in found:
        [alone] = probe(actions, targets, groups, sample.seed)
        found["chance"] = max(0.0, alone["linear"] or 0.0, alone["nearest"] or 0.0)
    return found


def _of_action(sample: Sample, steps: Steps, actions: NDArray[Any], starts: Any) -> Probe:
    """From two consecutive latents. Several discrete entries get the mean of their own probes."""
    latents = sample.latents
    rows = drawn(steps.taken, 2 * latents.shape[1], sample.seed)
    # The same span as the two latents, but a small step is not lost beside a wide range.
    inputs = np.hstack([latents[rows], latents[rows + 1] - latents[rows]])
    targets = list(actions[rows].T) if actions.dtype.kind == "i" else [actions[rows]]
    found = probe(inputs, targets, Groups.in_time(starts, actions.T)[rows], sample.seed)
    scores = [
        (own["linear"], own["nearest"], own["chance"]) for own in found if "reason" not in own
    ]
    if not scores:
        return found[0]
    linear, nearest, chance = np.array(scores).mean(0).tolist()
    return Probe(linear=linear, nearest=nearest, chance=chance, measure=found[0]["measure"])


def _of_transitions(sample: Sample, buffer: Buffer) -> dict[str, Probe]:
    held = [name for name in ("rewards", "actions") if getattr(buffer, name) is not None]
    if not held or buffer.episode_starts is None or not buffer.steps_left.any():
        return {}
    steps, fits = steps_of(buffer, held), {"reward": _of_reward, "action": _of_action}
    known = sample, steps, action_table(buffer, steps), buffer.episode_starts
    found = {name: fit(*known) for name, fit in fits.items() if f"{name}s" in held}
    if "actions" in held:
        episodes = Episodes(buffer, sample.seed)
        cloned = policy.clone(sample.latents, episodes)
        found["policy"] = policy.as_probe(cloned, episodes, policy.of_vectors(episodes))
    return found


def measure(sample: Sample) -> tuple[Probes, list[str]]:
    probes, buffer, notes = _of_states(sample), sample.truth.buffer, []
    try:
        probes |= {} if buffer is None else _of_transitions(sample, buffer)
    except InputError as error:
        notes.append(f"Reward and action were not probed. {error}")
    if (chance := probes.get("reward", {}).get("chance") or 0) >= 0.1:
        notes.append(f"The reward's chance level is {chance:.2f}, the R² of the action alone.")
    undefined: dict[str, list[str]] = {}
    for name, own in by_name(probes).items():
        if "reason" in own:
            undefined.setdefault(own["reason"], []).append(name)
    notes += [f"No probe of {', '.join(names)}: {why}." for why, names in undefined.items()]
    return probes, notes
