"""One method with one seed: make its encoder, score it, and train an agent on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from statemetric.agents.settings import LARGEST_DISTANCE, BisimulationLoss
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.observations import chunks, describe, take
from statemetric.comparison import agents
from statemetric.comparison.agents import Encode, Trained
from statemetric.comparison.study import Study
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.networks import Architecture
from statemetric.errors import InputError
from statemetric.learn.settings import Settings
from statemetric.methods import METHODS
from statemetric.methods.training import train_encoder
from statemetric.metrics.metric import Metric
from statemetric.report.latents import principal_plane
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.scoring import Scored, scored

FACTORS = "factors"
ACTING = ("dqn", "dqn-bisim")  # these learn by acting, where there is an environment to act in
MOST_LATENTS_FOR_DCI, LATENTS_KEPT = 64, 256


@dataclass(frozen=True)
class Trial:
    encoder: Encoder | None
    latents: NDArray[Any]  # of the scored rows; their principal plane if they are very wide
    scored: Scored
    agent: Trained | None
    value: float | None  # the return


def training_steps(study: Study, method: str) -> int:
    usual = METHODS[method].defaults.get("steps", Settings.steps)
    return study.train_steps or max(10, round(usual * study.effort))


def _hidden_layer(study: Study, method: str, seed: int) -> Encoder:
    """Train a DQN on the observations themselves, and keep its hidden layer."""
    table, buffer = study.table, study.training
    is_image = any(part.layout for part in describe(buffer.observations, buffer.categories))
    raw = train_encoder(buffer, "raw", standardise=table is None and not is_image)
    loss = None
    if method == "dqn-bisim":
        assert study.metric is not None
        distances = study.metric.distances
        loss = BisimulationLoss(LARGEST_DISTANCE * distances / (distances.max() or 1.0))
    if table is None:
        weights = agents.train_in_env(study, raw.encode, None, seed, loss).weights
    else:
        weights = agents.train_on_table(study, raw.encode(table.observations), seed, loss).weights
    assert weights is not None
    info = {"method": method, "seed": seed, "settings": agents.agent_settings(study)._asdict()}
    layer = Architecture("layer", len(weights.first_bias), variational=False)
    encoder = Encoder(raw.inputs.parts, layer, torch.Generator(), info)
    encoder.inputs.load_state_dict(raw.inputs.state_dict())
    encoder.network[1].load_state_dict(
        {"weight": torch.tensor(weights.first.T), "bias": torch.tensor(weights.first_bias)}
    )
    return encoder


def _encoded(encode: Encode | None, buffer: Buffer) -> NDArray[Any]:
    if encode is None:
        return np.asarray(buffer.factors, dtype=np.float64)
    return np.concatenate(
        [encode(take(buffer.observations, c)) for c in chunks(buffer.observations)]
    )


def _scores(study: Study, encode: Encode | None, latents: NDArray[Any], seed: int) -> Scored:
    rows, held_out = study.scored_rows, study.held_out
    metric: Metric | LearnedMetric | None
    metric = study.metric if study.table is not None or rows.states is not None else None
    metric = metric or study.estimate
    dci = latents.shape[1] <= MOST_LATENTS_FOR_DCI
    main = scored(latents, metric=metric, buffer=rows, gamma=study.gamma, dci=dci, seed=seed)
    notes = [note for note in main.scores["notes"] if " need" not in note]
    if not dci and rows.factors is not None:
        notes.append(f"DCI was skipped: there are over {MOST_LATENTS_FOR_DCI} latents.")
    if (
        study.table is not None
        and held_out.episode_starts is not None
        and (encode or held_out.factors is not None)
    ):
        in_time = Buffer(np.zeros(len(held_out), int), held_out.episode_starts)
        timed = scored(_encoded(encode, held_out), buffer=in_time, seed=seed)
        main.scores["temporal"], main.samples["temporal"] = (
            timed.scores["temporal"],
            timed.samples["temporal"],
        )
    main.scores["notes"] = notes
    return main


def run_trial(
    study: Study,
    method: str,
    seed: int,
    device: str,
    given: Encode | None = None,
    with_agent: bool = True,
) -> Trial | str:
    """The trial, or why one of our own methods could not be trained."""
    encoder = None
    if given is None and method != FACTORS:
        try:
            if method in ACTING and study.task is not None:
                encoder = _hidden_layer(study, method, seed)
            else:
                steps = training_steps(study, method)
                encoder = train_encoder(
                    study.training, method, seed, device=device, metric=study.estimate, steps=steps
                ).cpu()
        except InputError as error:
            return str(error)
    encode = given or (encoder.encode if encoder else None)
    latents = _encoded(encode, study.scored_rows)
    if not np.isfinite(latents).all():
        return "Its training diverged, so its latents are not finite."
    scores = _scores(study, encode, latents, seed)
    agent = None
    if study.task is not None and with_agent:
        if study.table is not None:
            agent = agents.train_on_table(study, agents.normalised(latents, latents), seed)
        else:
            as_given = encode or (lambda factors: factors.reshape(1, -1))
            agent = agents.train_in_env(study, as_given, latents, seed, on_factors=encode is None)
    if latents.shape[1] > LATENTS_KEPT:
        latents = principal_plane(latents)
    return Trial(encoder, latents, scores, agent, agent.returns[-1] if agent else None)
