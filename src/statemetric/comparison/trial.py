"""A trial is one method with one seed: its representation, scores and learning curves."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Agent, Problem
from statemetric.buffers.buffer import Buffer
from statemetric.comparison.methods import ComparedMethod, Skipped
from statemetric.comparison.offline import evidence_of
from statemetric.comparison.plan import Plan
from statemetric.comparison.store import Store, read_record, write_record
from statemetric.encoders.encoder import Encoder, from_description
from statemetric.encoders.networks import MakeNetwork, seeded
from statemetric.errors import Notice, notice
from statemetric.report.latents import principal_components
from statemetric.runs.jobs import Job, finishing
from statemetric.scores.evidence import Evidence
from statemetric.scores.remarks import NO_EPISODES
from statemetric.scores.scoring import Scored, scored

MOST_LATENTS_FOR_DCI, LATENTS_KEPT, COMPONENTS_KEPT = 64, 256, 24
ARRAYS, GROUPS = ("latents", "curves", "unseen"), ("weights", "samples")
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Trial:
    """Plain data and arrays, so that it can be stored."""

    experience: str
    trained_on: str | None
    distance: str
    scores: dict[str, Any]
    description: dict[str, Any] | None  # of its encoder, where that is of our kind
    weights: Arrays
    samples: Arrays  # per reference, (2, pairs): its distances and the latent ones
    latents: NDArray[Any]  # of the scored rows; their principal components if they are very wide
    curves: NDArray[np.float64]  # (runs, eval_steps), or empty
    unseen: NDArray[np.float64]  # per split, or empty
    notices: list[str] = field(default_factory=list)
    own_scores: bool = False  # the curves hold the user's numbers, which need not be returns
    evidence: Evidence | str | None = None  # where no agent runs

    def encoder(self, network: MakeNetwork | None = None) -> Encoder | None:
        if self.description is None:
            return None
        return from_description(self.description, "A trial", network, self.weights).eval()

    def light(self) -> "Trial":
        """Without what only pictures and the saved encoders need."""
        return replace(self, description=None, weights={}, samples={}, latents=np.empty(0))

    def save(self, path: Path) -> None:
        facts = dict(vars(self))
        arrays = {f"{g}/{name}": a for g in GROUPS for name, a in facts.pop(g).items()}
        arrays |= {name: facts.pop(name) for name in ARRAYS}
        write_record(path, "trial", facts, arrays)


def read_trial(path: Path) -> Trial:
    facts, arrays = read_record(path)
    if values := facts.pop("values", None):  # format 1 holds what each `evaluate` gave here
        arrays["curves"], facts["own_scores"] = np.array([[*values.values()]]).T, True
    for group in GROUPS:
        own = (key for key in arrays if key.startswith(f"{group}/"))
        facts[group] = {key.partition("/")[2]: arrays[key] for key in own}
    return Trial(**facts, **{name: arrays[name] for name in ARRAYS})


Trials = Mapping[str, Sequence[Trial]]  # by method, then by seed


def _scores(plan: Plan, made: Representation, latents: NDArray[Any], seed: int) -> Scored:
    def measured(z: NDArray[Any]) -> NDArray[Any]:
        """Between unit vectors, Euclidean distance grows with the angle."""
        lengths = np.linalg.norm(z, axis=1, keepdims=True) if made.distance == "angle" else 1
        return z / np.where(lengths, lengths, 1).astype(z.dtype)

    rows, held_out = plan.scored_rows, plan.held_out
    exact = plan.metric if plan.table is not None or rows.states is not None else None
    how: dict[str, Any] = {"seed": seed, "norm": "l1" if made.distance == "l1" else "l2"}
    dci = plan.dci and latents.shape[1] <= MOST_LATENTS_FOR_DCI
    against: dict[str, Any] = {
        "metric": exact or plan.bounds or plan.estimate,
        "buffer": rows,
        "gamma": plan.gamma,
    }
    main = scored(measured(latents), dci=dci, unscaled=latents, **against, **how)
    main.scores["notes"] = [note for note in main.scores["notes"] if note not in main.lacking]
    if plan.dci and not dci and rows.factors is not None:
        main.scores["notes"].append(
            f"DCI was skipped: there are over {MOST_LATENTS_FOR_DCI} latents."
        )
    in_time = held_out.episode_starts is not None
    in_time &= made.factors_of is None or held_out.factors is not None
    if plan.table is not None and in_time:
        order = Buffer(np.zeros(len(held_out), int), held_out.episode_starts)
        timed = scored(measured(made.latents(held_out)), buffer=order, **how)
        main.scores["temporal"] = timed.scores["temporal"]
        main.samples["temporal"] = timed.samples["temporal"]
        main.scores["notes"] = [note for note in main.scores["notes"] if note != NO_EPISODES]
    return main


def _trial(
    plan: Plan, agent: Agent, name: str, method: ComparedMethod, seed: int, device: str
) -> Trial:
    made = method.make(plan, seed, device)
    if plan.replay:
        seen = "" if made.experience == "none" else f"{made.experience}, "
        made = replace(made, experience=f"{seen}replayed", replay=plan.training)
    latents = made.latents(plan.scored_rows)
    if not np.isfinite(latents).all():
        raise Skipped("Its training diverged, so its latents are not finite.")
    result, problem = (
        _scores(plan, made, latents, seed),
        Problem(plan.task, made, latents, seed, name),
    )
    curves, found = agent.learn(problem), None
    if plan.task is None and isinstance(
        found := evidence_of(made, plan.training, plan.held_out, seed), dict
    ):
        result.scores["probes"]["policy"] = found["policy"]  # it was fitted on more episodes
    return Trial(
        made.experience,
        made.trained_on,
        made.distance,
        result.scores,
        made.encoder.description() if made.encoder else None,
        made.encoder.weights() if made.encoder else {},
        {name: np.array(pair) for name, pair in result.samples.items()},
        principal_components(latents, COMPONENTS_KEPT)
        if latents.shape[1] > LATENTS_KEPT
        else latents,
        curves.returns,
        agent.unseen(problem, plan.effort),
        own_scores=curves.own_scores,
        evidence=found,
    )


def run_trial(
    plan: Plan, agent: Agent, name: str, method: ComparedMethod, seed: int, device: str
) -> Trial | str:
    """The trial with its notices, since a worker has nobody to tell; or why it was skipped."""
    with warnings.catch_warnings(record=True) as heard, seeded(seed):
        warnings.simplefilter("always", Notice)
        try:
            trial = _trial(plan, agent, name, method, seed, device)
        except Skipped as reason:
            return str(reason)
    return replace(trial, notices=list(dict.fromkeys(str(warning.message) for warning in heard)))


def _with_curves(trial: Trial, job: Job, agent: Agent) -> Trial:
    plan, name, seed = (job.arguments[key] for key in ("plan", "name", "seed"))
    encoder = trial.encoder(job.arguments["method"].network)
    assert encoder is not None
    with progress.task("Evaluating", 1) as report:
        report(0, job.label)
        curves = agent.learn(
            Problem(plan.task, Representation(encoder.encode), trial.latents, seed, name)
        )
    return replace(trial, curves=curves.returns, own_scores=curves.own_scores)


def run_trials(
    plan: Plan,
    agent: Agent,
    methods: Mapping[str, ComparedMethod],
    seeds: Sequence[int],
    device: str,
    store: Store,
    ended: Callable[[str, int, Trial], None],
    **where: Any,
) -> tuple[Trials, dict[str, str]]:
    """Each method's trials, and the reason for each method that one seed could not train."""

    def job(name: str, seed: int) -> Job:
        """A local agent runs after its job, so that a worker can still train the encoder."""
        local = methods[name].local or not plan.portable
        own = {"agent": Agent() if agent.local and not local else agent, "method": methods[name]}
        own |= {"plan": plan, "name": name, "seed": seed, "device": device}
        return Job(run_trial, own, local, f"{name} (seed {seed})")

    shared = agent, plan.dqn, plan.replay, device
    keys = {name: store.folder and (shared, name, m.identity(plan)) for name, m in methods.items()}
    done: dict[tuple[str, int], Trial] = {}
    skipped: dict[str, str] = {}
    for name, seed in product(methods, seeds):
        if stored := store.read("trial", (keys[name], seed), read_trial):
            ended(name, seed, stored)
            done[name, seed] = stored if seed == seeds[0] else stored.light()
    pending = [pair for pair in product(methods, seeds) if pair not in done]
    paths = [store.path("trial", (keys[name], seed)) for name, seed in pending]
    if done:
        notice(
            f"{len(done)} of {len(done) + len(pending)} trials were already in the output folder."
        )
    unchecked = (
        p for p, (name, _) in zip(paths, pending, strict=True) if not store.trusts(keys[name])
    )
    if count := sum(path.exists() for path in unchecked if path):
        notice(
            f"Stored trials ({count}) run again, since their code or files cannot be checked for "
            "changes. If nothing changed, --resume (resume=True) reuses them."
        )
    jobs = list(starmap(job, pending))
    for number, trial in finishing(jobs, "Comparing:", **where):
        name, seed = pending[number]
        if isinstance(trial, str):
            skipped[name] = min(skipped.get(name, trial), trial)
            continue
        if jobs[number].arguments["agent"] is not agent:
            trial = _with_curves(trial, jobs[number], agent)
        if path := paths[number]:
            trial.save(path)
        ended(name, seed, trial)
        done[name, seed] = trial if seed == seeds[0] else trial.light()
    trials = {name: [done[name, s] for s in seeds] for name in methods if name not in skipped}
    for name, own in trials.items():
        for message in dict.fromkeys(m for trial in own for m in trial.notices):
            notice(f"{name}: {message}")
    return trials, {name: skipped[name] for name in methods if name in skipped}
