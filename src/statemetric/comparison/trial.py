"""One candidate with one seed: make its representation, score it, and let agents learn on it."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer
from statemetric.comparison.candidates import Candidate, Representation, Skipped
from statemetric.comparison.judge import Judge, curves_in_env, curves_on_table
from statemetric.comparison.study import Study
from statemetric.comparison.unseen import unseen_returns
from statemetric.encoders.encoder import Encoder, from_description
from statemetric.encoders.quick import quick_encode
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
    curves: NDArray[np.float64]  # (agents, times), or empty
    unseen: NDArray[np.float64]  # per split, or empty
    notices: list[str] = field(default_factory=list)
    values: dict[str, float] = field(default_factory=dict)  # by the digest of an `evaluate`

    def encoder(self, candidate: Candidate) -> Encoder | None:
        if self.description is None:
            return None
        return from_description(self.description, "A trial", candidate.network, self.weights).eval()

    def light(self) -> "Trial":
        """Without what only pictures and the saved encoders need."""
        return replace(self, description=None, weights={}, samples={}, latents=np.empty(0))


def _scores(study: Study, made: Representation, latents: NDArray[Any], seed: int) -> Scored:
    def measured(z: NDArray[Any]) -> NDArray[Any]:
        """Between unit vectors, Euclidean distance grows with the angle."""
        lengths = np.linalg.norm(z, axis=1, keepdims=True) if made.distance == "angle" else 1
        return z / np.where(lengths, lengths, 1).astype(z.dtype)

    rows, held_out = study.scored_rows, study.held_out
    exact = study.metric if study.table is not None or rows.states is not None else None
    how: dict[str, Any] = {"seed": seed, "norm": "l1" if made.distance == "l1" else "l2"}
    dci, metric = study.dci and latents.shape[1] <= MOST_LATENTS_FOR_DCI, exact or study.estimate
    main = scored(
        measured(latents),
        metric=metric,
        buffer=rows,
        gamma=study.gamma,
        dci=dci,
        unscaled=latents,
        **how,
    )
    main.scores["notes"] = [note for note in main.scores["notes"] if note not in main.lacking]
    if study.dci and not dci and rows.factors is not None:
        main.scores["notes"].append(
            f"DCI was skipped: there are over {MOST_LATENTS_FOR_DCI} latents."
        )
    in_time = held_out.episode_starts is not None and getattr(held_out, made.sees) is not None
    if study.table is not None and in_time:
        order = Buffer(np.zeros(len(held_out), int), held_out.episode_starts)
        timed = scored(measured(made.latents(held_out)), buffer=order, **how)
        main.scores["temporal"] = timed.scores["temporal"]
        main.samples["temporal"] = timed.samples["temporal"]
    return main


def _judged(
    study: Study, judge: Judge, made: Representation, latents: NDArray[Any], seed: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    task = study.task
    assert task is not None
    if task.model is not None:
        budget = judge.settings.gamma, task.episode_steps, seed, study.effort
        unseen = unseen_returns(task.model, latents, *budget)
        return curves_on_table(task, judge, latents, seed, made.replayed), unseen
    encode = made.encode
    if made.encoder and made.encoder.device.type == "cpu":
        encode = quick_encode(made.encoder)
    factors_of = study.held_out if made.sees == "factors" else None
    return curves_in_env(task, judge, encode, latents, seed, factors_of, made.replayed), np.empty(0)


def _trial(
    study: Study,
    judge: Judge | None,
    candidate: Candidate,
    seed: int,
    device: str,
    with_agents: bool,
) -> Trial | Skipped:
    made = candidate.make(study, judge, seed, device)
    if isinstance(made, Skipped):
        return made
    latents = made.latents(study.scored_rows)
    if not np.isfinite(latents).all():
        return Skipped("Its training diverged, so its latents are not finite.")
    result, curves, unseen = _scores(study, made, latents, seed), np.empty((0, 0)), np.empty(0)
    if judge is not None and with_agents:
        curves, unseen = _judged(study, judge, made, latents, seed)
    return Trial(
        made.experience,
        made.trained_on,
        made.distance,
        result.scores,
        made.encoder.description() if made.encoder else None,
        made.encoder.weights() if made.encoder else {},
        {name: np.array(pair) for name, pair in result.samples.items()},
        principal_plane(latents) if latents.shape[1] > LATENTS_KEPT else latents,
        curves,
        unseen,
    )


def run_trial(
    study: Study,
    judge: Judge | None,
    candidate: Candidate,
    seed: int,
    device: str,
    with_agents: bool = True,
) -> Trial | Skipped:
    """The trial carries its notices, since a worker has nobody to tell."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", Notice)
        trial = _trial(study, judge, candidate, seed, device, with_agents)
    notices = list(dict.fromkeys(str(warning.message) for warning in heard))
    return trial if isinstance(trial, Skipped) else replace(trial, notices=notices)
