"""`compare`: a study, then trials, then a ranking, then a page."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import statemetric
from statemetric import sources
from statemetric.comparison import calibration, rows
from statemetric.comparison import study as studies
from statemetric.comparison.acting import Acting
from statemetric.comparison.advice import advice
from statemetric.comparison.call import python_call
from statemetric.comparison.candidates import Candidate, Factors, Given
from statemetric.comparison.figures import Figures
from statemetric.comparison.outputs import Outputs
from statemetric.comparison.page import comparison_page
from statemetric.comparison.result import Comparison
from statemetric.comparison.store import Store
from statemetric.comparison.study import Study
from statemetric.comparison.summaries import Trials, ranking_of, summaries
from statemetric.comparison.task import open_task
from statemetric.comparison.trials import Evaluate, Plan, run_trials
from statemetric.comparison.verdict import Verdict
from statemetric.comparison.yardsticks import yardsticks
from statemetric.encoders.networks import pick_device
from statemetric.errors import InputError, check_count, check_number, notice
from statemetric.files.atomic import PathLike
from statemetric.identity import code_version
from statemetric.runs.jobs import worker_count
from statemetric.scores.references import TEMPORAL_WINDOW

MOST_SEEDS = MOST_AGENTS = 1000


def compare(
    env: Any = None,
    methods: rows.Methods | None = None,
    encoders: Mapping[str, Any] | None = None,
    buffer: Any = None,
    seeds: int = 3,
    evaluate: Evaluate | None = None,
    *,
    agents: int | None = None,
    steps: int | None = None,
    train_steps: int | None = None,
    agent_steps: int | None = None,
    exploring_starts: bool = False,
    env_args: Mapping[str, Any] | None = None,
    c_t: float = 0.9,
    gamma: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    out: PathLike | None = None,
    _command: str | None = None,
) -> Comparison:
    """Rank representations of `env` by how soon agents learn that see only them.

    `methods` is a list, or a dict by name, of our methods' names, `Method`s, and functions
    `fit(buffer, seed)` that give an encoder. `encoders` adds fixed ones by name: functions on
    batches of observations, torch modules, or saved encoders. `buffer` replaces collecting.
    Each of the `seeds` gets an encoder and its `agents` (8, or fewer where steps are slow).
    `evaluate(encoder, seed)` replaces our agents; it gets a function on batches and gives a return.
    `steps` is how many to collect (20,000), and scales the budgets for encoders and agents unless
    `train_steps` or `agent_steps` set them. `exploring_starts` is as in `collect`. With `out`, that
    folder gets the report, the results and the first seed's encoders, and a killed run resumes.
    """
    counts = {
        "agents": agents,
        "steps": steps,
        "train_steps": train_steps,
        "agent_steps": agent_steps,
    }
    _check_numbers({"seeds": seeds, **counts}, seed, c_t, gamma)
    _check_sources(env, buffer, exploring_starts)
    worker_count(workers)
    if cluster is None:
        pick_device(device)
    seed, named = int(seed), rows.named(methods)
    table = rows.candidates(named, encoders, can_act=env is not None)
    trained = [name for name, row in table.items() if not isinstance(row, Given | Factors)]
    inputs = [env, buffer, *(encoders or {}).values()]
    outputs = None if out is None else Outputs(out, trained, inputs)

    task = None if env is None else open_task(env, env_args, seed)
    if task is not None and evaluate is None:
        task.check_actions()
    elif agents is not None:
        notice("None of our agents runs here, so agents has no effect.")
    if task is not None and buffer is None:
        data = studies.collected(task, steps, seed, exploring_starts)
    else:
        data = studies.split(sources.load_buffer(buffer), task)
    effort = (steps or studies.DEFAULT_STEPS) / studies.DEFAULT_STEPS
    study = Study(task, *data, studies.metric_of(task, c_t), c_t, gamma, effort, train_steps)
    table, skipped = _applicable(table, study, evaluate is not None)

    store = Store(outputs.trials, study.identity()) if outputs else Store(None, "")
    where = "cpu" if cluster else device
    estimate = store.estimate((seed, where), lambda: studies.estimate_of(study, seed, where))
    study, judge = replace(study, estimate=estimate), None
    if task is not None and evaluate is None:
        judge = store.judge(
            agent_steps, lambda: calibration.calibrated(task, effort, agent_steps, workers, cluster)
        )
        judge = replace(judge, agents=int(agents or judge.agents))
    elif task is not None and any(isinstance(row, Acting) for row in table.values()):
        judge = replace(
            calibration.usual_judge(task, study.held_out, effort, agent_steps), agents=1
        )

    plan = Plan(study, judge, table, range(seed, seed + seeds), evaluate, device)
    trials, failed = run_trials(plan, store, workers, cluster)
    result = _result(plan, trials, skipped | failed, env_args)
    if outputs is None:
        return result
    call = {"buffer": buffer, "encoders": encoders, "evaluate": evaluate, "seeds": seeds, **counts}
    call |= {"exploring_starts": exploring_starts or None, "env_args": env_args, "c_t": c_t}
    command = _command or python_call(env, named, call | {"gamma": gamma, "seed": seed})
    result = replace(result, report=outputs.report)
    outputs.write(result, comparison_page(result, plan, trials, command))
    return result


def _check_numbers(counts: Mapping[str, Any], seed: int, c_t: float, gamma: float | None) -> None:
    for name, count in counts.items():
        check_count(name, 1 if count is None and name != "seeds" else count)
    for name, most in (("seeds", MOST_SEEDS), ("agents", MOST_AGENTS)):
        if (counts[name] or 0) > most:
            raise InputError(f"{name} is {counts[name]:,}; the limit is {most:,}.")
    check_count("seed", seed, 0)
    check_number("c_t", c_t, below=1)
    check_number("gamma", gamma or 0, below=1)


def _check_sources(env: Any, buffer: Any, exploring_starts: bool) -> None:
    if env is None and buffer is None:
        raise InputError("Name an environment, give a buffer, or both.")
    if exploring_starts and buffer is not None:
        raise InputError("Exploring starts apply to collecting, and a buffer is given. Drop one.")


def _applicable(
    table: dict[str, Candidate], study: Study, own_agent: bool
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """The rows that can run, with the true factors where there are any, and why the rest cannot."""
    unasked = not any(isinstance(row, Factors) for row in table.values())
    if unasked and rows.FACTORS not in table and not Factors().obstacle(study, own_agent):
        table = table | {rows.FACTORS: Factors()}
    skipped = {name: why for name, row in table.items() if (why := row.obstacle(study, own_agent))}
    return {name: row for name, row in table.items() if name not in skipped}, skipped


def _result(plan: Plan, trials: Trials, skipped: dict[str, str], env_args: Any) -> Comparison:
    if not trials:
        reasons = (f"{name}: {why}" for name, why in skipped.items())
        raise InputError(" ".join(["No method is left to compare.", *reasons]))
    study, judge = plan.study, plan.judge if plan.evaluate is None else None
    ranking, times = ranking_of(trials), judge.times if judge else None
    methods = summaries(trials, ranking, times)
    known = yardsticks(study.task, study.effort, plan.seeds[0]) if study.task and judge else {}
    roles = {name: row.role for name, row in plan.rows.items()}
    firsts = {name: own[0].encoder(plan.rows[name]) for name, own in trials.items()}
    encoders = {name: encoder for name, encoder in firsts.items() if encoder is not None}
    settings = _settings(plan, env_args)
    settings |= {
        f"{n} settings": e.info["settings"] for n, e in encoders.items() if roles[n] != "raw"
    }
    figures = Figures(
        times or (),
        {name: np.array([t.curves for t in trials[name]]) for name in methods if times},
        {name: trials[name][0].latents for name in methods},
        study.scored_rows.factors,
        known,
    )
    verdict = str(Verdict(methods, ranking, roles, known)) if ranking else advice(trials, roles)
    return Comparison(verdict, methods, skipped, known, settings, encoders, None, figures)


def _settings(plan: Plan, env_args: Any) -> dict[str, Any]:
    study, judge = plan.study, plan.judge
    task, metric = study.task, study.metric
    settings: dict[str, Any] = {
        "environment": task.name if task else "your buffer",
        "env_args": {key: repr(value) for key, value in (env_args or {}).items()},
        "seeds": list(plan.seeds),
        "training_rows": len(study.training),
        "scored_on": "every state" if study.table else f"{len(study.held_out)} held-out rows",
        "temporal_window": TEMPORAL_WINDOW,
    }
    if metric is not None:
        gamma = metric.c_t if study.gamma is None else study.gamma
        settings |= {"c_t": metric.c_t, "gamma": gamma, "error_bound": metric.error_bound}
    if study.estimate is not None:
        settings["estimate"] = study.estimate.facts()
    if task is not None:
        settings["episode_steps"] = task.episode_steps
        if (env := task.make()).has_wrapper_attr("layout_seed"):
            settings["layout_seed"] = env.get_wrapper_attr("layout_seed")
        if judge is not None and plan.evaluate is None:
            own = judge.settings._asdict()
            sac = {key: own[key] for key in ("steps", "hidden", "batch", "rate", "gamma")}
            settings["agent"] = {"kind": "DQN", **own} if task.discrete else {"kind": "SAC", **sac}
            settings |= {"agents": judge.agents, "curve_steps": list(judge.times)}
    return settings | {"version": statemetric.__version__, "code": code_version()}
