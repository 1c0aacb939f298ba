"""What `metric --against` says of two MDPs."""

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from statemetric.metrics.cross import Changes, CrossMetric
    from statemetric.metrics.transfer import Transfer, ValueBounds

Findings = tuple[dict[str, Any], list[str]]  # for --json, and in sentences
NAMED, LISTED = 3, 20  # states in a sentence, and in --json


class Answers(NamedTuple):
    """None where the metric's kind has no answer."""

    changes: "Changes | None"
    bounds: "ValueBounds"
    transfer: "Transfer | None"

    @staticmethod
    def of(cross: "CrossMetric", gamma: float) -> "Answers":
        return Answers(
            None if cross.kind == "mico" else cross.changes(),
            cross.value_bounds(gamma=gamma),
            None if cross.policies else cross.transfer(gamma=gamma),
        )


def cross_findings(cross: "CrossMetric", answers: Answers, gamma: float) -> list[Findings]:
    changed = [_changed(cross, answers.changes)] if answers.changes else []
    return [_solved(cross), *changed, _carried(cross, answers, gamma)]


def _solved(cross: "CrossMetric") -> Findings:
    d, estimated = cross.distances, cross.old.visits is not None or cross.new.visits is not None
    data = {key: getattr(cross, key) for key in ("kind", "c_t", "c_r", "error_bound")}
    data |= {"states": cross.old.n_states, "against_states": cross.new.n_states}
    data |= {"largest_distance": float(d.max()), "mean_distance": float(d.mean())}
    return data, [
        f"The {cross.kind} metric between {len(d):,} old and {d.shape[1]:,} new states, at "
        f"c_t = {cross.c_t:g}, c_r = {cross.c_r:g}, has mean {d.mean():.6g} and maximum "
        f"{d.max():.6g}.",
        f"No distance is off by more than {cross.error_bound:.2g}"
        + (" for the estimated MDPs; the sampling error may be far larger." if estimated else "."),
    ]


def _changed(cross: "CrossMetric", changes: "Changes") -> Findings:
    order = changes.largest_first()
    moved, begins = (
        {cross.new.states[state]: float(changes.moved[state]) for state in states[:LISTED]}
        for states in (order, order[changes.begins[order]])
    )
    counts = {"moved": len(order), "begins": int(changes.begins.sum())}
    data = {"changes": counts | {"moved_most": moved, "begins_most": begins}}
    if not moved:
        return data, ["No state's behaviour changed."]
    most = "; ".join(f'"{name}" by {by:.3g}' for name, by in [*moved.items()][:NAMED])
    first = ", ".join(f'"{name}"' for name in [*begins][:NAMED])
    first += f" and {counts['begins'] - NAMED:,} more" * (len(begins) > NAMED)
    sizes = cross.old.n_states, cross.new.n_states
    renumbered = sizes[0] != sizes[1] and all(map(str.isdigit, cross.old.states + cross.new.states))
    caution = (
        "States are matched by number, although the MDPs differ in size. That holds only if the "
        "old states kept their numbers."
    )
    return data, [
        f"Behaviour moved in {len(order):,} of the new states, most in {most}.",
        *[f"The change begins at {first}."] * bool(begins),
        *[caution] * renumbered,
    ]


def _carried(cross: "CrossMetric", answers: Answers, gamma: float) -> Findings:
    from statemetric.mdp.values import start_distribution

    start, transfer = start_distribution(cross.new), answers.transfer
    lower, upper = (float(start @ bound) for bound in answers.bounds)
    data: dict[str, Any] = {"gamma": gamma, "lower": lower, "upper": upper}
    subject = "optimal value" if transfer else "value under its policy"
    lines = [
        f"At gamma = {gamma:g}, the new MDP's {subject} from the start is proven to lie between "
        f"{lower:.3g} and {upper:.3g}."
    ]
    if transfer:
        means = {"value": transfer.values, "loss": transfer.loss}
        means |= {"loss_bound": transfer.loss_bound}
        data |= {key: float(start @ values) for key, values in means.items()}
        data["copy_loss"] = None if (own := transfer.copy_loss) is None else float(start @ own)
        how = ", with its actions copied by name," * (cross.kind == "lax")
        copied = "" if own is None else f", and the old policy{how} {data['copy_loss']:.3g}"
        lines.append(
            f"It is {data['value']:.3g}. The transferred policy loses {data['loss']:.3g} "
            f"(proven bound: {data['loss_bound']:.3g}){copied}."
        )
    return {"start": data}, lines
