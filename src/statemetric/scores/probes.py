"""What the latents predict: each factor, Q*, the reward and the action."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import steps_of
from statemetric.errors import InputError
from statemetric.scores.factors import MOST_CLASSES
from statemetric.scores.inputs import changing
from statemetric.scores.probing import Probe, most_rows, probe
from statemetric.scores.references import Indices
from statemetric.scores.sample import Sample, plain

NEAR_CHANCE, PREDICTED = 0.2, 0.5  # of `Probe.skill`: about chance, and clearly predicted


@dataclass(frozen=True)
class Probes:
    factors: dict[str, Probe] = field(default_factory=dict)
    others: dict[str, Probe] = field(default_factory=dict)  # of q_star, reward and action

    @staticmethod
    def from_dict(probes: Mapping[str, Any]) -> "Probes":
        factors = {name: Probe(**own) for name, own in probes.get("factors", {}).items()}
        return Probes(factors, {k: Probe(**own) for k, own in probes.items() if k != "factors"})

    def to_dict(self) -> dict[str, Any]:
        return plain(({"factors": self.factors} if self.factors else {}) | self.others)

    @property
    def by_name(self) -> dict[str, Probe]:
        """A factor whose name is a number, or that of another target, is called "factor NAME"."""
        taken = ("q_star", "reward", "action", "factors")
        return {
            f"factor {name}" if name in taken or name.isdecimal() else name: own
            for name, own in self.factors.items()
        } | self.others

    @property
    def defined(self) -> dict[str, Probe]:
        return {name: own for name, own in self.by_name.items() if own.linear is not None}

    @property
    def factor_mean(self) -> float | None:
        """Of the linear probes. One below 0 counts as 0, or it would outweigh all the others."""
        known = [max(own.linear, 0.0) for own in self.factors.values() if own.linear is not None]
        return float(np.mean(known)) if known else None


def by_name(probes: Mapping[str, Any]) -> dict[str, Any]:
    """`Probes.by_name`, for the dict that `score` returns."""
    return plain(Probes.from_dict(probes).by_name)


def skill(probe: Mapping[str, Any], *kinds: str) -> float:
    """`Probe.skill`, for the dict that `score` returns."""
    return Probe(**probe).skill(*kinds)


def _drawn(rows: Indices, width: int, seed: int) -> Indices:
    return np.random.default_rng(seed).permutation(rows)[: most_rows(width)]


def _of_states(sample: Sample) -> Probes:
    truth, latents = sample.truth, sample.latents
    targets = [f.values.astype(int) if f.words else f.values[:, None] for f in truth.factors]
    targets += [] if truth.q_star is None else [truth.q_star[truth.states]]
    if not targets:
        return Probes()
    rows = _drawn(np.arange(len(latents)), latents.shape[1], sample.seed)
    found = probe(latents[rows], [y[rows] for y in targets], truth.groups[rows], sample.seed)
    factors = {factor.name: own for factor, own in zip(truth.factors, found, strict=False)}
    return Probes(factors, {} if truth.q_star is None else {"q_star": found[-1]})


def _of_reward(sample: Sample, rows: Indices, actions: NDArray[Any], rewards: Any) -> Probe:
    """From the latent and the action. The chance level is what the action alone predicts."""
    if actions.ndim == 1 and actions.max() < MOST_CLASSES:
        actions = np.eye(actions.max() + 1)[actions]
    actions, latents = actions.reshape(len(rows), -1).astype(float), sample.latents[rows]
    latents = latents.compress(changing(latents), 1)
    # The actions get the spread of the latents, so that neither decides alone who is nearest.
    spread = np.sqrt(latents.var(0, dtype=float).sum() / (actions.var(0).sum() or 1))
    targets, groups = [rewards[:, None]], sample.truth.groups[rows]
    [found] = probe(np.hstack([latents, actions * spread]), targets, groups, sample.seed)
    if found.linear is None:
        return found
    [alone] = probe(actions, targets, groups, sample.seed)
    return replace(found, chance=max(0.0, alone.linear or 0.0, alone.nearest or 0.0))


def _of_transitions(sample: Sample, buffer: Buffer) -> dict[str, Probe]:
    held = [name for name in ("actions", "rewards") if getattr(buffer, name) is not None]
    if not held or buffer.episode_starts is None or not buffer.steps_left.any():
        return {}
    steps, latents, found = steps_of(buffer, held), sample.latents, {}
    if "rewards" in held:
        rows = _drawn(steps.taken, latents.shape[1], sample.seed)
        found["reward"] = _of_reward(sample, rows, steps.actions[rows], steps.rewards[rows])
    if "actions" in held:
        rows = _drawn(steps.taken, 2 * latents.shape[1], sample.seed)
        # The same span as the two latents, but a small step is not lost beside a wide range.
        inputs = np.hstack([latents[rows], latents[rows + 1] - latents[rows]])
        actions = steps.actions[rows] if steps.n_actions else steps.actions[rows].astype(float)
        [found["action"]] = probe(inputs, [actions], sample.truth.groups[rows], sample.seed)
    return found


def measure(sample: Sample) -> tuple[Probes, list[str]]:
    probes, buffer, notes = _of_states(sample), sample.truth.buffer, []
    try:
        probes.others.update({} if buffer is None else _of_transitions(sample, buffer))
    except InputError as error:
        notes.append(f"Reward and action were not probed. {error}")
    if (reward := probes.others.get("reward")) and (reward.chance or 0) >= 0.1:
        notes.append(
            f"The action alone predicts the reward with R² {reward.chance:.2f}, "
            "which is the reward probe's chance level."
        )
    undefined: dict[str, list[str]] = {}
    for name, own in probes.by_name.items():
        if own.reason:
            undefined.setdefault(own.reason, []).append(name)
    notes += [f"No probe of {', '.join(names)}: {why}." for why, names in undefined.items()]
    return probes, notes
