"""Measure every subject on the same samples, with one layer's latents in memory at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from statemetric import progress
from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, listed
from statemetric.inspection.measurement import Measurement
from statemetric.inspection.names import checkpoints, followed
from statemetric.inspection.subjects import Subject
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.report.explorer import Explorer
from statemetric.scores.agreement import MEASURES, agreement
from statemetric.scores.bounded import BoundedMetric
from statemetric.scores.episodes import Episodes
from statemetric.scores.evidence import evidence, has_steps
from statemetric.scores.inputs import NotFiniteError, changing, moderated, state_numbers
from statemetric.scores.markov import Gain, hidden_state
from statemetric.scores.pairing import Table, pair_rows
from statemetric.scores.references import TEMPORAL_WINDOW, Reference, pair_distances
from statemetric.scores.scoring import first_alike_of, measured
from statemetric.scores.similarity import most_compared, signature, similarities
from statemetric.scores.truth import GroundTruth, Sample, ground_truth, holds_histories

PAIRED_ROWS, PAIRS_IN_TIME = 250, 30_000


class Measured(NamedTuple):
    measurements: list[Measurement]
    similarity: list[list[float | None]]
    diverged: list[str]  # the subjects whose latents are not finite
    hidden: Gain | None  # what the past adds to the observations, if it shows hidden state


def shared_truth(
    subjects: list[Subject],
    buffer: Buffer | None,
    given: Any,
    metric: Any,
    most: int | None,
    seed: int,
) -> tuple[list[Subject], GroundTruth]:
    """The subjects with their latents in one order, and what is known of the first `most` rows."""
    mdp = given if isinstance(given, MDP) else metric.mdp if isinstance(metric, Metric) else None
    if buffer is not None and buffer.states is None and holds_histories(mdp, buffer):
        mdp = None  # no sample has a state to be paired by
    tables = [Table(s.name, s.source, s.states) for s in subjects if s.is_table]
    # Latents that name no states cannot be reordered, so the others follow them.
    tables.sort(key=lambda table: table.states is not None)
    values, states = pair_rows(tables, buffer, mdp) if tables else ([], None)
    latents = {table.name: own for table, own in zip(tables, values, strict=True)}
    n = len(values[0] if buffer is None else buffer)
    if any(len(own) != n for own in values):
        each = listed(f"{name} has {len(own):,}" for name, own in latents.items())
        raise InputError(f"The latents need {n:,} rows each, but {each}. Encode the same samples.")
    if n < 2:
        raise InputError("There is one observation. Give at least two.")
    if states is None and mdp is not None and (buffer is None or buffer.states is None):
        states = np.array(mdp.states)[state_numbers(None, n, mdp)]
    n = min(n, most or n)
    states = None if states is None else np.ravel(states)[:n]
    truth = ground_truth(
        n, given, metric, states, buffer=buffer and buffer.subset(slice(n)), seed=seed
    )
    return [replace(s, source=latents.get(s.name, s.source)) for s in subjects], truth


def _scores(sample: Sample, references: dict[str, Reference]) -> tuple[dict[str, Any], list[str]]:
    scores, notes = measured(sample)
    scores["collapsed"] = not changing(sample.latents).any()
    for name, reference in references.items():
        distances = pair_distances(sample.latents, reference.pairs, 2)
        found = agreement(distances, reference, None, scores["collapsed"])
        scores[name] = {key: found[key] for key in MEASURES}
        if "reason" in found:
            notes.append(f"{name}: no score, as {found['reason']}.")
    if isinstance(sample.truth.metric, BoundedMetric):
        notes.append(sample.truth.metric.note())
    return scores, notes


def measure(
    subjects: list[Subject],
    layers: Sequence[str] | str,
    truth: GroundTruth,
    seed: int,
    explorer: Explorer | None = None,
) -> Measured:
    names = [subject.name for subject in subjects if subject.control_of is None]
    steps, earlier, buffer = checkpoints(names), followed(names), truth.buffer
    order = np.random.default_rng(seed).permutation(len(truth.states))
    compared = np.sort(order[: most_compared(len(subjects))])

    @lru_cache(1)
    def references_on(rows: tuple[int, ...]) -> dict[str, Reference]:
        rng = np.random.default_rng(seed)
        return truth.references(np.sort(rows), 1, TEMPORAL_WINDOW, PAIRS_IN_TIME, rng)

    rivals = sum(s.name not in earlier and s.control_of is None for s in subjects)
    episodes = Episodes(truth.buffer, seed) if rivals > 1 and has_steps(truth.buffer) else None
    found, signatures, diverged = [], [], []
    with progress.task("Inspecting", len(subjects)) as done:
        for count, subject in enumerate(subjects):
            done(count, subject.name)
            run, step = steps.get(subject.name, (None, None))
            try:
                for layer, raw, read in subject.read(layers, truth):
                    latents = moderated(raw)[0]
                    distinct = order[first_alike_of(truth, latents)[order] == order]
                    references = references_on(tuple(distinct[:PAIRED_ROWS]))
                    scores, notes = _scores(Sample(latents, latents, truth, seed=seed), references)
                    tested = subject.name not in earlier and subject.control_of is None
                    hidden = hidden_state(buffer, latents, seed) if buffer and tested else None
                    own = evidence(latents, episodes) if episodes and tested else None
                    shrunk = subject.shrinks and layer is None
                    facts = scores, notes, subject.control_of, hidden, own, shrunk
                    found.append(Measurement(subject.name, layer, run, step, *facts))
                    signatures.append(signature(latents[compared]))
                    if explorer is not None:
                        explorer.add(found[-1].name, latents, encode=read)
            except NotFiniteError:
                diverged.append(subject.name)
    if not found:
        raise NotFiniteError(
            f"The latents of {diverged[0]} hold NaN or infinity. Give an earlier checkpoint."
        )
    hidden = hidden_state(buffer, seed=seed) if buffer else None
    return Measured(found, similarities(signatures), diverged, hidden)
