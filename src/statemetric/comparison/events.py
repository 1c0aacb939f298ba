"""A finished trial, as the events that a callback is given."""

from collections.abc import Sequence
from functools import partial

from statemetric.comparison.trial import Trial
from statemetric.progress import Callback, Event
from statemetric.report.readings import flat_readings
from statemetric.scores.scoring import REFERENCES


def send_trial(
    callback: Callback | None,
    environment: str | None,
    eval_steps: Sequence[int],
    method: str,
    seed: int,
    trial: Trial,
) -> None:
    """The names of its scores are those of `Comparison.table`."""
    if callback is None:
        return
    event = partial(Event, method=method, seed=seed, environment=environment)
    for point in trial.description["info"].get("curve", ()) if trial.description else ():
        callback(event("losses", point["step"], {k: v for k, v in point.items() if k != "step"}))
    own = trial.scores
    scores = {name: own[name]["spearman"] for name in REFERENCES if name in own}
    scores |= {"mig": own.get("mig")} | {f"dci_{k}": v for k, v in own.get("dci", {}).items()}
    scores |= flat_readings(own)
    if trial.curves.size:
        curve = trial.curves.mean(0)
        scores |= {"learning": curve.mean(), "return": curve[-1]}
        for step, value in zip(eval_steps, curve, strict=False):  # `evaluate` has no steps
            callback(event("curve", step, {"return": float(value)}))
    scores["unseen"] = trial.unseen.mean() if trial.unseen.size else None
    callback(event("scores", 0, {k: float(v) for k, v in scores.items() if v is not None}))
