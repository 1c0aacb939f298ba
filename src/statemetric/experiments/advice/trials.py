"""Ten representations of one buffer of random steps: their scores, and how soon agents learn."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from statemetric.agents.choice import Wanted, untuned_agent
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Problem
from statemetric.agents.task import Env
from statemetric.comparison.environment import open_task
from statemetric.comparison.methods import Skipped
from statemetric.comparison.plan import Plan, collected, estimate_of
from statemetric.encoders.networks import seeded
from statemetric.experiments.advice.candidates import candidates
from statemetric.experiments.advice.truth import (
    behind_distractors,
    from_factors,
    from_leaderboard,
    known,
)
from statemetric.experiments.base import Row
from statemetric.experiments.buffer_only.entry import with_tuning
from statemetric.experiments.buffer_only.tuning import CHOSEN
from statemetric.experiments.pixels.tasks import make_task

TUNING_ENVS: dict[str, Callable[[], Env]] = {
    "noisy-lake": partial(from_leaderboard, "noisy-lake"),
    "noisy-cartpole": partial(behind_distractors, "CartPole-v1"),
    "noisy-inverted-pendulum": partial(behind_distractors, "InvertedPendulum-v5"),
    "noisy-pendulum": partial(behind_distractors, "Pendulum-v1"),
    "maze-sprites": partial(make_task, "maze-sprites"),
}
HELD_OUT_ENVS: dict[str, Callable[[], Env]] = {
    **{n: partial(from_leaderboard, n) for n in ("beacon", "noisy-doorkey", "noisy-xysquares")},
    "breakout": partial(known, "MinAtar/Breakout-v1"),
    "noisy-acrobot": partial(behind_distractors, "Acrobot-v1"),
    "noisy-hopper": partial(behind_distractors, "Hopper-v5"),
}
METHODS = ("raw", "random", "pca", "beta-vae", "acro", "self-predictive", "salient")
# Per scale: steps in the buffer, an encoder's updates, a DQN's steps and runs (SAC gets half).
BUDGETS = {"quick": (200, 2, 100, 2), "standard": (10_000, 300, 8000, 2)}
BUDGETS["paper"] = (40_000, 2000, 40_000, 8)


def _representations(
    plan: Plan, scale: str, seed: int, device: str
) -> Iterator[tuple[str, Representation]]:
    """With the leaderboard's settings."""
    for name in METHODS[: 1 if scale == "quick" else None]:
        with suppress(Skipped):
            yield name, with_tuning(name, name, CHOSEN.get(name, {})).make(plan, seed, device)
    yield from from_factors(plan.training, seed).items()


def run(world: str, scale: str, seed: int, device: str) -> list[Row]:
    steps, updates, agent_steps, runs = BUDGETS[scale]
    task, rows = open_task((TUNING_ENVS | HELD_OUT_ENVS)[world](), None, seed), []
    plan = Plan(task, *collected(task, steps, seed), None, train_steps=updates)
    plan = replace(plan, estimate=estimate_of(plan, seed, device))
    if not task.discrete:
        agent_steps, runs = agent_steps // 2, runs // 2
    agent = replace(untuned_agent(task, plan.held_out, 1, Wanted(agent_steps)), runs=runs)
    for name, made in _representations(plan, scale, seed, device):
        row = {"world": world, "method": name, "seed": seed} | candidates(plan, made, seed)
        problem, start = Problem(task, made, made.latents(plan.held_out), seed), time.process_time()
        with seeded(seed):
            learning = float(np.mean(agent.learn(problem).returns))
        rows.append(row | {"learning": learning, "agent_seconds": time.process_time() - start})
    return rows
