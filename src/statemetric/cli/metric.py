from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from statemetric.cli import options
from statemetric.cli.against import Answers, Findings, cross_findings
from statemetric.cli.formats import Format
from statemetric.errors import InputError, check_count, check_number, check_unused, notice

if TYPE_CHECKING:
    from statemetric.mdp.model import MDP
    from statemetric.metrics.metric import Metric

MOST_PRINTED_STATES = 10
KINDS = {"out": "metric", "report": "metric report", "out_model": "aggregation"}
CROSS_KINDS = {"out": "cross metric", "report": "cross metric report"}


def command(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A Gymnasium id; an MDP as .csv, .npz, .pomdp or .mdp; or a buffer.",
        ),
    ],
    kind: Annotated[str, typer.Option(help="standard, lax, on-policy or mico.")] = "standard",
    policy: Annotated[
        str | None, typer.Option(help="For on-policy and mico: uniform, optimal or a file.")
    ] = None,
    c_t: Annotated[float, typer.Option(help="The weight on transitions.")] = 0.9,
    c_r: options.RewardWeight = None,
    tol: Annotated[
        float | None,
        typer.Option(help="The largest error allowed. [default: 1e-6 of a typical reward]"),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Save the metric as .npz.")] = None,
    report: Annotated[Path | None, typer.Option(help="Write an HTML page here.")] = None,
    aggregate: Annotated[
        float | None,
        typer.Option(metavar="EPSILON", help="Merge states within this distance of each other."),
    ] = None,
    out_model: Annotated[Path | None, typer.Option(help="Save the merged MDP as .npz.")] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="A second, new MDP: what changed, what carries over?"),
    ] = None,
    against_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="As --env-arg, which is the first MDP's alone."),
    ] = None,
    against_seed: Annotated[
        int | None, typer.Option(help="The second MDP's own --seed. [default: --seed]")
    ] = None,
    against_policy: Annotated[
        str | None, typer.Option(help="The second MDP's own --policy. [default: --policy]")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="Estimate the MDP from N random steps.")
    ] = None,
    resamples: Annotated[
        int | None,
        typer.Option(help="For an estimated MDP's sampling error: 19 (the default) or more, or 0."),
    ] = None,
    format: Format = None,
    layout: options.ModelLayout = None,
    unseen: options.Unseen = None,
    gamma: options.Gamma = None,
    env_arg: options.EnvArgs = None,
    pixels: options.Pixels = None,
    frame_stack: options.FrameStack = None,
    action_repeat: options.ActionRepeat = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """The exact bisimulation metric of a tabular MDP, or between two, with a proven bound."""
    from statemetric import sources
    from statemetric.files.atomic import write_html
    from statemetric.mdp.policy_file import read_policy
    from statemetric.metrics.aggregation import check_merging
    from statemetric.metrics.metric import LEAST_RESAMPLES
    from statemetric.metrics.solve import bisimulation_metric, cross_metric
    from statemetric.sources.registry import is_mdp_path

    outputs = {"out": out, "report": report, "out_model": out_model}
    if against is None:
        second = {"arg": against_arg, "seed": against_seed, "policy": against_policy}
        if given := [key for key, value in second.items() if value is not None]:
            raise InputError(f"--against-{given[0]} is for a second MDP. Add --against SOURCE.")
    else:
        single = {"--aggregate": aggregate, "--out-model": out_model, "--resamples": resamples}
        check_unused("the metric between two MDPs", **single)
    kinds = KINDS if against is None else CROSS_KINDS
    _check_outputs(outputs, kinds, [source, policy, against, against_policy], force)
    discount = c_t if gamma is None else gamma
    optimal = "optimal" in (str(policy).lower(), str(against_policy).lower())
    if out_model and aggregate is None:
        raise InputError("--out-model saves a merged MDP. Add --aggregate EPSILON; 0 is lossless.")
    if aggregate is not None or report or against:
        check_number("c_t", c_t, below=1)
        check_merging(aggregate or 0, discount, c_t)
    elif gamma is not None and not optimal:
        raise InputError(
            "--gamma applies only with --policy optimal, --aggregate, --report or --against. "
            "The metric's own discount is --c-t."
        )
    if resamples:
        check_count("resamples, unless 0,", resamples, LEAST_RESAMPLES)
    steps: Any = {"pixels": pixels, "frame_stack": frame_stack, "action_repeat": action_repeat}
    if sample is None:
        flags = {f"--{name.replace('_', '-')}": value for name, value in steps.items()}
        check_unused("a metric without --sample", **flags)

    def load(source: str, pairs: list[str] | None, seed: int) -> tuple["MDP", Any]:
        """The MDP, and what draws its states if anything does."""
        given: Any = source
        env_args, picture = options.key_values(pairs), None
        if format is not None:
            given = sources.load_buffer(source, format)
        elif any(value is not None for value in steps.values()):
            given, env_args = sources.make_env(source, env_args=env_args, seed=seed, **steps), {}
        elif report and sample is None and not is_mdp_path(source):  # it may draw its states
            given, env_args = sources.make_env(source, env_args=env_args, seed=seed), {}
            picture = getattr(given, "picture", None)
        mdp = sources.load_mdp(
            given, env_args=env_args, layout=layout, unseen=unseen, seed=seed, sample=sample
        )
        return mdp, picture

    with options.working():
        mdp, picture = load(source, env_arg, seed)
        if mdp.visits is None:
            check_unused("an MDP that is not estimated", **{"--resamples": resamples})
        chosen = policy if policy is None else read_policy(policy, mdp)
        settings = c_t, c_r, tol, kind.lower(), chosen
        shown: Any = {"gamma": discount, "command": options.command_line(context)}
        if against is None:
            metric = bisimulation_metric(mdp, *settings, gamma=gamma if optimal else None)
            if out:
                metric.save(out, force=force)
            findings, matrix = [_solved(metric)], _matrix(metric.distances, mdp, mdp)
            if mdp.visits is not None:
                draws = LEAST_RESAMPLES if resamples is None else resamples
                findings.append(_estimated(metric, draws, seed))
            if aggregate is not None:
                findings.append(_merged(metric, aggregate, discount, out_model, force))
        else:
            new, drawn = load(against, against_arg, seed if against_seed is None else against_seed)
            first_only = options.key_values(env_arg).keys() - options.key_values(against_arg)
            if first_only and against == source:
                notice(
                    f"Only the old MDP was given {', '.join(sorted(first_only))}. To give the new "
                    "one the same, repeat each --env-arg as --against-arg."
                )
            own = against_policy and read_policy(against_policy, new)
            cross = cross_metric(
                mdp, new, *settings, new_policy=own, gamma=gamma if optimal else None
            )
            if out:
                cross.save(out, force=force)
            answers = Answers.of(cross, discount)
            findings = cross_findings(cross, answers, discount)
            matrix = _matrix(cross.distances, mdp, new)
        lines = [line for _, sentences in findings for line in sentences]
        if report:
            from statemetric.report.cross import cross_page
            from statemetric.report.metric import metric_page

            name = Path(source).name
            if against is None:
                page = metric_page(metric, name, lines, epsilon=aggregate, picture=picture, **shown)
            else:
                names = name, Path(against).name
                page = cross_page(cross, names, lines, *answers, pictures=(picture, drawn), **shown)
            write_html(report, page, kinds["report"])
    data = {key: value for facts, _ in findings for key, value in facts.items()}
    data |= {key: path and str(path) for key, path in outputs.items()}
    written = ", ".join(str(path) for path in outputs.values() if path)
    ending = f"Saved to {written}" if written else "Save it with --out, or see it with --report."
    options.emit(as_json, data, "\n".join([*lines, *matrix, ending]))


def _check_outputs(
    outputs: dict[str, Path | None], kinds: dict[str, str], inputs: list[str | None], force: bool
) -> None:
    from statemetric.files.atomic import check_output
    from statemetric.sources.registry import MDP_SUFFIXES

    paths = [
        check_output(path, kinds[key], force=force, inputs=inputs).resolve()
        for key, path in outputs.items()
        if path
    ]
    if len(set(paths)) < len(paths):
        raise InputError("--out, --report and --out-model each need a path of their own.")
    if (merged := outputs["out_model"]) and merged.suffix.lower() in MDP_SUFFIXES - {".npz"}:
        raise InputError(f"The merged MDP is an .npz file. Name it {merged.with_suffix('.npz')}.")


def _solved(metric: "Metric") -> Findings:
    mdp, d = metric.mdp, metric.distances
    data: dict[str, Any] = {
        "kind": metric.kind,
        "states": mdp.n_states,
        "actions": mdp.n_actions,
        "classes": int(metric.classes.max()) + 1,
        "c_t": metric.c_t,
        "c_r": metric.c_r,
        "error_bound": metric.error_bound,
        "largest_distance": float(d.max()),
        "mean_distance": float(d.mean()),
    }
    states, actions, classes = (
        f"{data[many]:,} {one if data[many] == 1 else many}"
        for one, many in (("state", "states"), ("action", "actions"), ("class", "classes"))
    )
    scope = "No distance" if mdp.visits is None else "For the estimated MDP, no distance"
    return data, [
        f"{states} and {actions}, in {classes}.",
        f"The {metric.kind} metric at c_t = {metric.c_t:g}, c_r = {metric.c_r:g} has mean "
        f"{data['mean_distance']:.6g} and maximum {data['largest_distance']:.6g}.",
        f"{scope} is off by more than {metric.error_bound:.2g}.",
    ]


def _estimated(metric: "Metric", resamples: int, seed: int) -> Findings:
    from statemetric.mdp.counts import rewards_differ, unexplored

    mdp, error = metric.mdp, None
    assert mdp.visits is not None
    steps, never = int(mdp.visits.sum()), int(unexplored(mdp).sum())
    if not resamples:
        said = f"The sampling error of {steps:,} steps was not computed, and may be far larger."
    elif not rewards_differ(mdp):
        said = f"The sampling error is unknown: all {steps:,} steps have the same reward."
    else:
        error = metric.sampling_error(resamples, seed)
        said = (
            f"The sampling error of {steps:,} steps is up to {error.largest:.2g} in the worst "
            f"distance and {error.mean:.2g} on average (95% confidence, {resamples} resamples)."
        )
    data = {
        "steps": steps,
        "unexplored": never,
        "sampling_error": error and error.largest,
        "mean_sampling_error": error and error.mean,
    }
    untried = (
        f"State-action pairs that were never tried: {never:,}. Their outcomes follow --unseen, "
        "so the distances of their states are uncertain."
    )
    return data, [said, *[untried] * bool(never)]


def _merged(
    metric: "Metric", epsilon: float, gamma: float, out: Path | None, force: bool
) -> Findings:
    small = metric.aggregate(epsilon, gamma=gamma)
    lost = metric.value_lost(small, gamma=gamma)
    if out:
        small.save(out, force=force)
    lines = [
        f"Merging within {epsilon:g} leaves {small.mdp.n_states:,} states.",
        f"At gamma = {gamma:g}, values of up to {lost.largest_value:.3g} move by at most "
        f"{lost.value_error:.3g} (proven bound: {small.value_bound:.3g}).",
    ]
    if lost.worst_loss is not None and lost.start_loss is not None:
        lines.append(
            f"The smaller MDP's optimal policy loses {lost.start_loss:.3g} from the "
            f"start, and {lost.worst_loss:.3g} at worst."
        )
    facts = {"epsilon": epsilon, "gamma": gamma, "states": small.mdp.n_states}
    return {"aggregation": facts | {"value_bound": small.value_bound} | lost._asdict()}, lines


def _matrix(distances: Any, first: "MDP", second: "MDP") -> list[str]:
    from statemetric.report.words import text_table

    if max(distances.shape) > MOST_PRINTED_STATES:
        return []
    form = ".2e" if 0 < distances.max() < 0.01 else ".4f"
    cells = ([format(x, form) for x in row] for row in distances)
    rows = [[name, *row] for name, row in zip(first.states, cells, strict=True)]
    return ["", text_table([["", *second.states], *rows]), ""]
