"""What `compare` gives back, made from the finished trials."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import statemetric
from statemetric.agents.evaluation import Baselines
from statemetric.agents.protocol import Agent
from statemetric.comparison import tables
from statemetric.comparison.advice import advised
from statemetric.comparison.figures import latent_spaces, learning
from statemetric.comparison.methods import ComparedMethod, RawReplay
from statemetric.comparison.plan import Plan
from statemetric.comparison.ranges import ReturnRange, return_range
from statemetric.comparison.statistics import MethodResult, ranked
from statemetric.comparison.trial import Trials
from statemetric.comparison.verdict import Verdict
from statemetric.encoders.encoder import Encoder
from statemetric.errors import InputError, check_choice
from statemetric.identity import code_version
from statemetric.report.exports import as_csv, as_latex
from statemetric.report.figures import png
from statemetric.report.page import render
from statemetric.report.words import text_table
from statemetric.scores.intervals import INTERVAL

FORMAT_VERSION, KIND = 2, "comparison"


@dataclass(frozen=True)
class Comparison:
    """What `compare` found. `print` it for the table, or let a notebook show it.

    Attributes:
        verdict: Which method to use, in a few sentences.
        methods: By name, best first: `learning` (the area under the learning curve), `return`,
            `unseen`, their 99% t intervals (`learning_interval`, ...), `rank`, `ahead_of`, and the
            scores as means over seeds. Each seed's own values are `learning_by_seed`, `returns`,
            `unseen_by_seed` and `curves`. Ranked without an environment, they have `policy` or
            `value`, with a 95% t `..._interval` over episodes and seeds, and `..._by_seed`.
        skipped: Why each method that could not run was left out.
        yardsticks: The returns of a `random_policy`, with its 95% t interval over episodes, and in
            a tabular MDP of an `optimal_policy`.
        settings: Everything that the run used, such as the `agent` and its `curve_steps`.
        encoders: The first seed's encoder of each method.
        report: The path of the HTML page, if there is an output folder.
    """

    verdict: str
    methods: dict[str, dict[str, Any]]
    skipped: dict[str, str]
    yardsticks: dict[str, Any]
    settings: dict[str, Any] = field(repr=False)
    encoders: dict[str, Encoder] = field(repr=False)
    report: Path | None
    _results: list[MethodResult] = field(repr=False, compare=False)
    _figures: dict[str, Callable[[], Figure]] = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to plain data.

        Returns:
            What `statemetric compare --json` prints: every attribute but `encoders`.
        """
        keys = ("verdict", "methods", "skipped", "yardsticks", "settings")
        return {"report": self.report and str(self.report)} | {k: getattr(self, k) for k in keys}

    def table(self) -> list[dict[str, Any]]:
        """Flatten the result.

        Returns:
            One dict per method, best first, as `pandas.DataFrame` takes them.
        """
        return tables.flat(self._results, self.settings["seeds"])

    def to_csv(self) -> str:
        """Format `table()` as CSV.

        Returns:
            The file's text.
        """
        return as_csv(self.table(), FORMAT_VERSION, KIND)

    def to_latex(self) -> str:
        """Format the printed table for a paper.

        Returns:
            A `tabular` for the package booktabs.
        """
        return as_latex(tables.as_rows(self._columns()), self._text_columns(), KIND)

    def figure(self, name: str = "learning") -> Figure:
        """Draw all methods in one figure.

        Args:
            name: "learning" for the learning curves, or "latents" for the latent spaces.

        Returns:
            A Matplotlib figure to change or save.
        """
        check_choice("figure", name, self._figures)
        return self._figures[name]()

    def _columns(self) -> dict[str, list[str]]:
        return tables.standings(self._results) | tables.scores(self._results)

    def _text_columns(self) -> set[int]:
        return {i for i, title in enumerate(self._columns()) if title in ("method", "experience")}

    def __str__(self) -> str:
        columns = self._columns()
        table = text_table(tables.as_rows(columns), left=self._text_columns())
        if not self._results[0].curves:  # no agent ran
            table += "\n\n" + text_table(tables.as_rows(tables.readings(self._results)))
        legend = tables.legend(columns, self._results)
        left_out = [f"Left out {name}: {reason}" for name, reason in self.skipped.items()]
        return "\n".join([table, "", textwrap.fill(legend, 100), *left_out, "", self.verdict])

    def _repr_html_(self) -> str:
        figure = png(self.figure(next(iter(self._figures))), 90)
        return render("notebook", result=self, table=tables.as_rows(self._columns()), figure=figure)


def _baselines(plan: Plan, possible: ReturnRange, seed: int) -> Baselines:
    task = plan.task
    assert task is not None
    if task.mdp is not None and task.table is None:
        # A random policy ignores observations, while the best one depends on what they hide.
        return replace(Baselines.exact(task.mdp, task.episode_steps), optimal_policy=None)
    found = Baselines.of(task, plan.effort, seed)
    bounds = possible.around(np.array(found.random_policy))
    return replace(
        found, random_policy_interval=np.clip(found.random_policy_interval, *bounds).tolist()
    )


def concluded(
    plan: Plan,
    agent: Agent,
    methods: Mapping[str, ComparedMethod],
    trials: Trials,
    skipped: dict[str, str],
    settings: dict[str, Any],
) -> Comparison:
    if not trials:
        reasons = (f"{name}: {why}" for name, why in skipped.items())
        raise InputError(" ".join(["No method is left to compare.", *reasons]))
    possible = return_range(plan.task) if plan.task else ReturnRange()
    (results, ranking), baselines = ranked(methods, trials, possible), None
    if plan.task and not any(trial.own_scores for own in trials.values() for trial in own):
        baselines = _baselines(plan, possible, settings["seeds"][0])
    if ranking:
        settings = settings | {"intervals": f"{INTERVAL}: {tables.MEANINGS[INTERVAL]}"}
    has_replay = plan.replay or any(isinstance(methods[name], RawReplay) for name in trials)
    lacks_replay = not has_replay and not RawReplay().obstacle(plan, agent)
    if ranking:
        verdict = str(Verdict(results, ranking, baselines, lacks_replay))
    else:
        results, verdict = advised(results, trials)
    roles = {name: method.role for name, method in methods.items()}
    firsts = {name: own[0].encoder(methods[name].network) for name, own in trials.items()}
    encoders = {name: encoder for name, encoder in firsts.items() if encoder is not None}
    own = {f"{n} settings": e.info["settings"] for n, e in encoders.items() if roles[n] != "raw"}
    figures: dict[str, Any] = {}
    if agent.eval_steps:
        curves = {m.name: np.array([t.curves for t in trials[m.name]]) for m in results}
        figures["learning"] = partial(learning, curves, agent.eval_steps, baselines)
    spaces = {m.name: trials[m.name][0].latents for m in results}
    figures["latents"] = partial(latent_spaces, spaces, plan.scored_rows.factors)
    code = {"version": statemetric.__version__, "code": code_version()}
    return Comparison(
        verdict,
        {m.name: m.to_dict() for m in results},
        skipped,
        {k: v for k, v in asdict(baselines).items() if v is not None} if baselines else {},
        settings | plan.describe() | agent.describe() | code | own,
        encoders,
        None,
        results,
        figures,
    )
