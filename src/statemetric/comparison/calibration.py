"""Choosing the judge for an environment.

A few settings decide whether a DQN learns at all. Short pilot runs choose them, on random mixtures
of the observation and of the true factors. Neither is a row of the table, and neither depends on
the rows or the seed, so no row is favoured.
"""

import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents import sac
from statemetric.agents.settings import DQNSettings
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.buffers.observations import row_bytes
from statemetric.comparison.judge import Judge, curves_in_env, curves_on_table, geometric_times
from statemetric.comparison.task import Task
from statemetric.encoders.quick import quick_encode
from statemetric.methods.training import train_encoder
from statemetric.runs.jobs import Job, finishing

AGENTS, PILOT_AGENTS = 8, 6
FEWEST_STEPS_TO_TUNE = 1500  # in fewer, no setting learns anything
# From these seconds per step of the environment, half as many agents, and half again.
SLOW_STEPS = (150e-6, 2e-3)
LARGE_OBSERVATION = 2000  # bytes
SAMPLE_STEPS, MIXTURES, PILOT_SEED = 500, 32, 2**30
DISCOUNTS, RATE_FACTORS = (0.9, 0.97, 0.99), (1 / 3, 3)


def _agents(task: Task) -> int:
    """The quickest quarter of some steps, which other work on the machine hardly slows."""
    if task.tabular or not task.discrete:
        return AGENTS if task.tabular else 1
    env, seconds = task.make(), []
    env.reset(seed=0)
    for _ in range(100):
        start = time.perf_counter()
        _, _, terminated, truncated, _ = env.step(task.first_action)
        seconds.append(time.perf_counter() - start)
        if terminated or truncated:
            env.reset()
    return AGENTS >> int(np.searchsorted(SLOW_STEPS, np.quantile(seconds, 0.25)))


def _first_guess(task: Task, sample: Buffer) -> DQNSettings:
    if not task.discrete:
        return sac.SETTINGS
    mdp, rewards = task.model, np.zeros(1)
    if mdp is not None:
        rewards = mdp.outcomes.reward
    elif sample.rewards is not None and sample.episode_starts is not None:
        rewards = sample.rewards[sample.steps_left > 0]
    # Where only success pays, standing still costs 1 - gamma of the value: at 0.99, less than the
    # network's error.
    gamma = 0.9 if np.mean(rewards == 0) > 0.5 else 0.99
    usual = float(np.median(np.abs(rewards[rewards != 0]))) if rewards.any() else 1.0
    s = DQNSettings(gamma=gamma, reward_scale=1 / usual, rate=2e-3, update_every=4)
    if mdp is not None:
        # Values spread by one step per update of the target, so it comes often unless it is noisy.
        certain = len(mdp.outcomes.choice) == mdp.rewards.size
        steps, every = (100_000, 100) if certain else (300_000, 500)
        return s._replace(steps=steps, capacity=steps, target_every=every, exploration=0.5)
    if row_bytes(sample.observations) > LARGE_OBSERVATION:
        return s._replace(steps=10_000, hidden=128, batch=64, target_every=250)
    return s._replace(steps=15_000, hidden=128, batch=64, target_every=250, update_every=2)


def usual_judge(task: Task, sample: Buffer, effort: float, agent_steps: int | None) -> Judge:
    s = _first_guess(task, sample)
    steps = int(agent_steps or 0) or max(100, round(s.steps * effort))
    times = geometric_times(steps, *((100, 21) if task.tabular else (20, 10)))
    s = s._replace(steps=steps, final_rate=0.0, warmup=min(s.warmup, times[0] // 2))
    s = s._replace(target_every=min(s.target_every, max(10, steps // 60)))
    return Judge(s, _agents(task), times)


def pilot(task: Task, sample: Buffer, judge: Judge, on_factors: bool) -> NDArray[np.float64]:
    """Per agent, the mean of how soon and how well it learns."""
    mdp, rng = task.model, np.random.default_rng(0)
    raw = train_encoder(sample, "raw", standardise=mdp is None)
    read: Any = np.asarray if on_factors else quick_encode(raw)
    rows: Any = (mdp or sample).factors if on_factors else (mdp or sample).observations
    seen = np.concatenate([read(rows[first : first + 100]) for first in range(0, len(rows), 100)])
    mixing = np.linalg.qr(rng.normal(size=(seen.shape[1], MIXTURES)))[0].astype(np.float32)
    if mdp is not None:
        curves = curves_on_table(task, judge, seen @ mixing, PILOT_SEED)
    else:
        views = (lambda batch: read(batch) @ mixing), seen @ mixing
        curves = curves_in_env(task, judge, *views, PILOT_SEED, sample if on_factors else None)
    return (curves.mean(1) + curves[:, -1]) / 2


def calibrated(
    task: Task,
    effort: float,
    agent_steps: int | None,
    workers: int | None = None,
    cluster: str | None = None,
) -> Judge:
    """First the discount, then the rate. A setting changes only for a gain above its own error."""
    sample = collect_from(task.make(), SAMPLE_STEPS, 0)
    judge = usual_judge(task, sample, effort, agent_steps)
    if not task.discrete or judge.settings.steps < FEWEST_STEPS_TO_TUNE:
        return judge
    views = (False, True) if (task.model or sample).factors is not None else (False,)
    few = replace(judge, agents=max(2, min(judge.agents, PILOT_AGENTS) // len(views)))
    merits: dict[DQNSettings, NDArray[np.float64]] = {}

    def best(usual: DQNSettings, others: list[DQNSettings]) -> DQNSettings:
        tried = [s for s in dict.fromkeys([usual, *others]) if s not in merits]
        jobs = [
            Job(
                pilot,
                {
                    "task": task,
                    "sample": sample,
                    "judge": replace(few, settings=s),
                    "on_factors": v,
                },
                local=not task.portable,
                label=f"discount {s.gamma}, rate {s.rate:.1g}",
            )
            for s in tried
            for v in views
        ]
        found = dict(finishing(jobs, "Tuning the agents:", workers, cluster))
        by_setting = np.reshape([found[n] for n in range(len(jobs))], (len(tried), -1))
        merits.update(zip(tried, by_setting, strict=True))
        leader = max(others, key=lambda s: merits[s].mean())
        gains = merits[leader] - merits[usual]
        return leader if gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)) else usual

    s = best(judge.settings, [judge.settings._replace(gamma=gamma) for gamma in DISCOUNTS])
    s = best(s, [s._replace(rate=s.rate * factor) for factor in RATE_FACTORS])
    return replace(judge, settings=s)
