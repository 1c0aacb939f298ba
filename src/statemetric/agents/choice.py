"""Which built-in agent acts in a task, and with what settings unless pilots or the user say."""

from bisect import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from statemetric.agents.batched import OffPolicyAgent
from statemetric.agents.dqn import DQNAgent, TableDQNAgent
from statemetric.agents.evaluation import Baselines
from statemetric.agents.overrides import overridden
from statemetric.agents.protocol import geometric_steps
from statemetric.agents.sac import SACAgent
from statemetric.agents.sac_update import SACSettings
from statemetric.agents.settings import MOST_JOINT_ACTIONS, DQNSettings
from statemetric.agents.task import Task
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import row_bytes
from statemetric.envs.spaces import n_members
from statemetric.errors import InputError
from statemetric.mdp.values import optimal_q, policy_return

RUNS, SAMPLE_STEPS = 4, 500
LARGE_OBSERVATION = 8000  # bytes, from which a trial outside a tabular MDP takes minutes
# From these bytes per observation, half as many runs, and half again.
COSTLY_OBSERVATIONS = (LARGE_OBSERVATION, 30_000)
SMALL_OBSERVATION = 2000  # bytes, up to which the DQN gets more steps
DISCOUNTS, MOST_LOST_TO_DISCOUNT = (0.9, 0.97, 0.99), 0.03
STEPS_PER_CHOICE = 60  # of a state and an action, in a deterministic table
OWN_AGENT = "Pass agent= to sm.compare to use an agent of your own."


@dataclass(frozen=True)
class Wanted:
    """What the user asked of the built-in agent. No pilot changes it."""

    steps: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    replay: bool = False  # it starts with a buffer in its replay


def check(task: Task, wanted: Wanted) -> None:
    """That a built-in agent can act in the task, and has these settings."""
    space = task.action_space
    if not task.discrete and not (isinstance(space, Box) and space.is_bounded()):
        raise InputError(
            f"{task.name} has the actions {space}, but the built-in agents need discrete ones or a "
            f"bounded Box. {OWN_AGENT}"
        )
    if task.discrete and not task.suits_dqn:
        raise InputError(
            f"The actions of {task.name} have {n_members(space):,} combinations; the built-in "
            f"DQN's limit is {MOST_JOINT_ACTIONS:,}. {OWN_AGENT}"
        )
    if not isinstance(wanted.settings, Mapping):
        raise InputError("agent_settings must be a dict, such as {'gamma': 0.95}.")
    if "steps" in wanted.settings:
        raise InputError("Give the agent's steps as agent_steps (--agent-steps).")
    overridden(DQNSettings() if task.discrete else SACSettings(), wanted.settings)
    key, where = ("n_step", "in") if task.table else ("frozen", "outside")
    if task.discrete and key in wanted.settings:
        raise InputError(f"The agent's {key} has no effect {where} a tabular MDP. Leave it out.")


def budget(usual: int, effort: float, agent_steps: int | None) -> int:
    return int(agent_steps or 0) or max(100, round(usual * effort))


def _rewards(task: Task, sample: Buffer) -> NDArray[Any]:
    if task.table is not None:
        return task.table.outcomes.reward
    if sample.rewards is None or sample.episode_starts is None:
        return np.zeros(1)
    return sample.rewards[sample.steps_left > 0]


def is_sparse(task: Task, sample: Buffer) -> bool:
    return bool(np.mean(_rewards(task, sample) == 0) > 0.5)


def far_sighted(task: Task) -> list[float]:
    """The largest discount, and any other whose optimal policy in the table is almost as good."""
    mdp, limit = task.table, task.episode_steps
    assert mdp is not None
    policies = (optimal_q(mdp, gamma).argmax(1) for gamma in DISCOUNTS)
    returns = np.array([policy_return(mdp, policy, limit) for policy in policies])
    margin = MOST_LOST_TO_DISCOUNT * abs(returns[-1] - Baselines.exact(mdp, limit).random_policy)
    return [
        gamma for gamma, own in zip(DISCOUNTS, returns, strict=True) if own >= returns[-1] - margin
    ]


def _dqn_settings(task: Task, sample: Buffer) -> DQNSettings:
    rewards, sparse = _rewards(task, sample), is_sparse(task, sample)
    usual = float(np.median(np.abs(rewards[rewards != 0]))) if rewards.any() else 1.0
    # With sparse rewards, standing still costs 1 - gamma of the value: at 0.99, less than the
    # network's error.
    gamma = min(far_sighted(task) if task.table else DISCOUNTS) if sparse else max(DISCOUNTS)
    s = DQNSettings(gamma=gamma, reward_scale=1 / usual, rate=2e-3, final_rate=0.0, update_every=4)
    if (mdp := task.table) is not None:
        # Values spread by one step per target update, so those are frequent unless they are noisy.
        steps, every = 300_000, 500
        if len(mdp.outcomes.choice) == mdp.rewards.size:
            steps, every = min(max(STEPS_PER_CHOICE * mdp.rewards.size, 100_000), steps), 100
        return s._replace(steps=steps, capacity=steps, target_every=every, exploration=0.5)
    s = s._replace(steps=10_000, hidden=128, batch=64, target_every=250, n_step=1 if sparse else 20)
    if row_bytes(sample.observations) > SMALL_OBSERVATION:
        return s
    if sparse:
        return s._replace(steps=15_000, update_every=2)
    return s._replace(steps=40_000, update_every=2, target_every=1000, rate=6e-3)


def _dqn(task: Task, sample: Buffer, effort: float, wanted: Wanted) -> DQNAgent:
    s = _dqn_settings(task, sample)
    steps = budget(s.steps, effort, wanted.steps)
    eval_steps = geometric_steps(steps, 100, 21) if task.table else geometric_steps(steps)
    s = s._replace(steps=steps, warmup=min(s.warmup, eval_steps[0] // 2))
    s = s._replace(target_every=min(s.target_every, max(10, steps // 60)))
    if task.table:
        return TableDQNAgent(eval_steps, RUNS, s)
    runs = RUNS >> bisect(COSTLY_OBSERVATIONS, row_bytes(sample.observations))
    return DQNAgent(eval_steps, runs, s)


def _sac(task: Task, sample: Buffer, effort: float, wanted: Wanted) -> SACAgent:
    large = row_bytes(sample.observations) >= LARGE_OBSERVATION
    steps = budget(SACSettings().steps, effort, wanted.steps)
    eval_steps = geometric_steps(steps, 5, 5) if large else geometric_steps(steps, 10, 8)
    s = SACSettings(
        steps=steps,
        hidden=128 if large else SACSettings().hidden,
        first_updates=steps // 2 * wanted.replay,
        warmup=min(SACSettings().warmup, eval_steps[0] // 2),
        # The pessimism of two critics pays where an episode can end in failure (Lee et al. 2025).
        critics=2 if np.any(sample.terminations) else 1,
        reward_scale=1 / max(1.0, float(np.abs(_rewards(task, sample)).max())),
    )
    return SACAgent(eval_steps, 1, s, episodes=3 if large else 1)


def untuned_agent(task: Task, sample: Buffer, effort: float, wanted: Wanted) -> OffPolicyAgent:
    """The `sample` holds a few random steps."""
    agent = (_dqn if task.discrete else _sac)(task, sample, effort, wanted)
    return replace(agent, settings=overridden(agent.settings, wanted.settings))
