"""From finished trials to the result."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

import statemetric
from statemetric.agents.evaluation import Baselines
from statemetric.comparison.advice import advice
from statemetric.comparison.figures import Figures
from statemetric.comparison.result import Comparison
from statemetric.comparison.statistics import ranked
from statemetric.comparison.trial import Trials
from statemetric.comparison.trials import Sweep
from statemetric.comparison.verdict import Verdict
from statemetric.errors import InputError
from statemetric.identity import code_version
from statemetric.scores.references import TEMPORAL_WINDOW


def concluded(
    sweep: Sweep, trials: Trials, skipped: dict[str, str], described: Mapping[str, Any]
) -> Comparison:
    if not trials:
        reasons = (f"{name}: {why}" for name, why in skipped.items())
        raise InputError(" ".join(["No method is left to compare.", *reasons]))
    plan, eval_steps, baselines = sweep.plan, sweep.agent.eval_steps, None
    results, ranking = ranked(sweep.methods, trials)
    if plan.task and not any(trial.own_scores for own in trials.values() for trial in own):
        baselines = Baselines.of(plan.task, plan.effort, sweep.seeds[0])
    roles = {name: method.role for name, method in sweep.methods.items()}
    firsts = {name: own[0].encoder(sweep.methods[name].network) for name, own in trials.items()}
    encoders = {name: encoder for name, encoder in firsts.items() if encoder is not None}
    own = {f"{n} settings": e.info["settings"] for n, e in encoders.items() if roles[n] != "raw"}
    figures = Figures(
        eval_steps,
        {m.name: np.array([t.curves for t in trials[m.name]]) for m in results if eval_steps},
        {m.name: trials[m.name][0].latents for m in results},
        plan.scored_rows.factors,
        baselines,
    )
    return Comparison(
        str(Verdict(results, ranking, baselines)) if ranking else advice(trials, roles),
        {m.name: m.to_dict() for m in results},
        skipped,
        {k: v for k, v in asdict(baselines).items() if v is not None} if baselines else {},
        {**described, **_settings(sweep), **own},
        encoders,
        None,
        results,
        figures,
    )


def _settings(sweep: Sweep) -> dict[str, Any]:
    plan, metric = sweep.plan, sweep.plan.metric
    settings: dict[str, Any] = {
        "seeds": list(sweep.seeds),
        "training_rows": len(plan.training),
        "scored_on": "every state" if plan.table else f"{len(plan.held_out)} held-out observations",
        "temporal_window": TEMPORAL_WINDOW,
    }
    if metric is not None:
        gamma = metric.c_t if plan.gamma is None else plan.gamma
        settings |= {"c_t": metric.c_t, "gamma": gamma, "error_bound": metric.error_bound}
    if plan.estimate is not None:
        settings["estimate"] = plan.estimate.facts()
    if plan.task is not None and plan.task.layout_seed is not None:
        settings["layout_seed"] = plan.task.layout_seed
    code = {"version": statemetric.__version__, "code": code_version()}
    return settings | sweep.agent.describe() | code
