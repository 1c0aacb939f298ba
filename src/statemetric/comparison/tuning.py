"""Choosing and tuning the built-in agent for an environment.

A few settings decide whether a DQN learns at all. Short pilot runs choose them, on random
projections of the observation and of the true factors. Neither is a compared method, and neither
depends on the methods or the seed, so no method is favoured.
"""

from bisect import bisect
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from statemetric.agents.batched import OffPolicyAgent
from statemetric.agents.dqn import DQNAgent, TableDQNAgent
from statemetric.agents.evaluation import EVAL_SEED
from statemetric.agents.observations import Representation
from statemetric.agents.overrides import overridden
from statemetric.agents.protocol import Agent, Problem, geometric_steps
from statemetric.agents.sac import SACAgent, SACSettings
from statemetric.agents.settings import MOST_JOINT_ACTIONS, DQNSettings
from statemetric.agents.task import Task
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.buffers.observations import row_bytes
from statemetric.comparison.plan import Plan
from statemetric.comparison.store import Store, read_record, write_record
from statemetric.encoders.networks import seeded
from statemetric.encoders.quick import quick_encode
from statemetric.envs.spaces import n_members
from statemetric.errors import InputError, import_extra
from statemetric.methods.training import train_encoder
from statemetric.runs.jobs import Job, finishing

RUNS, PILOT_RUNS = 8, 6
FEWEST_STEPS_TO_TUNE = 1500  # in fewer, no setting learns anything
# From these bytes per observation, half as many runs, and half again.
COSTLY_OBSERVATIONS = (8000, 30_000)
OWN_AGENT = "Pass agent= to sm.compare to use an agent of your own."
LARGE_OBSERVATION = 2000  # bytes
SAMPLE_STEPS, PROJECTIONS = 500, 32
DISCOUNTS, RATE_FACTORS = (0.9, 0.97, 0.99), (1 / 3, 3)


@dataclass(frozen=True)
class Wanted:
    """What the user asked of the built-in agent. No pilot changes it."""

    steps: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    def applied(self, agent: OffPolicyAgent) -> OffPolicyAgent:
        return replace(agent, settings=overridden(agent.settings, self.settings))


def _first_guess(mdp: Any, sample: Buffer) -> DQNSettings:
    rewards = np.zeros(1)
    if mdp is not None:
        rewards = mdp.outcomes.reward
    elif sample.rewards is not None and sample.episode_starts is not None:
        rewards = sample.rewards[sample.steps_left > 0]
    # With sparse rewards, standing still costs 1 - gamma of the value: at 0.99, less than the
    # network's error.
    gamma = 0.9 if np.mean(rewards == 0) > 0.5 else 0.99
    usual = float(np.median(np.abs(rewards[rewards != 0]))) if rewards.any() else 1.0
    s = DQNSettings(gamma=gamma, reward_scale=1 / usual, rate=2e-3, final_rate=0.0, update_every=4)
    if mdp is not None:
        # Values spread by one step per target update, so those are frequent unless they are noisy.
        deterministic = len(mdp.outcomes.choice) == mdp.rewards.size
        steps, every = (100_000, 100) if deterministic else (300_000, 500)
        return s._replace(steps=steps, capacity=steps, target_every=every, exploration=0.5)
    if row_bytes(sample.observations) > LARGE_OBSERVATION:
        return s._replace(steps=10_000, hidden=128, batch=64, target_every=250)
    return s._replace(steps=15_000, hidden=128, batch=64, target_every=250, update_every=2)


def budget(usual: int, effort: float, agent_steps: int | None) -> int:
    return int(agent_steps or 0) or max(100, round(usual * effort))


def untuned_dqn(task: Task, sample: Buffer, effort: float, agent_steps: int | None) -> DQNAgent:
    s = _first_guess(task.table, sample)
    steps = budget(s.steps, effort, agent_steps)
    eval_steps = geometric_steps(steps, 100, 21) if task.table else geometric_steps(steps)
    s = s._replace(steps=steps, warmup=min(s.warmup, eval_steps[0] // 2))
    s = s._replace(target_every=min(s.target_every, max(10, steps // 60)))
    if task.table:
        return TableDQNAgent(eval_steps, RUNS, s)
    return DQNAgent(
        eval_steps, RUNS >> bisect(COSTLY_OBSERVATIONS, row_bytes(sample.observations)), s
    )


def _sac(effort: float, agent_steps: int | None) -> SACAgent:
    s = SACSettings()
    steps = geometric_steps(budget(s.steps, effort, agent_steps))
    return SACAgent(steps, 1, s._replace(steps=steps[-1], warmup=min(s.warmup, steps[0] // 2)))


def check(task: Task, wanted: Wanted) -> None:
    """That a built-in agent can act in the task, and has these settings."""
    if not isinstance(wanted.settings, Mapping):
        raise InputError("agent_settings must be a dict, such as {'gamma': 0.95}.")
    if "steps" in wanted.settings:
        raise InputError("Give the agent's steps as agent_steps (--agent-steps).")
    overridden(DQNSettings() if task.discrete else SACSettings(), wanted.settings)
    if isinstance(space := task.action_space, Box) and space.is_bounded():
        import_extra("stable_baselines3", "sb3")
    elif not task.discrete:
        raise InputError(
            f"{task.name} has the actions {space}, but the built-in agents need discrete ones or a "
            f"bounded Box. {OWN_AGENT}"
        )
    elif not task.suits_dqn:
        raise InputError(
            f"The actions of {task.name} have {n_members(space):,} combinations; the built-in "
            f"DQN's limit is {MOST_JOINT_ACTIONS:,}. {OWN_AGENT}"
        )


def pilot(task: Task, sample: Buffer, agent: Agent, on_factors: bool) -> NDArray[np.float64]:
    """Per run, the mean of the area under its learning curve and its final return."""
    source, rng = task.table or sample, np.random.default_rng(0)
    raw = train_encoder(sample, "raw", standardise=task.table is None)
    encode: Any = np.asarray if on_factors else quick_encode(raw)
    rows: Any = source.factors if on_factors else source.observations
    inputs = np.concatenate([encode(rows[at : at + 100]) for at in range(0, len(rows), 100)])
    projection = np.linalg.qr(rng.normal(size=(inputs.shape[1], PROJECTIONS)))[0].astype(np.float32)
    factors_of = sample if on_factors else None
    projected = Representation(lambda batch: encode(batch) @ projection, factors_of=factors_of)
    with seeded(EVAL_SEED):
        curves = agent.learn(Problem(task, projected, inputs @ projection, EVAL_SEED))
    return (curves.returns.mean(1) + curves.returns[:, -1]) / 2


def tuned_agent(
    task: Task,
    effort: float,
    wanted: Wanted,
    workers: int | None = None,
    cluster: str | None = None,
    store: Store | None = None,
) -> OffPolicyAgent:
    if not task.discrete:
        return wanted.applied(_sac(effort, wanted.steps))
    with seeded(0):
        sample = collect_from(task.make(), SAMPLE_STEPS, 0)
    agent = wanted.applied(untuned_dqn(task, sample, effort, wanted.steps))
    if agent.settings.steps < FEWEST_STEPS_TO_TUNE:
        return agent
    if store and (found := store.read("agent", agent, read_record)):
        return replace(agent, settings=DQNSettings(*found[0]["settings"]))
    tuned = replace(
        agent, settings=_piloted(task, sample, agent, wanted.settings, workers, cluster)
    )
    if store and (path := store.path("agent", agent)):
        write_record(path, "agent", asdict(tuned), {})
    return tuned


def _piloted(
    task: Task,
    sample: Buffer,
    agent: OffPolicyAgent,
    fixed: Collection[str],
    workers: int | None,
    cluster: str | None,
) -> DQNSettings:
    """First the discount, then the rate. A setting changes only for a gain above its own error."""
    views = (False, True) if (task.table or sample).factors is not None else (False,)
    runs = max(2, min(agent.runs, PILOT_RUNS) // len(views))
    merits: dict[DQNSettings, NDArray[np.float64]] = {}

    def job(s: DQNSettings, on_factors: bool) -> Job:
        own = {"agent": replace(agent, runs=runs, settings=s), "on_factors": on_factors}
        label = f"discount {s.gamma}, rate {s.rate:.1g}"
        return Job(pilot, {"task": task, "sample": sample} | own, not task.copyable, label)

    def best(usual: DQNSettings, others: list[DQNSettings]) -> DQNSettings:
        tried = [s for s in dict.fromkeys([usual, *others]) if s not in merits]
        jobs = [job(s, view) for s in tried for view in views]
        found = dict(finishing(jobs, "Tuning the agents:", workers, cluster))
        by_setting = np.reshape([found[n] for n in range(len(jobs))], (len(tried), -1))
        merits.update(zip(tried, by_setting, strict=True))
        leader = max(others, key=lambda s: merits[s].mean())
        gains = merits[leader] - merits[usual]
        return leader if gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)) else usual

    s = agent.settings
    if "gamma" not in fixed:
        s = best(s, [s._replace(gamma=gamma) for gamma in DISCOUNTS])
    if "rate" not in fixed:
        s = best(s, [s._replace(rate=s.rate * factor) for factor in RATE_FACTORS])
    return s


def agents_for(
    plan: Plan, own: Agent | None, wanted: Wanted, store: Store, **where: Any
) -> tuple[Agent, DQNSettings | None]:
    """The evaluation agent, and the settings of the DQNs that learn their layer by acting."""
    if (task := plan.task) is None:
        return own or Agent(), None
    if own is None:
        tuned = tuned_agent(task, plan.effort, wanted, store=store, **where)
        return tuned, tuned.settings if task.discrete else None
    untuned = untuned_dqn(task, plan.held_out, plan.effort, wanted.steps)
    return own, untuned.settings if task.suits_dqn else None
