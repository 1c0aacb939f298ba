"""The comparison's report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.observations import take
from statemetric.comparison.result import LEGEND, Comparison, references, table
from statemetric.comparison.study import Study
from statemetric.comparison.trial import FACTORS, Trial
from statemetric.encoders.encoder import Encoder
from statemetric.methods import METHODS
from statemetric.report import latents as pictures
from statemetric.report.page import render

SHOWN_FRAMES, TRAVERSED_LATENTS = 6, 4


def _decoder_figures(encoder: Encoder, latents: NDArray[Any], study: Study) -> dict[str, bytes]:
    rows = np.linspace(0, len(latents) - 1, SHOWN_FRAMES).astype(int)
    frames = encoder.inputs(encoder.inputs.checked(take(study.scored_rows.observations, rows)))
    frames = (frames * encoder.inputs.deviation + encoder.inputs.mean).numpy()
    busiest = np.argsort(-latents.std(0))[:TRAVERSED_LATENTS]
    centre = latents[np.square(latents - latents.mean(0)).sum(1).argmin()]
    walks = np.tile(centre, (len(busiest), SHOWN_FRAMES, 1))
    for walk, unit in zip(walks, busiest, strict=True):
        walk[:, unit] = np.linspace(latents[:, unit].min(), latents[:, unit].max(), SHOWN_FRAMES)
    scale = max(frames.max(), 1)
    return {
        "Observations above their reconstructions": pictures.contact_sheet(
            np.stack([frames, encoder.decode(latents[rows])]) / scale
        ),
        "Traversals: each row moves one of the most active latents": pictures.contact_sheet(
            np.stack([encoder.decode(walk) for walk in walks]) / scale
        ),
    }


def _section(name: str, trials: Sequence[Trial], study: Study, picture: Any) -> dict[str, Any]:
    first, rows = trials[0], study.scored_rows
    figures = pictures.score_figures(first.latents, first.scored, rows.factors)
    if first.encoder is not None and (curve := first.encoder.info.get("curve")):
        steps = [point["step"] for point in curve]
        terms = {
            key: (steps, [max(p[key], 1e-9) for p in curve]) for key in curve[0] if key != "step"
        }
        figures["The encoder's losses"] = pictures.curves(terms, "updates", "loss", log=True)
    if agents := {
        f" {i}": (t.agent.steps, t.agent.returns) for i, t in enumerate(trials) if t.agent
    }:
        figures["Each agent's learning curve"] = pictures.curves(agents, "steps", "return")
    if first.encoder is not None and first.encoder.decoder and first.encoder.inputs.is_image:
        figures |= _decoder_figures(first.encoder, first.latents, study)
    summary = "the true factors, as a yardstick" if name == FACTORS else "your encoder"
    summary = METHODS[name].summary if first.encoder is not None else summary
    return {
        "name": name,
        "summary": summary[0].upper() + summary[1:],
        "figures": figures,
        "pairs": pictures.worst_pairs(first.scored.scores, rows, picture),
    }


def comparison_page(
    result: Comparison, trials: Mapping[str, Sequence[Trial]], study: Study, command: str
) -> str:
    lines = {
        name: (agents[0].steps, np.mean([agent.returns for agent in agents], axis=0))
        for name in result.methods
        if (agents := [trial.agent for trial in trials[name] if trial.agent])
    }
    picture = None
    if (
        study.task
        and study.table is not None
        and (env := study.task.make()).has_wrapper_attr("picture")
    ):
        picture = env.get_wrapper_attr("picture")
    return render(
        "comparison",
        result=result,
        table=table(result),
        legend=LEGEND,
        references=references(result),
        overview=pictures.curves(lines, "steps", "mean return", width=6.0) if lines else None,
        sections=[_section(name, trials[name], study, picture) for name in result.methods],
        command=command,
    )
