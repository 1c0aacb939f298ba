"""Collect, train, score, act, rank."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import statemetric
from statemetric import sources
from statemetric.comparison import agents, ranking
from statemetric.comparison import study as studies
from statemetric.comparison.page import comparison_page
from statemetric.comparison.result import Comparison
from statemetric.comparison.study import Study
from statemetric.comparison.trial import ACTING, FACTORS, Trial, run_trial
from statemetric.encoders.encoder import as_function
from statemetric.encoders.networks import pick_device
from statemetric.errors import InputError, check_choice, check_count, check_number, import_extra
from statemetric.files.atomic import PathLike, check_output, write_json, write_text
from statemetric.mdp.values import optimal_return
from statemetric.methods import METHODS
from statemetric.runs.jobs import Job, run_jobs
from statemetric.scores.intervals import mean_interval
from statemetric.scores.references import TEMPORAL_WINDOW

FORMAT_VERSION = 1


def compare(
    env: Any = None,
    methods: Sequence[str] | None = None,
    encoders: Mapping[str, Any] | None = None,
    buffer: Any = None,
    seeds: int = 3,
    evaluate: Callable[[Any, int], float] | None = None,
    *,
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
    """Rank representations of `env` by the return of agents that see only them.

    `encoders` adds your own by name: functions on batches of observations, torch modules, or saved
    encoders. `buffer` replaces collecting. `evaluate(encoder, seed)` replaces our agents; it gets a
    function on batches and gives a return. `steps` is how many to collect (20,000), and scales the
    budgets for encoders and agents unless `train_steps` or `agent_steps` set them.
    `exploring_starts` is as in `collect`. With `out`, that folder gets the report, the results as
    JSON, and the first seed's encoders.
    """
    names = list(
        dict.fromkeys(
            [methods] if isinstance(methods, str) else METHODS if methods is None else methods
        )
    )
    for name in names:
        check_choice("method", name, [*METHODS, FACTORS])
    given = {str(name): as_function(e, f'"{name}"') for name, e in (encoders or {}).items()}
    if taken := set(given) & {*names, FACTORS}:
        raise InputError(f'"{taken.pop()}" is already a method in this table. Rename your encoder.')
    if env is None and buffer is None:
        raise InputError("Name an environment, give a buffer, or both.")
    if exploring_starts and buffer is not None:
        raise InputError("Exploring starts apply to collecting, and a buffer is given. Drop one.")
    budgets = {"steps": steps, "train_steps": train_steps, "agent_steps": agent_steps}
    for name, count in {"seeds": seeds, **budgets}.items():
        check_count(name, 1 if count is None else count)
    check_count("seed", seed, 0)
    check_number("c_t", c_t, below=1)
    check_number("gamma", gamma or 0, below=1)
    if cluster is None:
        pick_device(device)
    folder = None if out is None else check_output(out, folder=True)

    task = None if env is None else studies.open_task(env, env_args, seed)
    if task is not None and evaluate is None:
        _check_actions(task)
    if buffer is None:
        assert task is not None
        data = studies.collected(task, steps, seed, exploring_starts)
    else:
        data = studies.split(sources.load_buffer(buffer), task)
    effort = (steps or studies.DEFAULT_STEPS) / studies.DEFAULT_STEPS
    study = Study(
        task, *data, studies.metric_of(task, c_t), gamma, effort, agent_steps, train_steps
    )
    for encode in given.values():  # fail now, not after the other methods have trained
        encode(study.scored_rows.observations[:2])
    study = studies.with_estimate(study, c_t, seed, "cpu" if cluster else device)

    if study.scored_rows.factors is not None and FACTORS not in names and evaluate is None:
        names.append(FACTORS)
    skipped = {name: why for name in names if (why := _obstacle(name, study, evaluate is not None))}
    every_seed = range(seed, seed + seeds)
    entries = [(name, s) for name in (*names, *given) if name not in skipped for s in every_seed]
    on_disk = type(study.training.observations) is not np.ndarray
    jobs = [
        Job(
            run_trial,
            {
                "study": study,
                "method": name,
                "seed": s,
                "device": device,
                "given": given.get(name),
                "with_agent": evaluate is None,
            },
            local=name in given or on_disk or (task is not None and not task.portable),
        )
        for name, s in entries
    ]
    trials: dict[str, list[Trial]] = {}
    for (name, s), trial in zip(
        entries, run_jobs(jobs, "Comparing", workers=workers, cluster=cluster), strict=True
    ):
        if isinstance(trial, str):
            skipped[name] = trial
        else:
            if evaluate is not None:
                trial = replace(
                    trial, value=_evaluated(evaluate, given.get(name) or trial.encoder.encode, s)
                )
            trials.setdefault(name, []).append(trial)
    trials = {name: done for name, done in trials.items() if name not in skipped}
    if not trials:
        raise InputError(
            " ".join(
                ["No method is left to compare.", *(f"{n}: {why}" for n, why in skipped.items())]
            )
        )

    targets = {name: METHODS[name].target for name in names if name in METHODS} | {FACTORS: FACTORS}
    summaries = ranking.ranked(
        {name: ranking.summarise(done, targets.get(name)) for name, done in trials.items()}
    )
    yardsticks = _yardsticks(study, seed) if evaluate is None else {}
    trained = {
        name: done[0].encoder for name, done in trials.items() if done[0].encoder is not None
    }
    settings = _settings(study, env_args, list(every_seed), evaluate is None)
    settings |= {
        f"{name} settings": e.info["settings"] for name, e in trained.items() if name != "raw"
    }
    result = Comparison(
        ranking.verdict(summaries, yardsticks), summaries, skipped, yardsticks, settings, trained
    )
    if folder is None:
        return result
    result = replace(result, report=folder / "report.html")
    call = {
        "methods": names,
        "seeds": seeds,
        **budgets,
        "exploring_starts": exploring_starts or None,
        "env_args": env_args,
        "c_t": c_t,
        "gamma": gamma,
        "seed": seed,
    }
    arguments = ", ".join(f"{key}={value!r}" for key, value in call.items() if value is not None)
    _save(
        result,
        folder,
        comparison_page(
            result,
            trials,
            study,
            _command or f"sm.compare({settings['environment']!r}, {arguments})",
        ),
    )
    return result


def _check_actions(task: studies.Task) -> None:
    space = task.action_space
    if isinstance(space, gym.spaces.Box) and space.is_bounded():
        import_extra("stable_baselines3", "sb3")
    elif not isinstance(space, gym.spaces.Discrete):
        raise InputError(
            f"{task.name} has the actions {space}, but our agents need Discrete or a bounded Box. "
            "Pass evaluate= to sm.compare to use an agent of your own."
        )


def _obstacle(name: str, study: Study, own_agent: bool) -> str | None:
    """Why a method cannot apply, where that is known before training."""
    if name == FACTORS:
        if study.scored_rows.factors is None:
            return "There are no true factors here."
        return "Your evaluate function takes encoders of observations." if own_agent else None
    if (
        name in ACTING
        and study.task
        and not isinstance(study.task.action_space, gym.spaces.Discrete)
    ):
        return "DQN needs discrete actions."
    if name == "dqn-bisim" and study.metric is None:
        return "It needs the exact metric, and there is no finite model here."
    return None


def _evaluated(evaluate: Callable[[Any, int], float], encode: Any, seed: int) -> float:
    value = evaluate(encode, seed)
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or not np.isfinite(value):
        raise InputError(f"evaluate must give one finite return, but gave {value!r:.60}.")
    return float(value)


def _yardsticks(study: Study, seed: int) -> dict[str, Any]:
    if (task := study.task) is None:
        return {}
    mean, *interval = mean_interval(agents.random_returns(study, task, seed))
    found = {"random_policy": mean, "random_policy_interval": interval}
    if task.tabular and task.mdp is not None:
        found["optimal_policy"] = optimal_return(task.mdp, task.episode_steps)
    return found


def _settings(study: Study, env_args: Any, seeds: list[int], with_agents: bool) -> dict[str, Any]:
    task, metric = study.task, study.metric
    settings: dict[str, Any] = {
        "environment": task.name if task else "your buffer",
        "env_args": {key: repr(value) for key, value in (env_args or {}).items()},
        "seeds": seeds,
        "training_rows": len(study.training),
        "scored_on": "every state"
        if study.table is not None
        else f"{len(study.held_out)} held-out rows",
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
        if with_agents:
            agent = agents.agent_settings(study)
            discrete = isinstance(task.action_space, gym.spaces.Discrete)
            settings["agent"] = (
                {"kind": "DQN", **agent._asdict()}
                if discrete
                else {"kind": "SAC", "steps": agent.steps}
            )
    return settings | {"version": statemetric.__version__}


def _save(result: Comparison, folder: Path, page: str) -> None:
    write_text(folder / "report.html", page)
    write_json(folder / "results.json", {"format_version": FORMAT_VERSION} | result.to_dict())
    for name, encoder in result.encoders.items():
        encoder.save(folder / "encoders" / name)
