"""`inspect`: open the subjects, measure them, and report the findings."""

import os
from collections.abc import Sequence
from typing import Any

from statemetric import sources
from statemetric.buffers.buffer import Buffer
from statemetric.errors import InputError, check_count
from statemetric.files.atomic import PathLike, check_output, write_html
from statemetric.inspection.findings import findings
from statemetric.inspection.measuring import measure, shared_truth
from statemetric.inspection.names import in_order, named
from statemetric.inspection.result import Inspection
from statemetric.inspection.subjects import check_layers, open_subject, with_controls
from statemetric.mdp.model import MDP
from statemetric.metrics.metric import Metric
from statemetric.report.explorer import Explorer
from statemetric.scores.learned import LearnedMetric

KIND = "inspection report"


def inspect(
    subjects: Any,
    buffer: Any = None,
    layers: Sequence[str] | str | None = None,
    *,
    mdp: MDP | None = None,
    metric: Metric | LearnedMetric | None = None,
    rows: int | None = None,
    report: PathLike | None = None,
    force: bool = False,
    seed: int = 0,
    device: str = "cpu",
    _command: str | None = None,
) -> Inspection:
    """Measure the rank, probes and similarity of several representations on the same observations.

    Args:
        subjects: A dict, a list or one of: an encoder, its path, `hf:NAME`, a torch module, a
            Stable-Baselines3 agent or policy, a function on batches, or latents or their file.
            Names that are numbers, or differ only in a count of steps, are checkpoints of one run.
            A recurrent one follows the buffer's episodes, beside an untrained copy of itself.
        buffer: The observations: what `load_buffer` takes, or an array. Optional if every subject
            is a table of latents.
        layers: Names of submodules, or "all" for every activation. By default, each output.
        mdp: A tabular MDP, whose metric is solved. A POMDP adds the reference and probe `belief`.
        metric: An exact metric, which stands in for its MDP, or a learned one. Either adds the
            reference `bisimulation`.
        rows: Use only this many samples, from the start.
        report: A path for an HTML page.
        force: Replace a file at `report` that is not an earlier page of `inspect`.
        seed: Seeds the choice of pairs and of held-out samples.
        device: Where the encoders that are loaded from a path or the Hub run.

    Returns:
        A result that prints as a table, and has `findings`, `advice`, `scores[subject][layer]`,
        `table()`, `similarity` between the table's rows, `notes` and `to_dict()`.
    """
    check_count("seed", seed, 0)
    if rows is not None:
        check_count("rows", rows, 2)
    given = named(subjects)
    if report is not None:
        check_output(report, KIND, force=force, inputs=[*given.values(), buffer])
    elif force:
        raise InputError("force only lets a report replace a file. Give one, or leave force out.")
    if device != "cpu" and not any(isinstance(s, str | os.PathLike) for s in given.values()):
        raise InputError("device is for encoders given by path. Move a module with .to(device).")
    if buffer is not None:
        buffer = Buffer(buffer) if hasattr(buffer, "shape") else sources.load_buffer(buffer)
    opened = [open_subject(name, given[name], buffer, device) for name in in_order(list(given))]
    layers = check_layers(layers, opened)
    opened, truth = shared_truth(opened, buffer, mdp, metric, rows, seed)
    explorer = None if report is None else Explorer(truth)
    found = measure(with_controls(opened, seed), layers, truth, seed, explorer)
    result = Inspection(findings(found), found.similarity, found.measurements)
    if report is not None and explorer is not None:
        from statemetric.inspection.page import inspection_page

        write_html(report, inspection_page(result, explorer, _command), KIND)
    return result
