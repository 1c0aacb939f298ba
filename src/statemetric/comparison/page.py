"""The comparison's report, and the line of Python that repeats it."""

import ast
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.observations import Representation
from statemetric.buffers.observations import take
from statemetric.comparison import tables
from statemetric.comparison.methods import Fixed, MethodLike
from statemetric.comparison.plan import Plan
from statemetric.comparison.result import Comparison
from statemetric.comparison.statistics import MethodResult
from statemetric.comparison.trial import Trial, Trials
from statemetric.encoders.encoder import Encoder
from statemetric.learn.method import Method, changed
from statemetric.methods.registry import METHODS
from statemetric.report import latents as pictures
from statemetric.report.explorer import Explorer
from statemetric.report.figures import png
from statemetric.report.page import render
from statemetric.scores.truth import ground_truth

SHOWN_FRAMES, TRAVERSED_LATENTS, MOST_BYTES = 6, 4, 9_900_000


def _decoder_figures(encoder: Encoder, latents: NDArray[Any], plan: Plan) -> dict[str, bytes]:
    rows = np.linspace(0, len(latents) - 1, SHOWN_FRAMES).astype(int)
    frames = encoder.inputs(encoder.inputs.checked(take(plan.scored_rows.observations, rows)))
    frames = encoder.inputs.restore(frames).numpy()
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


def _section(
    result: Comparison, method: MethodResult, plan: Plan, trials: Sequence[Trial], picture: Any
) -> dict[str, Any]:
    first, rows, encoder = trials[0], plan.scored_rows, result.encoders.get(method.name)
    defined = {
        n: pair for n, pair in first.samples.items() if first.scores[n]["spearman"] is not None
    }
    figures = pictures.distance_figures(defined)
    if encoder is not None and (curve := encoder.info.get("curve")):
        steps = [point["step"] for point in curve]
        terms = {k: (steps, [p.get(k, np.nan) for p in curve]) for k in curve[0] if k != "step"}
        positive = all(np.nanmin(values) >= 0 < np.nanmax(values) for _, values in terms.values())
        figures["The encoder's losses"] = pictures.curves(terms, "updates", "loss", log=positive)
    if eval_steps := result.settings.get("curve_steps"):
        seeds = {f" {i}": (eval_steps, trial.curves.mean(0)) for i, trial in enumerate(trials)}
        figures["Each seed's learning curve"] = pictures.curves(seeds, "steps", "return")
    decodes = encoder is not None and encoder.decoder and encoder.inputs.is_image
    if encoder is not None and decodes and first.latents.shape[1] == encoder.n_latents:
        figures |= _decoder_figures(encoder, first.latents, plan)
    return {
        "name": method.name,
        "summary": method.summary,
        "notices": dict.fromkeys(message for trial in trials for message in trial.notices),
        "figures": figures,
        "pairs": pictures.worst_pairs(first.scores, rows, picture),
    }


def _explorer(
    result: Comparison, plan: Plan, trials: Trials, methods: Mapping[str, Any], picture: Any
) -> Explorer:
    rows, visits = plan.scored_rows, plan.held_out.states
    metric = plan.metric if plan.table else None
    truth = ground_truth(len(rows), metric=metric, buffer=rows, gamma=plan.gamma)
    in_table = plan.table and visits is not None and np.isin(visits, truth.states).all()
    explorer = Explorer(truth, plan.held_out if in_table else None, picture)
    for name in result.methods:
        first, method, encoder = trials[name][0], methods[name], result.encoders.get(name)
        made = (
            method.made if isinstance(method, Fixed) else encoder and Representation(encoder.encode)
        )
        whole = first.latents.shape[1] == first.scores["health"]["units"]
        explorer.add(name, first.latents, first.distance, made.latents if made else None, whole)
    return explorer


def comparison_page(
    result: Comparison, plan: Plan, trials: Trials, methods: Mapping[str, Any], command: str | None
) -> str:
    results, picture = result._results, None
    if plan.task and plan.table and (env := plan.task.make()).has_wrapper_attr("picture"):
        picture = env.get_wrapper_attr("picture")
    standings, scores = tables.standings(results), tables.scores(results)
    sections = [_section(result, m, plan, trials[m.name], picture) for m in results]
    rendered = partial(
        render,
        "comparison",
        result=result,
        standings=tables.as_rows(standings),
        scores=tables.as_rows(scores),
        kept=tables.as_rows(tables.readings(results)),
        legends=[tables.legend(columns, results) for columns in (standings, scores)],
        figures={name: png(result.figure(name)) for name in result._figures},
        explorer=_explorer(result, plan, trials, methods, picture),
        coloured=plan.scored_rows.factors is not None,
        sections=sections,
        command=command,
    )
    excess = len((page := rendered()).encode()) - MOST_BYTES
    if excess <= 0:
        return page
    for section in reversed(sections):
        if excess > 0:
            excess -= sum(map(len, section["figures"].values())) * 4 // 3  # in base64
            section |= {"figures": None}
    return rendered()


def _literal(value: Any) -> str:
    ast.literal_eval(text := repr(value))
    return text


def _method(method: MethodLike) -> str:
    if not isinstance(method, Method) or type(method) not in METHODS.values():
        return _literal(method)
    settings = (f", {key}={_literal(value)}" for key, value in sorted(changed(method).items()))
    return f"sm.method({method.name!r}{''.join(settings)})"


def python_call(
    env: Any, methods: Mapping[str, MethodLike], arguments: Mapping[str, Any]
) -> str | None:
    """None if it was given any object of the user's own."""
    try:
        named = ", ".join(f"{name!r}: {_method(method)}" for name, method in methods.items())
        given = (f"{key}={_literal(v)}" for key, v in arguments.items() if v is not None)
        return f"sm.compare({', '.join([_literal(env), f'methods={{{named}}}', *given])})"
    except (ValueError, SyntaxError):
        return None
