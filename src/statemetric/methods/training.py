"""Training an encoder from a buffer, by any method."""

import hashlib
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from statemetric import progress
from statemetric.buffers.blocks import selected, thinned
from statemetric.buffers.buffer import Buffer, Selected, check_buffer
from statemetric.buffers.contents import contents
from statemetric.buffers.observations import describe
from statemetric.buffers.steps import steps_of
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.inputs import Inputs
from statemetric.encoders.networks import pick_device
from statemetric.errors import InputError, check_count, notice
from statemetric.estimates.learning import estimate
from statemetric.files.atomic import PathLike, check_output
from statemetric.identity import digest
from statemetric.learn.batches import Distances
from statemetric.learn.checkpoints import NETWORK_METRIC, Checkpoint
from statemetric.learn.fitting import finished, fitting_of, new_encoder, usual_sample
from statemetric.learn.method import (
    METRIC_NEEDS,
    Method,
    Rows,
    Trained,
    completed,
    has_user_code,
    recorded,
)
from statemetric.methods import registry
from statemetric.methods.pca import PCA
from statemetric.methods.predictive import Predictive
from statemetric.methods.salient import Salient
from statemetric.metrics.metric import Metric
from statemetric.scores.inputs import buffer_states, state_numbers
from statemetric.scores.learned import LearnedMetric
from statemetric.scores.matching import notice_impossible_steps

AnyMetric = Metric | LearnedMetric
MOST_UNKNOWN = 0.2  # the share of a buffer's rows that a given table may never have seen
MOST_CACHED_ROWS = 50_000  # whose salient points are held in memory
USUAL_C_T = 0.9  # for a method that has no `gamma`


def train_encoder(
    buffer: Buffer,
    method: str | Method | None = None,
    seed: int = 0,
    *,
    memory: bool | None = None,
    device: str = "cpu",
    checkpoint: PathLike | None = None,
    resume: bool = False,
    metric: AnyMetric | None = None,
    callback: progress.Callback | None = None,
    **settings: Any,
) -> Encoder:
    """Train an encoder on a buffer.

    Args:
        buffer: The training data.
        method: A name such as "beta-tvae", or a `Method`. The default is "salient", or "pca"
            for a buffer without episodes.
        seed: Seeds the initial weights and the batches.
        memory: Give the encoder a state that follows each episode's observations and actions. The
            default method is then "predictive". None leaves it to the method.
        device: "cpu", "cuda" or "cuda:N".
        checkpoint: A file for the run's state. Repeating a killed run resumes from it, and ends
            with the same weights. The checkpoint of other data or settings is refused.
        resume: Resume even if the method or network is your own, whose changes we cannot detect.
        metric: For a method that trains on one. "dqn-bisim" needs the exact metric between the
            buffer's states; the others learn one from the buffer unless it is given.
        callback: Is called with an `Event` of the losses at about 50 of the updates, as they run.
        **settings: Those of `Method`, such as `steps`, `batch`, `rate`, `latents` and `network`,
            and the method's own. Any other is an error.

    Returns:
        The encoder, on the device and in evaluation mode.
    """
    check_buffer(buffer)
    check_count("seed", seed, 0)
    progress.check_callback(callback)
    # `Checkpoint` itself refuses any file that is not of this run.
    path = None if checkpoint is None else check_output(checkpoint, "checkpoint", force=True)
    where = pick_device(device)
    if resume and path is None:
        raise InputError("resume=True continues from a checkpoint. Give its path as checkpoint=.")
    if memory is not None:
        settings["memory"] = memory
    method = default_method(buffer, bool(memory)) if method is None else method
    chosen = registry.method(method, **settings)
    _check_metric(chosen, metric)
    seed = int(seed)
    generator = torch.Generator().manual_seed(seed % 2**63)
    if chosen.steps == 0:
        chosen = completed(chosen)
        encoder = new_encoder(buffer, chosen, generator).to(where)
        chosen.fit_directly(encoder, buffer, generator)
        return finished(encoder, chosen, seed, [])
    parts = describe(buffer.observations, buffer.categories, chosen.layout)
    if chosen.reads_points and any(part.layout for part in parts):
        buffer = thinned(buffer, MOST_CACHED_ROWS)
    if isinstance(metric, LearnedMetric) and metric.estimator == "table":
        buffer = _known_to(metric, buffer)
    chosen = chosen.resolved(buffer)
    chosen.check_training_data(buffer)
    learns_metric = metric is None and _learns_metric(buffer, chosen)
    if learns_metric:  # meet every refusal before the long part
        fitting_of(buffer, chosen, seed, torch.device("cpu"))
    run = _run(buffer, chosen, seed, metric) if path else None
    kept = Checkpoint(path, run, resume or not has_user_code(chosen))
    with progress.task(f"Training {chosen.name}", 1 + learns_metric) as report:
        if learns_metric:
            c_t = getattr(chosen, "gamma", USUAL_C_T)
            metric = estimate(
                buffer,
                c_t=c_t,
                steps=chosen.steps,
                layout=chosen.layout,
                seed=seed,
                device=where,
                checkpoint=kept,
                report=report,
            )
        distances = None if metric is None else _row_distances(buffer, metric)
        fitting = fitting_of(buffer, chosen, seed, where, distances, kept.flat)
        sent = 0

        def advanced(done: float) -> None:
            nonlocal sent
            report(learns_metric + done)
            while callback is not None and sent < len(fitting.trainer.curve):
                terms, sent = dict(fitting.trainer.curve[sent]), sent + 1
                callback(progress.Event("losses", int(terms.pop("step")), terms, chosen.name, seed))

        fitting.advance(checkpoint=kept, report=advanced)
    chosen.after_updates(Trained(fitting.trainer.objective, buffer, fitting.batches.of), generator)
    encoder = finished(fitting.encoder, chosen, seed, fitting.trainer.curve)
    if isinstance(metric, LearnedMetric):
        encoder.info["metric"] = metric.facts()
    return encoder


def default_method(buffer: Buffer, memory: bool = False) -> Method:
    if memory:
        return Predictive(memory=True)
    if buffer.episode_starts is not None:
        return Salient()
    if buffer.actions is not None or buffer.rewards is not None:
        notice(
            "The buffer has no episode boundaries, so the default is pca, which ignores its "
            "actions and rewards. Add episode_starts to train salient."
        )
    return PCA()


def _check_metric(method: Method, metric: AnyMetric | None) -> None:
    if "exact metric" in method.needs and not isinstance(metric, Metric):
        raise InputError(
            f"{method.name} needs a buffer with states, and their metric (metric=, or --mdp on the "
            "command line). Without a tabular MDP, use learned-bisim."
        )
    if metric is not None and not {*METRIC_NEEDS} & {*method.needs}:
        raise InputError(
            f"{method.name} does not train on a metric with these settings. Leave it out, or use "
            'learned-bisim, or controllable with spacing="metric".'
        )
    if not isinstance(metric, AnyMetric | None):
        raise InputError(f"metric is a {type(metric).__name__}, not a metric. See load_metric.")


def _learns_metric(buffer: Buffer, method: Method) -> bool:
    has_steps = all(x is not None for x in (buffer.actions, buffer.rewards, buffer.episode_starts))
    if "metric if any" in method.needs and not (
        has_steps and steps_of(buffer).n_informative_rewards
    ):
        notice(f"No reward differs from the others, so {method.name} learns from time alone.")
        return False
    return bool({*METRIC_NEEDS} & {*method.needs})


def _run(buffer: Buffer, method: Method, seed: int, metric: AnyMetric | None) -> dict[str, Any]:
    """All that decides a run's result, by the words in which a difference is reported."""
    parts = describe(buffer.observations, buffer.categories, method.layout)
    sample = usual_sample(buffer, Inputs(parts, method.largest_side))
    held: Any = metric.geometry.arrays() if isinstance(metric, LearnedMetric) else None
    is_network = isinstance(metric, LearnedMetric) and metric.estimator == "network"
    held = sorted(held.items()) if is_network else held
    return {
        "method": method.name,
        "seed": seed,
        **recorded(method),
        "buffer": f"{len(buffer)} rows, {hashlib.sha256(sample.tobytes()).hexdigest()[:16]}",
        **{f"column of {name}": value for name, value in contents(buffer).items()},
        "metric": NETWORK_METRIC * is_network
        + digest(metric.distances if isinstance(metric, Metric) else held),
    }


def _row_distances(buffer: Buffer, metric: AnyMetric) -> Distances:
    """The metric among rows of the buffer, scaled so that the largest distance is about 1."""
    if isinstance(metric, Metric):
        if buffer.states is None:
            raise InputError("An exact metric is between states, and the buffer has none.")
        states = state_numbers(buffer_states(buffer.states, metric.mdp), len(buffer), metric.mdp)
        notice_impossible_steps(metric.mdp, buffer, states)
        largest = metric.distances.max() or 1.0
        return lambda first, second: metric.between(states[first], states[second]) / largest
    points, index = _points(buffer, metric)

    def unscaled(first: Rows, second: Rows) -> NDArray[np.float64]:
        return np.nan_to_num(metric.geometry.distance(points[index[first]], points[index[second]]))

    sample = np.random.default_rng(0).integers(len(buffer), size=(2, 20_000))
    scale = unscaled(*sample).max() or 1.0
    return lambda first, second: unscaled(first, second) / scale


def _points(buffer: Buffer, metric: LearnedMetric) -> tuple[NDArray[Any], Rows]:
    distinct, index = np.unique(buffer.first_alike, return_inverse=True)
    return metric.geometry.points(Selected(buffer.observations, distinct)), index


def _known_to(metric: LearnedMetric, buffer: Buffer) -> Buffer:
    """Without the rows whose observations a table never saw, and so has no distances for."""
    points, index = _points(buffer, metric)
    unknown = np.isnan(metric.geometry.distance(points, points))[index]
    # An episode's last observation is left out of a table unless it was also seen earlier.
    steps = np.ones_like(unknown) if buffer.episode_starts is None else buffer.steps_left > 0
    if (share := unknown[steps].mean()) > MOST_UNKNOWN:
        raise InputError(
            f"The metric is a table that never saw the observations of {share:.0%} of "
            "this buffer's steps. Learn it from this buffer, or leave it out."
        )
    if share:
        notice(f"The metric never saw {share:.1%} of the steps; training leaves them out.")
    return selected(buffer, ~(unknown & steps))
