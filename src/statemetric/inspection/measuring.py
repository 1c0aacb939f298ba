"""Carry out a plan, with one layer's latents in memory at a time."""

from typing import NamedTuple

from statemetric import progress
from statemetric.inspection.plan import Plan
from statemetric.inspection.subjects import Latents
from statemetric.scores.agreement import Agreement
from statemetric.scores.inputs import NotFiniteError, changing, moderated
from statemetric.scores.measurement import Measurement
from statemetric.scores.references import pair_distances
from statemetric.scores.sample import Sample
from statemetric.scores.scoring import measured
from statemetric.scores.similarity import signature, similarities


class Measured(NamedTuple):
    measurements: list[Measurement]
    similarity: list[list[float | None]]
    diverged: list[str]  # the subjects whose latents are not finite


def _measure(plan: Plan, subject: str, layer: str | None, latents: Latents) -> Measurement:
    scores, notes = measured(Sample(latents, latents, plan.truth, seed=plan.seed))
    collapsed, references = not changing(latents).any(), {}
    for name, reference in plan.references.items():
        distances = pair_distances(latents, reference.pairs, 2)
        references[name] = Agreement.of(distances, reference, [], collapsed)
        if reason := references[name].reason:
            notes.append(f"{name}: no score, as {reason}.")
    run, step = plan.checkpoints.get(subject, (None, None))
    health, probes = scores.pop("health"), scores.pop("probes")
    return Measurement(
        subject, layer, run, step, collapsed, health, probes, scores, references, notes
    )


def measure(plan: Plan) -> Measured:
    found, signatures, diverged = [], [], []
    with progress.task("Inspecting", len(plan.subjects)) as done:
        for count, subject in enumerate(plan.subjects):
            done(count, subject.name)
            try:
                for layer, raw in subject.read(plan.layers, plan.truth):
                    latents = moderated(raw)[0]
                    found.append(_measure(plan, subject.name, layer, latents))
                    signatures.append(signature(latents[plan.compared]))
            except NotFiniteError:
                diverged.append(subject.name)
    if not found:
        raise NotFiniteError(
            f"The latents of {diverged[0]} hold NaN or infinity. Give an earlier checkpoint."
        )
    return Measured(found, similarities(signatures), diverged)
