"""Training an encoder from a buffer, by any method."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.buffers.buffer import Buffer, Selected, check_buffer
from statemetric.buffers.steps import steps_of
from statemetric.encoders.encoder import Encoder
from statemetric.errors import InputError, check_choice, notice
from statemetric.estimates.learning import FEW_TELLING_STEPS, learn_metric
from statemetric.files.atomic import PathLike, check_output
from statemetric.learn.run import Run
from statemetric.methods import METHODS
from statemetric.methods.base import Distances
from statemetric.metrics.metric import Metric
from statemetric.scores.inputs import state_numbers
from statemetric.scores.learned import LearnedMetric


def train_encoder(
    buffer: Buffer,
    method: str | None = None,
    seed: int = 0,
    *,
    device: str = "cpu",
    checkpoint: PathLike | None = None,
    metric: Metric | LearnedMetric | None = None,
    **settings: Any,
) -> Encoder:
    """Train an encoder. `settings`, such as `steps` or `latents`, are listed in the manual.

    The default `method` is `learned-bisim` if rewards tell the states apart, else `beta-tvae`.
    With a `checkpoint` path, a killed run resumes from that file and ends with the same weights.
    `dqn-bisim` needs the `metric` between the buffer's states. `learned-bisim` and `bisim-triplet`
    learn their own unless they are given one.
    """
    check_buffer(buffer)
    method = _default_method(buffer, settings) if method is None else method
    check_choice("method", method, METHODS)
    path = None if checkpoint is None else check_output(checkpoint)
    run = Run(buffer, METHODS[method], seed, device, settings)
    needs = run.method.metric
    if needs == "exact" and not isinstance(metric, Metric):
        raise InputError(
            f"{method} needs a buffer with states, and their metric (metric=, or --mdp on the "
            "command line). Without a model, use learned-bisim."
        )
    if needs and metric is None:
        metric = _own_metric(run, device)
    if needs and metric is not None:
        run.context.distances = _row_distances(buffer, metric)
    run.advance(checkpoint=path)
    encoder = run.result()
    if needs and isinstance(metric, LearnedMetric):
        encoder.info["metric"] = metric.facts()
    return encoder


def _telling_steps(buffer: Buffer) -> int:
    if buffer.actions is None or buffer.rewards is None or buffer.episode_starts is None:
        return 0
    return steps_of(buffer).telling


def _default_method(buffer: Buffer, settings: dict[str, Any]) -> str:
    """At the top of the leaderboard among the methods that use reward, and among the others."""
    by_reward = not settings.get("supervised") and _telling_steps(buffer) >= FEW_TELLING_STEPS
    return "learned-bisim" if by_reward else "beta-tvae"


def _own_metric(run: Run, device: str) -> LearnedMetric | None:
    buffer, s = run.context.buffer, run.settings
    if run.method.timed and not _telling_steps(buffer):
        notice(f"No reward tells states apart here, so {run.method.name} goes by time alone.")
        return None
    return learn_metric(
        buffer, c_t=s.gamma, steps=max(s.steps, 1), layout=s.layout, seed=run.seed, device=device
    )


def _row_distances(buffer: Buffer, metric: Metric | LearnedMetric) -> Distances:
    """The metric among rows of the buffer, scaled so that the largest distance is about 1."""
    if isinstance(metric, Metric):
        if buffer.states is None:
            raise InputError("An exact metric is between states, and the buffer has none.")
        states = state_numbers(buffer.states, len(buffer), metric.mdp)
        largest = metric.distances.max() or 1.0
        return lambda first, second: metric.between(states[first], states[second]) / largest
    if not isinstance(metric, LearnedMetric):
        raise InputError(f"metric is a {type(metric).__name__}, not a metric. See load_metric.")
    distinct, index = np.unique(buffer.first_alike, return_inverse=True)
    points = metric.geometry.points(Selected(buffer.observations, distinct))

    def unscaled(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.nan_to_num(metric.geometry.distance(points[index[first]], points[index[second]]))

    sample = np.random.default_rng(0).integers(len(buffer), size=(2, 20_000))
    scale = unscaled(*sample).max() or 1.0
    return lambda first, second: unscaled(first, second) / scale
