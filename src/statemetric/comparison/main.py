"""`compare`: a plan, its trials, their statistics, and a result."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from statemetric.agents.protocol import Agent
from statemetric.agents.user import AgentFunction, Evaluate
from statemetric.comparison import tuning
from statemetric.comparison.duration import announce
from statemetric.comparison.events import send_trial
from statemetric.comparison.history import WITH_MEMORY, with_memory_if_missing
from statemetric.comparison.methods import ORACLE, ComparedMethod, Fixed, Methods, Oracle
from statemetric.comparison.outputs import outputs
from statemetric.comparison.page import comparison_page, python_call
from statemetric.comparison.plan import Plan, make_plan
from statemetric.comparison.request import Request
from statemetric.comparison.result import Comparison, concluded
from statemetric.comparison.store import Store
from statemetric.comparison.trial import run_trials
from statemetric.encoders.networks import seeded
from statemetric.files.atomic import PathLike
from statemetric.progress import Callback

# The arguments that decide a result, besides the environment, the methods and the seeds.
DECIDING = (
    *("buffer", "encoders", "evaluate", "agent", "agents", "steps", "train_steps", "agent_steps"),
    *("agent_settings", "replay", "exploring_starts", "env_args", "pixels", "frame_stack"),
    *("action_repeat", "format", "c_t", "gamma", "seed"),
)


def compare(
    env: Any = None,
    methods: Methods | None = None,
    encoders: Mapping[str, Any] | None = None,
    buffer: Any = None,
    seeds: int | None = None,
    evaluate: Evaluate | None = None,
    *,
    agent: AgentFunction | None = None,
    agents: int | None = None,
    steps: int | None = None,
    train_steps: int | None = None,
    agent_steps: int | None = None,
    agent_settings: Mapping[str, Any] | None = None,
    replay: bool | None = None,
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
    callback: Callback | None = None,
    _command: str | None = None,
) -> Comparison:
    """Rank representations by the area under the learning curve of agents that see only them.

    Args:
        env: A Gymnasium id, an environment, an `MDP` or its file. Without one, methods are ranked
            by how well they predict the `buffer`'s held-out actions or returns.
        methods: A list, or a dict by name, of our methods' names, `Method`s, and functions
            `fit(buffer, seed)` that return an encoder. By default our usual methods, or only a
            few for large images.
        encoders: Fixed encoders by name: functions on batches, torch modules, or saved encoders.
        buffer: The data to train on, or its path, in place of random steps in `env`.
        seeds: The number of encoders per method: by default 6, and 3 for large images or without
            an environment.
        evaluate: A function `(encode, seed)` that returns your agent's final return.
        agent: A generator function that trains your agent in place of ours. It takes a `trial`
            with `make_env()`, `encode`, `method`, `seed` and `eval_steps`, and at each of those
            steps yields a policy on latents, or a score of its own.
        agents: Runs of the agent per encoder: by default up to 4 of our DQN, and otherwise 1.
        steps: The transitions to collect (20,000). The other budgets scale with it.
        train_steps: The gradient updates per encoder.
        agent_steps: The environment steps per run of the agent.
        agent_settings: For the built-in agent, such as `{"gamma": 0.95, "hidden": 256}`. The
            result's `settings["agent"]` has them all.
        replay: Start every method's agents with the buffer's transitions in their replay. By
            default only SAC on large images does, and not with a `buffer` of yours.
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
        callback: Is called in this process, as each trial ends, with each `Event` of its losses,
            learning curve and scores.

    Returns:
        The ranking, a verdict, each method's scores, and the encoders.
    """
    return run(Request(**locals()))


def run(r: Request, announced: bool = False, name: str | None = None) -> Comparison:
    with ExitStack() as stack, seeded(r.seed):
        store, where = Store(), r.given("workers", "cluster")
        if r.out is not None:
            trained = [name for name, m in r.compared.items() if not isinstance(m, Fixed | Oracle)]
            trained += [name for name in WITH_MEMORY if name not in r.compared]
            inputs = [r.env, r.buffer, *(r.encoders or {}).values()]
            write = stack.enter_context(outputs(r.out, r.identify(), trained, inputs, r.force))
            store = Store(Path(r.out, "trials"), r.resume)
        if not announced:
            announce([r])
        budget = r.given("c_t", "gamma", "effort", "train_steps")
        plan = make_plan(
            r.task, r.data, r.steps, r.seed, r.exploring_starts, store, r.here, **budget
        )
        if r.replays:
            plan = plan.replayed()
        agent, dqn = tuning.agents_for(plan, r.own_agent, r.wanted, store, **where)
        plan, agent = replace(plan, dqn=dqn), replace(agent, runs=int(r.agents or agent.runs))
        seeds = list(range(r.seed, r.seed + r.n_seeds))
        compared, said = with_memory_if_missing(r, plan)
        compared, skipped = _applicable(compared, plan, agent)
        name = name or (r.task.name if r.task else None)
        ended = partial(send_trial, r.callback, name, agent.eval_steps)
        trials, failed = run_trials(plan, agent, compared, seeds, r.device, store, ended, **where)
        settings = r.describe() | {"seeds": seeds}
        result = concluded(plan, agent, compared, trials, skipped | failed, settings)
        result = replace(result, verdict=f"{result.verdict} {said}".rstrip())
        if r.out is not None:
            result = replace(result, report=Path(r.out, "report.html"))
            call = {k: v for k, v in r.given(*DECIDING).items() if v is not False or k == "replay"}
            command = r._command or python_call(r.env, r.named, {"seeds": r.n_seeds} | call)
            write(result, comparison_page(result, plan, trials, compared, command))
        return result


def _applicable(
    methods: dict[str, ComparedMethod], plan: Plan, agent: Agent
) -> tuple[dict[str, ComparedMethod], dict[str, str]]:
    """Those that can run, with the oracle where there are true factors, and why the rest cannot."""
    unasked = not any(isinstance(method, Oracle) for method in methods.values())
    if unasked and ORACLE not in methods and not Oracle().obstacle(plan, agent):
        methods = methods | {ORACLE: Oracle()}
    skipped = {name: why for name, m in methods.items() if (why := m.obstacle(plan, agent))}
    return {name: m for name, m in methods.items() if name not in skipped}, skipped
