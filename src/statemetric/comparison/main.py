"""`compare`: a plan, its trials, their statistics, and a result."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from statemetric import sources
from statemetric.agents.protocol import Agent, geometric_steps
from statemetric.agents.user import AgentFunction, Evaluate, EvaluateAgent, UserAgent
from statemetric.buffers.contents import contents
from statemetric.comparison import tuning
from statemetric.comparison.environment import open_task
from statemetric.comparison.methods import (
    ORACLE,
    Acting,
    ComparedMethod,
    Fixed,
    Methods,
    Oracle,
    all_compared,
    by_name,
)
from statemetric.comparison.outputs import outputs
from statemetric.comparison.page import comparison_page, python_call
from statemetric.comparison.plan import DEFAULT_STEPS, Plan, make_plan
from statemetric.comparison.result import Comparison, concluded
from statemetric.comparison.store import Store
from statemetric.comparison.trial import run_trials
from statemetric.encoders.networks import pick_device, seeded
from statemetric.errors import InputError, check_call, check_count, check_number, check_unused
from statemetric.files.atomic import PathLike
from statemetric.identity import digest, stable_repr
from statemetric.runs.jobs import worker_count

MOST_SEEDS = MOST_AGENTS = 1000


def compare(
    env: Any = None,
    methods: Methods | None = None,
    encoders: Mapping[str, Any] | None = None,
    buffer: Any = None,
    seeds: int = 3,
    evaluate: Evaluate | None = None,
    *,
    agent: AgentFunction | None = None,
    agents: int | None = None,
    steps: int | None = None,
    train_steps: int | None = None,
    agent_steps: int | None = None,
    agent_settings: Mapping[str, Any] | None = None,
    replay: bool = False,
    exploring_starts: bool = False,
    env_args: Mapping[str, Any] | None = None,
    pixels: int | None = None,
    frame_stack: int | None = None,
    action_repeat: int | None = None,
    format: str | None = None,
    c_t: float = 0.9,
    gamma: float | None = None,
    seed: int = 0,
    device: str = "cpu",
    workers: int | None = None,
    cluster: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    force: bool = False,
    _command: str | None = None,
) -> Comparison:
    """Rank representations by the area under the learning curve of agents that see only them.

    Args:
        env: A Gymnasium id, an environment, an `MDP` or its file. Without one, methods are scored
            on the `buffer` but not ranked.
        methods: A list, or a dict by name, of our methods' names, `Method`s, and functions
            `fit(buffer, seed)` that return an encoder. By default, our usual methods.
        encoders: Fixed encoders by name: functions on batches, torch modules, or saved encoders.
        buffer: The data to train on, or its path, in place of random steps in `env`.
        seeds: The number of encoders per method.
        evaluate: A function `(encode, seed)` that returns your agent's final return.
        agent: A generator function that trains your agent in place of ours. It takes a `trial`
            with `make_env()`, `encode`, `method`, `seed` and `eval_steps`, and at each of those
            steps yields a policy on latents, or a score of its own.
        agents: Runs of the agent per encoder: by default up to 8 of our DQN, and otherwise 1.
        steps: The transitions to collect (20,000). The other budgets scale with it.
        train_steps: The gradient updates per encoder.
        agent_steps: The environment steps per run of the agent.
        agent_settings: For the built-in agent, such as `{"gamma": 0.95, "hidden": 256}`. The
            result's `settings["agent"]` has them all.
        replay: Start every method's agents with the buffer's transitions in their replay.
        exploring_starts: Collect from episodes that start in any state of the tabular MDP.
        env_args: The arguments for `gymnasium.make`.
        pixels: Observe frames of this height and width, as in `make_env`.
        frame_stack: Observe this many of the latest observations.
        action_repeat: Repeat each action this often.
        format: The buffer's, as in `load_buffer`.
        c_t: The bisimulation metric's weight on transitions.
        gamma: The discount of the reference Q*. By default, `c_t`.
        seed: The first seed.
        device: Where encoders train: "cpu", "cuda" or "cuda:N".
        workers: The number of local processes. By default, one per core.
        cluster: The address of a Dask scheduler to run on.
        out: A folder for the report, the results, the first seed's encoders, and finished trials.
        resume: Also reuse stored trials that involve your own code, which is taken to be unchanged.
        force: Replace another task's results in `out`, and files there that are not ours.

    Returns:
        The ranking, a verdict, each method's scores, and the encoders.
    """
    counts = dict(agents=agents, steps=steps, train_steps=train_steps, agent_steps=agent_steps)  # noqa: C408
    _check_numbers({"seeds": seeds, **counts}, seed, c_t, gamma)
    worker_count(workers)
    if cluster is None:
        pick_device(device)
    if env is None and buffer is None:
        raise InputError("Name an environment, give a buffer, or both.")
    seed, effort, named = int(seed), (steps or DEFAULT_STEPS) / DEFAULT_STEPS, by_name(methods)
    here = "cpu" if cluster else device  # where this process computes
    compared = all_compared(named, encoders, env is not None, here)
    options = {"pixels": pixels, "frame_stack": frame_stack, "action_repeat": action_repeat}
    acts = any(isinstance(method, Acting) for method in compared.values())
    own_agent = _users_agent(agent, evaluate, tuning.budget(DEFAULT_STEPS, effort, agent_steps))
    trains_agents = agent is not None or (env is not None and evaluate is None)
    why = "with evaluate, which runs your agent" if evaluate else "without an environment"
    built_in = env is not None and own_agent is None
    unused = {
        "agent_settings has no effect without the built-in agent": agent_settings and not built_in,
        "replay has no effect without the built-in agent": replay and not built_in,
        f"agents has no effect {why}": agents and not trains_agents,
        f"agent_steps has no effect {why}": agent_steps and not (trains_agents or acts),
        "format has no effect without a buffer": format and buffer is None,
        "exploring_starts has no effect on a given buffer": exploring_starts and buffer is not None,
        "resume has no effect without out": resume and out is None,
        "force has no effect without out": force and out is None,
    }
    if cause := next(filter(unused.get, unused), None):
        raise InputError(f"{cause}. Leave it out.")
    if env is None:
        check_unused("a buffer without an environment", env_args=env_args or None, **options)

    with seeded(seed):
        task = None if env is None else open_task(env, env_args, seed, **options)
    wanted = tuning.Wanted(agent_steps, agent_settings or {})
    if task is not None and own_agent is None:
        tuning.check(task, wanted)
    data = None if buffer is None else sources.load_buffer(buffer, format=format)
    described: dict[str, Any] = {
        "environment": task.name if task else "your buffer",
        "env_args": {key: stable_repr(value) for key, value in (env_args or {}).items()},
        **({"episode_steps": task.episode_steps} if task else {}),
    }
    with ExitStack() as stack, seeded(seed):
        store, where = Store(), {"workers": workers, "cluster": cluster}
        if out is not None:
            trained = [name for name, m in compared.items() if not isinstance(m, Fixed | Oracle)]
            digests = (task.digests if task else {}) | {"buffer": data and digest(contents(data))}
            inputs = [env, buffer, *(encoders or {}).values()]
            write = stack.enter_context(outputs(out, described | digests, trained, inputs, force))
            store = Store(Path(out, "trials"), resume)
        budget = {"c_t": c_t, "gamma": gamma, "effort": effort, "train_steps": train_steps}
        plan = make_plan(task, data, steps, seed, exploring_starts, store, here, **budget)
        if replay:
            plan = plan.replayed()
        chosen, dqn = tuning.agents_for(plan, own_agent, wanted, store, **where)
        plan, chosen = replace(plan, dqn=dqn), replace(chosen, runs=int(agents or chosen.runs))
        described["seeds"] = list(range(seed, seed + seeds))
        compared, skipped = _applicable(compared, plan, chosen)
        trials, failed = run_trials(
            plan, chosen, compared, described["seeds"], device, store, **where
        )
        result = concluded(plan, chosen, compared, trials, skipped | failed, described)
        if out is not None:
            call = {"buffer": buffer, "encoders": encoders, "evaluate": evaluate, "agent": agent}
            call |= {"seeds": seeds, **counts, "exploring_starts": exploring_starts or None}
            call |= {"agent_settings": agent_settings or None, "replay": replay or None}
            call |= {"env_args": env_args, **options, "format": format}
            call |= {"c_t": c_t, "gamma": gamma, "seed": seed}
            result = replace(result, report=Path(out, "report.html"))
            command = _command or python_call(env, named, call)
            write(result, comparison_page(result, plan, trials, command))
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


def _users_agent(agent: Any, evaluate: Any, budget: int) -> Agent | None:
    if agent is not None and evaluate is not None:
        raise InputError("agent and evaluate each replace the built-in agent. Give one of them.")
    if agent is not None:
        check_call(
            agent, 1, "agent must be a generator function of one argument: def agent(trial)."
        )
        return UserAgent(geometric_steps(budget), function=agent)
    if evaluate is not None:
        check_call(evaluate, 2, "evaluate must be a function of two arguments: (encode, seed).")
        return EvaluateAgent(function=evaluate)
    return None


def _applicable(
    methods: dict[str, ComparedMethod], plan: Plan, agent: Agent
) -> tuple[dict[str, ComparedMethod], dict[str, str]]:
    """Those that can run, with the oracle where there are true factors, and why the rest cannot."""
    unasked = not any(isinstance(method, Oracle) for method in methods.values())
    if unasked and ORACLE not in methods and not Oracle().obstacle(plan, agent):
        methods = methods | {ORACLE: Oracle()}
    skipped = {name: why for name, m in methods.items() if (why := m.obstacle(plan, agent))}
    return {name: m for name, m in methods.items() if name not in skipped}, skipped
