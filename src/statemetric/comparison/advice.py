"""What can be said with no environment to act in. It says what it rests on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from statemetric.comparison.summaries import Trials
from statemetric.comparison.trial import Trial
from statemetric.errors import listed
from statemetric.report.advice import by_rule
from statemetric.report.words import number
from statemetric.scores.probes import UNREADABLE, skill

LEVEL = 0.02  # a smaller lead is none, however steady the seeds are
UNRANKED = "There is no environment to act in, so the methods are scored but not ranked."
UNTESTED = (
    "Without actions this advice rests on probes alone, which favour wide latents. How often they "
    "pick what agents learn best on has not been measured."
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


def _read(trial: Trial, kind: str) -> float:
    skills = [skill(own, "linear") for own in _probes(trial, kind)]
    return float(np.maximum(skills, 0).mean())


def _by_probes(trials: Trials) -> list[str]:
    if not (kind := _target(trials)):
        return ["Advice needs something to probe: factors, or actions and episode boundaries."]
    seeds = {name: np.array([_read(t, kind) for t in own]) for name, own in trials.items()}
    best, *others = sorted(seeds, key=lambda name: -seeds[name].mean())
    targets, top = f"the {kind}", seeds[best]
    if top.mean() < UNREADABLE:
        return [f"Linear probes hardly read {targets} from any of them, so there is no advice."]
    level = [i + 1 for i, n in enumerate(others) if seeds[n].max() >= top.min() - LEVEL]
    near = others[: max(level, default=0)]
    shown = {name: f"{name} ({number(float(own.mean()))})" for name, own in seeds.items()}
    behind = listed((shown[name] for name in others[len(near) :]), 3)
    first = f"one of {listed((shown[n] for n in (best, *near)), 6)}" if near else shown[best]
    how = f"better than from {behind}" if behind else "about equally well"
    return [
        f"Start with {first}: linear probes read {targets} from {'them' if near else 'it'} {how}, "
        "on a scale from chance (0) to 1.",
        UNTESTED,
    ]


def advice(trials: Trials, roles: Mapping[str, str | None]) -> str:
    rows = {name: own for name, own in trials.items() if roles[name] != "yardstick"}
    collapsed = [name for name, own in rows.items() if any(t.scores["collapsed"] for t in own)]
    taught = [name for name, own in rows.items() if own[0].trained_on == "factors"]
    left = {name: own for name, own in rows.items() if name not in (*collapsed, *taught)}
    parts = [UNRANKED]
    if collapsed:
        parts.append(f"Avoid what collapsed to one latent for every row: {listed(collapsed)}.")
    if len(left) > 1:
        ruled = by_rule({name: [trial.scores for trial in own] for name, own in left.items()})
        parts += [ruled] if ruled else _by_probes(left)
        if taught:
            parts.append(f"It leaves out what was trained on the factors: {listed(taught)}.")
    return " ".join([*parts, CURE])
