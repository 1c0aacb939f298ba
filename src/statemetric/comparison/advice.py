"""Advice from the scores alone, where no agent can run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from statemetric.comparison.trial import Trial, Trials
from statemetric.errors import listed
from statemetric.report.advice import by_rule
from statemetric.report.words import number
from statemetric.scores.probes import NEAR_CHANCE, skill

TIE = 0.02  # a smaller lead is a tie, however little the seeds vary
UNRANKED = "There is no environment to act in, so the methods are scored but not ranked."
UNTESTED = (
    "Without actions this advice rests on probes alone, which favour wide latents. How often they "
    "pick the representation on which agents learn best has not been measured."
)
CURE = "Name the environment to rank them by how soon agents learn."


def _probes(trial: Trial, kind: str) -> list[dict[str, Any]]:
    probes = trial.scores["probes"]
    found = probes.get(kind, {}).values() if kind == "factors" else [probes.get(kind)]
    return [own for own in found if own and own["linear"] is not None]


def _target(trials: Trials) -> str | None:
    """The factors, or else the reward, if every trial has a probe of it."""
    each = [trial for own in trials.values() for trial in own]
    return next((k for k in ("factors", "reward") if all(_probes(t, k) for t in each)), None)


def _probe_score(trial: Trial, kind: str) -> float:
    skills = [skill(own, "linear") for own in _probes(trial, kind)]
    return float(np.maximum(skills, 0).mean())


def _by_probes(trials: Trials) -> list[str]:
    if not (kind := _target(trials)):
        return ["Advice needs something to probe: factors, or actions and episode boundaries."]
    seeds = {name: np.array([_probe_score(t, kind) for t in own]) for name, own in trials.items()}
    best, *others = sorted(seeds, key=lambda name: -seeds[name].mean())
    targets, top = f"the {kind}", seeds[best]
    if top.mean() < NEAR_CHANCE:
        return [f"No linear probe predicts {targets} much above chance, so there is no advice."]
    tied = [i + 1 for i, n in enumerate(others) if seeds[n].max() >= top.min() - TIE]
    near = others[: max(tied, default=0)]
    shown = {name: f"{name} ({number(float(own.mean()))})" for name, own in seeds.items()}
    behind = listed((shown[name] for name in others[len(near) :]), 3)
    first = f"one of {listed((shown[n] for n in (best, *near)), 6)}" if near else shown[best]
    how = f"better than from {behind}" if behind else "about equally well"
    return [
        f"Start with {first}: linear probes predict {targets} from {'them' if near else 'it'} "
        f"{how}, on a scale from chance (0) to 1.",
        UNTESTED,
    ]


def advice(trials: Trials, roles: Mapping[str, str | None]) -> str:
    methods = {name: own for name, own in trials.items() if roles[name] != "oracle"}
    collapsed = [name for name, own in methods.items() if any(t.scores["collapsed"] for t in own)]
    supervised = [name for name, own in methods.items() if own[0].trained_on == "factors"]
    left = {name: own for name, own in methods.items() if name not in (*collapsed, *supervised)}
    parts = [UNRANKED]
    if collapsed:
        parts.append(
            f"Avoid the encoders that map every observation to one latent: {listed(collapsed)}."
        )
    if len(left) > 1:
        ruled = by_rule({name: [trial.scores for trial in own] for name, own in left.items()})
        parts += [ruled] if ruled else _by_probes(left)
        if supervised:
            parts.append(
                f"This ignores the methods that were trained on the factors: {listed(supervised)}."
            )
    return " ".join([*parts, CURE])
