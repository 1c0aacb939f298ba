"""What `inspect` will measure: its subjects, and the samples and references that they share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, listed
from statemetric.inspection import names
from statemetric.inspection.subjects import Subject, check_layers, open_subject
from statemetric.metrics.metric import Metric
from statemetric.scores.inputs import state_numbers
from statemetric.scores.pairing import Table, pair_rows
from statemetric.scores.references import TEMPORAL_WINDOW, Indices, Reference
from statemetric.scores.truth import GroundTruth, ground_truth

PAIRED_ROWS, PAIRS_IN_TIME, COMPARED_ROWS = 250, 30_000, 2000


@dataclass(frozen=True)
class Plan:
    subjects: list[Subject]
    checkpoints: dict[str, tuple[str, int]]  # the run and the step, by a subject's name
    layers: Sequence[str] | str
    truth: GroundTruth
    references: dict[str, Reference]
    compared: Indices  # the samples on which CKA is computed
    seed: int


def _paired(
    subjects: list[Subject], buffer: Buffer | None, metric: Any
) -> tuple[list[Subject], Any, int]:
    """The subjects with their latents in one order, each row's state, and the number of rows."""
    mdp = metric.mdp if isinstance(metric, Metric) else None
    tables = [Table(s.name, s.source, s.states) for s in subjects if s.is_table]
    if not tables and buffer is not None:
        return subjects, None, len(buffer)
    # Latents that name no states cannot be reordered, so the others follow them.
    tables.sort(key=lambda table: table.states is not None)
    values, states = pair_rows(tables, buffer, mdp)
    latents = {table.name: own for table, own in zip(tables, values, strict=True)}
    n = len(values[0] if buffer is None else buffer)
    if any(len(own) != n for own in values):
        each = listed(f"{name} has {len(own):,}" for name, own in latents.items())
        raise InputError(f"The latents need {n:,} rows each, but {each}. Encode the same samples.")
    return [replace(s, source=latents.get(s.name, s.source)) for s in subjects], states, n


def make_plan(
    given: Mapping[str, Any],
    buffer: Buffer | None,
    layers: Any,
    metric: Any,
    rows: int | None,
    seed: int,
    device: str,
) -> Plan:
    checkpoints, length = names.checkpoints(list(given)), None if buffer is None else len(buffer)
    ordered = names.in_order(list(given), checkpoints)
    subjects = [open_subject(name, given[name], length, device) for name in ordered]
    layers = check_layers(layers, subjects)
    subjects, states, n = _paired(subjects, buffer, metric)
    if n < 2:
        raise InputError("There is one observation. Give at least two.")
    if states is None and isinstance(metric, Metric) and (buffer is None or buffer.states is None):
        states = np.array(metric.states)[state_numbers(None, n, metric.mdp)]
    n, rng = min(n, rows or n), np.random.default_rng(seed)
    states = None if states is None else np.ravel(states)[:n]
    truth = ground_truth(n, None, metric, states, buffer=buffer and buffer.subset(slice(n)))
    order = rng.permutation(n)
    found = truth.references(np.sort(order[:PAIRED_ROWS]), 1, TEMPORAL_WINDOW, PAIRS_IN_TIME, rng)
    return Plan(subjects, checkpoints, layers, truth, found, np.sort(order[:COMPARED_ROWS]), seed)
