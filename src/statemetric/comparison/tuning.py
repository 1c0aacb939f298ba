"""Tuning the built-in agent for an environment.

A few settings decide whether a DQN learns at all. Short pilot runs choose them, on random
projections of the observation and of the true factors. Neither is a compared method, and neither
depends on the methods or the seed, so no method is favoured.
"""

from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.batched import OffPolicyAgent
from statemetric.agents.choice import (
    DISCOUNTS,
    SAMPLE_STEPS,
    Wanted,
    far_sighted,
    is_sparse,
    untuned_agent,
)
from statemetric.agents.evaluation import EVAL_SEED
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Agent, Problem
from statemetric.agents.settings import DQNSettings
from statemetric.agents.task import Task
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.collecting import collect_from
from statemetric.comparison.plan import Plan
from statemetric.comparison.store import Store, read_record, write_record
from statemetric.encoders.networks import seeded
from statemetric.encoders.quick import quick_encode
from statemetric.methods.training import train_encoder
from statemetric.runs.jobs import Job, finishing

TABLE_PILOTS = 6  # runs of each setting; elsewhere as many as an encoder gets
FEWEST_STEPS_TO_TUNE = 1500  # in fewer, no setting learns anything
PROJECTIONS, RATE_FACTORS = 32, (1 / 3, 3)


def needs_pilots(task: Task, sample: Buffer, agent: OffPolicyAgent) -> bool:
    """With dense rewards the usual settings learn, so there pilots run only on a table."""
    worth_it = task.table is not None or is_sparse(task, sample)
    return task.discrete and worth_it and agent.settings.steps >= FEWEST_STEPS_TO_TUNE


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
    with seeded(0):
        sample = collect_from(task.make(), SAMPLE_STEPS, 0)
    agent = untuned_agent(task, sample, effort, wanted)
    if not needs_pilots(task, sample, agent):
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
    runs = max(2, (TABLE_PILOTS if task.table else agent.runs) // len(views))
    merits: dict[DQNSettings, NDArray[np.float64]] = {}

    def job(s: DQNSettings, on_factors: bool) -> Job:
        own = {"agent": replace(agent, runs=runs, settings=s), "on_factors": on_factors}
        label = f"discount {s.gamma}, rate {s.rate:.1g}"
        return Job(pilot, {"task": task, "sample": sample} | own, not task.copyable, label)

    def best(setting: str, usual: DQNSettings, others: list[DQNSettings]) -> DQNSettings:
        if others == [usual]:
            return usual
        tried = [s for s in dict.fromkeys([usual, *others]) if s not in merits]
        jobs = [job(s, view) for s in tried for view in views]
        found = dict(finishing(jobs, f"Piloting the agents' {setting}:", workers, cluster))
        by_setting = np.reshape([found[n] for n in range(len(jobs))], (len(tried), -1))
        merits.update(zip(tried, by_setting, strict=True))
        leader = max(others, key=lambda s: merits[s].mean())
        gains = merits[leader] - merits[usual]
        return leader if gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)) else usual

    s = agent.settings
    if "gamma" not in fixed:
        discounts = far_sighted(task) if task.table else DISCOUNTS
        s = best("discount", s, [s._replace(gamma=gamma) for gamma in discounts])
    if "rate" not in fixed:
        s = best("learning rate", s, [s._replace(rate=s.rate * factor) for factor in RATE_FACTORS])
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
    if not task.suits_dqn:
        return own, None
    return own, untuned_agent(task, plan.held_out, plan.effort, wanted).settings
