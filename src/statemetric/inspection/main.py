"""Read every layer of every subject on the same rows, and say what the scores show."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from statemetric import progress, sources
from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, check_count, listed
from statemetric.files.atomic import PathLike, check_output, write_text
from statemetric.inspection import names
from statemetric.inspection.bench import Bench
from statemetric.inspection.findings import findings
from statemetric.inspection.result import Inspection
from statemetric.inspection.rows import Row
from statemetric.inspection.subjects import Subject, check_layers, open_subject
from statemetric.metrics.metric import Metric
from statemetric.scores.inputs import NotFiniteError
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.similarity import signature, similarities


def _without_observations(subjects: Sequence[Subject]) -> Buffer:
    lengths = {subject.name: len(subject.source) for subject in subjects}
    if len(counts := set(lengths.values())) > 1:
        each = listed(f"{name} has {count:,}" for name, count in lengths.items())
        raise InputError(f"The latents differ in their rows: {each}. Encode the same observations.")
    return Buffer(np.zeros(counts.pop()))


def _notes(said: dict[str, list[str]], rows: int) -> list[str]:
    """Each once, with the rows that it is about unless those are all."""
    return [n if len(about) == rows else f"{listed(about, 3)}: {n}" for n, about in said.items()]


def _until_diverged(layers: Iterator[Any], diverged: list[str]) -> Iterator[Any]:
    try:
        yield from layers
    except NotFiniteError as error:
        diverged.append(str(error))


def inspect(
    subjects: Any,
    buffer: Any = None,
    layers: Sequence[str] | str | None = None,
    *,
    metric: Metric | LearnedMetric | None = None,
    rows: int | None = None,
    report: PathLike | None = None,
    seed: int = 0,
    device: str = "cpu",
    _command: str | None = None,
) -> Inspection:
    """Health, probes and similarity of several representations, on the same observations.

    `subjects` is a dict, a list or one of: an encoder, its path, `hf:NAME`, a torch module, a
    Stable-Baselines3 agent or policy, a function on batches, or latents or their file. Names that
    are numbers, or differ only in a count of steps, are checkpoints of one run. `buffer` is what
    `load_buffer` takes, or an array; `rows` keeps only its first rows. `layers` lists names, or is
    "all" for every activation. `report` is a path for the page.

    The result prints as a table, and has `findings`, `advice`, `scores[subject][layer]`, `table()`,
    `similarity` between the table's rows, `notes` and `to_dict()`.
    """
    check_count("seed", seed, 0)
    if rows is not None:
        check_count("rows", rows, 2)
    given = names.named(subjects)
    if report is not None:
        check_output(report, inputs=[*given.values(), buffer])
    whole = None
    if buffer is not None:
        whole = Buffer(buffer) if hasattr(buffer, "shape") else sources.load_buffer(buffer)
    steps, length = names.checkpoints(list(given)), None if whole is None else len(whole)
    opened = [open_subject(n, given[n], length, device) for n in names.in_order(list(given), steps)]
    layers = check_layers(layers, opened)
    shared = whole or _without_observations(opened)
    if len(shared) < 2:
        raise InputError("There is one observation. Give at least two.")
    bench = Bench.of(shared.subset(slice(rows)), metric, seed, observed=whole is not None)

    found, signatures, said = [], [], dict[str, list[str]]()
    diverged: list[str] = []
    with progress.task("Inspecting", len(opened)) as done:
        for count, subject in enumerate(opened):
            done(count, subject.name)
            run, step = steps.get(subject.name, (None, None))
            for layer, latents in _until_diverged(subject.read(layers, bench.buffer), diverged):
                scores, notes = bench.scores(latents)
                found.append(Row(subject.name, layer, run, step, scores))
                signatures.append(signature(latents[bench.compared]))
                for note in notes:
                    said.setdefault(note, []).append(found[-1].name)
    if not found:
        raise InputError(f"{diverged[0]} Give an earlier checkpoint.")
    similarity = similarities(signatures)
    told = findings(found, similarity, diverged)
    result = Inspection(told, similarity, _notes(said, len(found)), found)
    if report is not None:
        from statemetric.inspection.page import page_of

        write_text(report, page_of(result, found, len(bench.buffer), _command))
    return result
