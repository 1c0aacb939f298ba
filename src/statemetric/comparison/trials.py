"""Every method with every seed: from the store if it is there, and into it once it is done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from statemetric import progress
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Agent, NoAgent, Problem
from statemetric.comparison.methods import ComparedMethod, Skipped
from statemetric.comparison.plan import Plan
from statemetric.comparison.store import Store
from statemetric.comparison.trial import Trial, Trials, run_trial
from statemetric.errors import notice
from statemetric.runs.jobs import Job, finishing


@dataclass(frozen=True)
class Sweep:
    plan: Plan
    agent: Agent
    methods: Mapping[str, ComparedMethod]
    seeds: Sequence[int]
    device: str

    def job(self, name: str, seed: int) -> Job:
        """A local agent runs after its job, so that a worker can still train the encoder."""
        local = self.methods[name].local or not self.plan.portable
        agent = NoAgent() if self.agent.local and not local else self.agent
        own = {"agent": agent, "name": name, "method": self.methods[name], "seed": seed}
        arguments = {"plan": self.plan, "device": self.device} | own
        return Job(run_trial, arguments, local, f"{name} (seed {seed})")

    def with_curves(self, name: str, seed: int, trial: Trial) -> Trial:
        encoder = trial.encoder(self.methods[name].network)
        assert encoder is not None
        problem = Problem(self.plan.task, Representation(encoder.encode), trial.latents, seed, name)
        with progress.task("Evaluating", 1) as report:
            report(0, f"{name} (seed {seed})")
            curves = self.agent.learn(problem)
        return replace(trial, curves=curves.returns, own_scores=curves.own_scores)


def run_trials(
    sweep: Sweep, store: Store, workers: int | None, cluster: str | None
) -> tuple[Trials, dict[str, str]]:
    """Each method's trials, and the reason for each method that one seed could not train."""
    plan, methods, seeds = sweep.plan, sweep.methods, sweep.seeds
    shared = sweep.agent, plan.dqn, sweep.device
    keys = {name: store.folder and (shared, name, m.identity(plan)) for name, m in methods.items()}
    done: dict[tuple[str, int], Trial] = {}
    skipped: dict[str, str] = {}
    for name, seed in product(methods, seeds):
        if stored := store.trial((keys[name], seed)):
            done[name, seed] = stored if seed == seeds[0] else stored.light()
    pending = [pair for pair in product(methods, seeds) if pair not in done]
    if done:
        notice(
            f"{len(done)} of {len(done) + len(pending)} trials were already in the output folder."
        )
    if store.not_reused:
        notice(
            f"{store.not_reused} stored trials involve code or files that cannot be checked for "
            "changes, so they run again. If nothing changed, --resume (resume=True) reuses them."
        )
    jobs = [sweep.job(*pair) for pair in pending]
    for number, trial in finishing(jobs, "Comparing:", workers, cluster):
        name, seed = pending[number]
        if isinstance(trial, Skipped):
            skipped[name] = min(skipped.get(name, trial.reason), trial.reason)
            continue
        if jobs[number].arguments["agent"] is not sweep.agent:
            trial = sweep.with_curves(name, seed, trial)
        store.keep((keys[name], seed), trial)
        done[name, seed] = trial if seed == seeds[0] else trial.light()
    trials = {name: [done[name, s] for s in seeds] for name in methods if name not in skipped}
    for name, own in trials.items():
        for message in dict.fromkeys(m for trial in own for m in trial.notices):
            notice(f"{name}: {message}")
    return trials, {name: skipped[name] for name in methods if name in skipped}
