"""About how long comparisons will take. It is only told to the user, and decides nothing."""

import time
from collections.abc import Sequence

import numpy as np
import torch

from statemetric.agents.choice import untuned_agent
from statemetric.agents.evaluation import checked_step, episode_counts
from statemetric.agents.task import Env
from statemetric.buffers.collecting import collect_from
from statemetric.buffers.observations import columns_of, take
from statemetric.comparison.methods import Acting, Offline
from statemetric.comparison.plan import estimate_updates, steps_to_collect
from statemetric.comparison.request import Request
from statemetric.comparison.tuning import needs_pilots
from statemetric.encoders.networks import seeded
from statemetric.errors import notice
from statemetric.learn.method import completed
from statemetric.runs.jobs import worker_count

TIMED_STEPS, WORTH_SAYING, LATENTS = 15, 90.0, 50
# Seconds on one core of an Intel Xeon: a fixed part, and a part for each number of the input.
UPDATE, METRIC_UPDATE, ENCODING = (4e-3, 3e-6), (4e-3, 4.5e-6), (3e-5, 2e-8)
TABLE_STEP, DQN_STEP, SAC_STEP = (3e-6, 0.0), (4e-5, 4e-7), (1.2e-3, 3e-6)
SCORING, THREAD_GAIN = 3.0, 0.4  # n threads are n to that power times as quick


def _step_seconds(env: Env) -> float:
    seconds = []
    env.reset()
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        if checked_step(env, env.action_space.sample())[3]:
            env.reset()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds))


def _seconds(r: Request) -> tuple[float, float]:
    """Of work in this process, and of work that the workers share."""
    assert r.task is not None
    task, env = r.task, r.task.make()
    sample, step = collect_from(env, TIMED_STEPS, r.seed), _step_seconds(env)
    first = take(sample.observations, slice(1))
    size = sum(column.size for column in columns_of(first).values())
    collected = len(r.data) if r.data else steps_to_collect(sample.observations, r.steps)

    def cost(unit: tuple[float, float], inputs: int = size) -> float:
        return unit[0] + unit[1] * inputs

    agent = untuned_agent(task, sample, r.effort, r.wanted) if r.built_in else None

    def agents(inputs: int) -> float:
        if agent is None:
            return 0.0
        runs, steps = r.agents or agent.runs, agent.eval_steps[-1]
        if task.table is not None:
            return runs * steps * cost(TABLE_STEP)
        episodes = sum(episode_counts(task, agent.eval_steps, runs, agent.episodes))
        acting = (steps + min(episodes * task.episode_steps, steps)) * (step + cost(ENCODING))
        updates = steps + getattr(agent.settings, "first_updates", 0)
        learning = updates * cost(DQN_STEP if task.discrete else SAC_STEP, inputs)
        return runs * (learning + acting) + r.replays * collected * cost(ENCODING)

    each_seed = (SCORING + agents(LATENTS)) * (sample.factors is not None)
    for method in r.compared.values():
        each_seed += SCORING + agents(size if method.role == "raw" else LATENTS)
        if isinstance(method, Offline) and not isinstance(method, Acting):
            usual = completed(method.method).steps
            each_seed += (usual and (r.train_steps or usual * r.effort)) * cost(UPDATE)
    alone = step * (r.data is None) * collected
    metric = (task.mdp is None) * estimate_updates(r.train_steps, r.effort) * cost(METRIC_UPDATE)
    alone += metric / (torch.get_num_threads() ** THREAD_GAIN if r.is_large else 1)
    piloted = agent is not None and needs_pilots(task, sample, agent)
    shared = r.n_seeds * each_seed + 5 * piloted * agents(LATENTS)
    return (alone, shared) if task.copyable else (alone + shared, 0.0)


def _in_words(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


def announce(requests: Sequence[Request]) -> None:
    first, seconds = requests[0], 0.0
    for r in requests:
        if r.task is not None:
            with seeded(r.seed):
                alone, shared = _seconds(r)
            seconds += alone + shared / (1 if r.cluster else worker_count(r.workers))
    if seconds < WORTH_SAYING:
        return
    methods = len({name for r in requests for name in r.compared})
    what = f"{methods} methods with {first.n_seeds} seeds"
    what += f" in {len(requests)} environments" * (len(requests) > 1)
    workers = 1 if first.cluster else worker_count(first.workers)
    where = f"{workers} CPU cores" if workers > 1 else "one CPU core"
    where += "" if first.built_in else ", and your agent's time"
    notice(f"Comparing {what} will take about {_in_words(seconds)} on {where}.")
