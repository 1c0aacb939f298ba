"""One method with one seed: make its representation, score it, and let agents learn on it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.observations import Representation
from statemetric.agents.protocol import Agent, Problem
from statemetric.buffers.buffer import Buffer
from statemetric.comparison.methods import ComparedMethod, Skipped
from statemetric.comparison.plan import Plan
from statemetric.encoders.encoder import Encoder, from_description
from statemetric.encoders.networks import MakeNetwork
from statemetric.errors import Notice
from statemetric.report.latents import principal_plane
from statemetric.scores.scoring import Scored, scored

MOST_LATENTS_FOR_DCI, LATENTS_KEPT = 64, 256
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
    latents: NDArray[Any]  # of the scored rows; their principal plane if they are very wide
    curves: NDArray[np.float64]  # (runs, eval_steps), or empty
    unseen: NDArray[np.float64]  # per split, or empty
    notices: list[str] = field(default_factory=list)
    own_scores: bool = False  # the curves hold the user's numbers, which need not be returns

    def encoder(self, network: MakeNetwork | None = None) -> Encoder | None:
        if self.description is None:
            return None
        return from_description(self.description, "A trial", network, self.weights).eval()

    def light(self) -> "Trial":
        """Without what only pictures and the saved encoders need."""
        return replace(self, description=None, weights={}, samples={}, latents=np.empty(0))


Trials = Mapping[str, Sequence[Trial]]  # by method, then by seed


def _scores(plan: Plan, made: Representation, latents: NDArray[Any], seed: int) -> Scored:
    def measured(z: NDArray[Any]) -> NDArray[Any]:
        """Between unit vectors, Euclidean distance grows with the angle."""
        lengths = np.linalg.norm(z, axis=1, keepdims=True) if made.distance == "angle" else 1
        return z / np.where(lengths, lengths, 1).astype(z.dtype)

    rows, held_out = plan.scored_rows, plan.held_out
    exact = plan.metric if plan.table is not None or rows.states is not None else None
    how: dict[str, Any] = {"seed": seed, "norm": "l1" if made.distance == "l1" else "l2"}
    dci, metric = plan.dci and latents.shape[1] <= MOST_LATENTS_FOR_DCI, exact or plan.estimate
    main = scored(
        measured(latents),
        metric=metric,
        buffer=rows,
        gamma=plan.gamma,
        dci=dci,
        unscaled=latents,
        **how,
    )
    main.scores["notes"] = [note for note in main.scores["notes"] if note not in main.lacking]
    if plan.dci and not dci and rows.factors is not None:
        main.scores["notes"].append(
            f"DCI was skipped: there are over {MOST_LATENTS_FOR_DCI} latents."
        )
    in_time = held_out.episode_starts is not None and getattr(held_out, made.input) is not None
    if plan.table is not None and in_time:
        order = Buffer(np.zeros(len(held_out), int), held_out.episode_starts)
        timed = scored(measured(made.latents(held_out)), buffer=order, **how)
        main.scores["temporal"] = timed.scores["temporal"]
        main.samples["temporal"] = timed.samples["temporal"]
    return main


def _trial(
    plan: Plan, agent: Agent, name: str, method: ComparedMethod, seed: int, device: str
) -> Trial | Skipped:
    made = method.make(plan, seed, device)
    if isinstance(made, Skipped):
        return made
    latents = made.latents(plan.scored_rows)
    if not np.isfinite(latents).all():
        return Skipped("Its training diverged, so its latents are not finite.")
    result = _scores(plan, made, latents, seed)
    factors_of = plan.held_out if made.input == "factors" else None
    problem = Problem(plan.task, made, latents, seed, name, factors_of)
    curves = agent.learn(problem)
    return Trial(
        made.experience,
        made.trained_on,
        made.distance,
        result.scores,
        made.encoder.description() if made.encoder else None,
        made.encoder.weights() if made.encoder else {},
        {name: np.array(pair) for name, pair in result.samples.items()},
        principal_plane(latents) if latents.shape[1] > LATENTS_KEPT else latents,
        curves.returns,
        agent.unseen(problem, plan.effort),
        own_scores=curves.own_scores,
    )


def run_trial(
    plan: Plan, agent: Agent, name: str, method: ComparedMethod, seed: int, device: str
) -> Trial | Skipped:
    """The trial carries its notices, since a worker has nobody to tell."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", Notice)
        trial = _trial(plan, agent, name, method, seed, device)
    notices = list(dict.fromkeys(str(warning.message) for warning in heard))
    return trial if isinstance(trial, Skipped) else replace(trial, notices=notices)
