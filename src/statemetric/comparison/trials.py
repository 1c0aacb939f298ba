"""Every candidate with every seed: from the store if it is there, and into it once it is done."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statemetric import progress
from statemetric.comparison.candidates import Candidate, Skipped
from statemetric.comparison.judge import Judge
from statemetric.comparison.store import Store
from statemetric.comparison.study import Study
from statemetric.comparison.trial import Trial, run_trial
from statemetric.errors import InputError, notice
from statemetric.runs.jobs import Job, finishing

Evaluate = Callable[[Any, int], float]


@dataclass(frozen=True)
class Plan:
    study: Study
    judge: Judge | None
    rows: Mapping[str, Candidate]
    seeds: Sequence[int]
    evaluate: Evaluate | None
    device: str


def _value(plan: Plan, name: str, seed: int, trial: Trial) -> float:
    assert plan.evaluate is not None
    row = plan.rows[name]
    made = trial.encoder(row) or row.make(plan.study, plan.judge, seed, plan.device)
    assert not isinstance(made, Skipped)
    with progress.task("Evaluating", 1) as report:
        report(0, f"{name} (seed {seed})")
        value = plan.evaluate(made.encode, seed)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or not np.isfinite(value):
        raise InputError(
            f'evaluate must give one finite return, but gave {value!r:.60} for "{name}".'
        )
    return float(value)


def run_trials(
    plan: Plan, store: Store, workers: int | None, cluster: str | None
) -> tuple[dict[str, list[Trial]], dict[str, str]]:
    """Each row's trials by seed, and the reason for each row that one seed could not train.

    The value of `evaluate` is kept beside a trial, so that a new one trains no encoder again.
    """
    study, own = plan.study, plan.evaluate is not None
    asked, shared = store.key(plan.evaluate), (plan.judge, own, plan.device)
    identities = {name: store.key((shared, row.identity(study))) for name, row in plan.rows.items()}
    done: dict[tuple[str, int], Trial] = {}
    skipped: dict[str, str] = {}

    def finish(name: str, seed: int, trial: Trial) -> None:
        if own and asked not in trial.values:
            trial = replace(trial, values=trial.values | {asked: _value(plan, name, seed, trial)})
            store.keep((identities[name], seed), trial)
        if own:  # the user's agent has one point on its curve
            trial = replace(trial, curves=np.array([[trial.values[asked]]]))
        done[name, seed] = trial if seed == plan.seeds[0] else trial.light()

    pending = []
    for name in plan.rows:
        for seed in plan.seeds:
            if (stored := store.trial((identities[name], seed))) is None:
                pending.append((name, seed))
            else:
                finish(name, seed, stored)
    if done:
        notice(
            f"{len(done)} of {len(done) + len(pending)} trials were already in the output folder."
        )
    common = {"study": study, "judge": plan.judge, "device": plan.device, "with_agents": not own}
    jobs = [
        Job(
            run_trial,
            common | {"candidate": plan.rows[name], "seed": seed},
            local=plan.rows[name].local or not study.portable,
            label=f"{name} (seed {seed})",
        )
        for name, seed in pending
    ]
    for number, trial in finishing(jobs, "Comparing:", workers, cluster):
        name, seed = pending[number]
        if isinstance(trial, Skipped):
            skipped[name] = min(skipped.get(name, trial.reason), trial.reason)
        else:
            store.keep((identities[name], seed), trial)
            finish(name, seed, trial)
    trials = {
        name: [done[name, s] for s in plan.seeds] for name in plan.rows if name not in skipped
    }
    for name, own_trials in trials.items():
        for message in dict.fromkeys(m for trial in own_trials for m in trial.notices):
            notice(f"{name}: {message}")
    return trials, {name: skipped[name] for name in plan.rows if name in skipped}
