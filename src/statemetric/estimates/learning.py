"""Behavioural distance from a buffer alone."""

from dataclasses import replace

import numpy as np
import torch

from statemetric import progress
from statemetric.buffers.buffer import Buffer, check_buffer
from statemetric.buffers.overlap import shows_drift
from statemetric.buffers.steps import Steps, shows_randomness, steps_of
from statemetric.encoders.networks import pick_device
from statemetric.errors import InputError, check_choice, check_count, check_number, notice
from statemetric.estimates import table
from statemetric.estimates.determinism import looks_deterministic
from statemetric.estimates.network import SampledUpdate, fit_network
from statemetric.learn.checkpoints import Checkpoint
from statemetric.learn.fitting import Report
from statemetric.scores.learned import Geometry, LearnedMetric

HELD_OUT_SHARE, MOST_HELD_OUT, FEWEST_STEPS = 0.1, 5000, 30
DEFAULT_UPDATES = 3000
FEW_INFORMATIVE_REWARDS, MANY_UNSEEN_ACTIONS = 20, 0.02
CURE = "Collect with exploring starts, with a better policy, or for longer."


def learn_metric(
    buffer: Buffer,
    *,
    kind: str | None = None,
    c_t: float = 0.9,
    c_r: float | None = None,
    estimator: str | None = None,
    steps: int | None = None,
    layout: str | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> LearnedMetric:
    """Estimate behavioural distance between observations from sampled transitions.

    Args:
        buffer: Episodes with actions and rewards.
        kind: "standard" (Castro 2020; for deterministic environments) or "mico" (Castro et al.
            2021; under the buffer's policy). The default is "standard" only if actions are discrete
            and the buffer shows that each has one outcome.
        c_t: The weight on transitions, below 1.
        c_r: The weight on rewards; by default 1 - c_t.
        estimator: "table" or "network". The default is a table where observations repeat.
        steps: A network's gradient updates; by default 3000.
        layout: An image's axes, such as "CHW", or "flat". None infers them.
        seed: Seeds the held-out transitions and a network's training.
        device: Where a network trains: "cpu", "cuda" or "cuda:N".

    Returns:
        The estimate, with its residual on held-out transitions.
    """
    check_buffer(buffer)
    check_choice("kind", kind or "mico", ("standard", "mico"))
    check_choice("estimator", estimator or "table", ("table", "network"))
    check_number("c_t", c_t, below=1)
    check_number("c_r", 1 if c_r is None else c_r, zero=False)
    check_count("steps", 1 if steps is None else steps)
    check_count("seed", seed, 0)
    if estimator == "table" and (steps, layout) != (None, None):
        raise InputError("steps and layout have no effect on a table. Leave them out.")
    with progress.task("Learning the metric", 1) as report:
        return estimate(
            buffer,
            kind=kind,
            c_t=c_t,
            c_r=c_r,
            estimator=estimator,
            steps=steps or DEFAULT_UPDATES,
            layout=layout,
            seed=int(seed),
            device=pick_device(device),
            checkpoint=Checkpoint(),
            report=report,
        )


def estimate(
    buffer: Buffer,
    *,
    kind: str | None = None,
    c_t: float,
    c_r: float | None = None,
    estimator: str | None = None,
    steps: int,
    layout: str | None,
    seed: int,
    device: torch.device,
    checkpoint: Checkpoint,
    report: Report,
) -> LearnedMetric:
    """`learn_metric`, with checked arguments, as one phase of a run that can resume."""
    recorded = steps_of(buffer)
    _check_rewards(recorded)
    asked, kind = kind, _kind(buffer, recorded, kind)
    repeat = table.observations_repeat(buffer, recorded)
    if estimator == "table" and not repeat:
        raise InputError(
            f"A table needs at most {table.MOST_OBSERVATIONS:,} distinct observations, "
            "nearly all seen more than once. Use the network, or collect more."
        )
    estimator = estimator or ("table" if repeat else "network")
    count = min(MOST_HELD_OUT, round(HELD_OUT_SHARE * len(recorded.taken)))
    rng = np.random.default_rng(seed)
    held_out = rng.choice(recorded.taken, count, replace=False)
    geometry: Geometry
    if estimator == "table":
        if kind == "standard":
            _check_coverage(buffer, recorded)
        geometry, (found, wanted) = table.fit_table(
            buffer, recorded, held_out, kind, c_t, checkpoint, report
        )
    else:
        noisy = not repeat and shows_drift(buffer, layout)
        method = SampledUpdate(
            kind=kind, c_t=c_t, held_out=held_out, steps=steps, layout=layout, noisy=noisy
        )
        run = seed, device, checkpoint, report
        geometry, (found, wanted) = fit_network(buffer, method, *run)
        doubtful = kind == "standard" and not (asked or repeat)
        if doubtful and not looks_deterministic(buffer, recorded, held_out, geometry, rng):
            kind = "mico"
            geometry, (found, wanted) = fit_network(buffer, replace(method, kind=kind), *run, kind)
    size = max(np.linalg.norm(found), np.linalg.norm(wanted)) or 1.0
    residual = float(np.linalg.norm(found - wanted) / size)
    c_r = 1 - c_t if c_r is None else c_r
    return LearnedMetric(kind, estimator, c_t, c_r, residual, recorded.reward_scale, geometry)


def _check_rewards(steps: Steps) -> None:
    if len(steps.taken) < FEWEST_STEPS:
        raise InputError(f"The buffer has {len(steps.taken)} steps. This takes {FEWEST_STEPS}.")
    if not steps.n_informative_rewards:
        usual = steps.rewards[steps.taken[0]]
        seen = (
            f"has the reward {usual:g} at every step and no termination"
            if usual
            else "never saw a reward"
        )
        raise InputError(f"The buffer {seen}, so every behavioural distance would be 0. {CURE}")
    if steps.n_informative_rewards < FEW_INFORMATIVE_REWARDS:
        notice(
            f"Only {steps.n_informative_rewards} of {len(steps.taken):,} transitions have a "
            "reward other than the most common one, or terminate with a reward, so the learned "
            f"metric is rough. {CURE}"
        )


def _kind(buffer: Buffer, steps: Steps, asked: str | None) -> str:
    if not steps.n_actions:
        if asked == "standard":
            raise InputError("The standard metric needs a few discrete actions. Use the kind mico.")
        return "mico"
    random = shows_randomness(buffer, steps)
    if random and asked == "standard":
        raise InputError(
            "The same observation and action had different outcomes in this buffer, and the "
            "standard metric can be sampled in deterministic environments only. Use the kind mico."
        )
    return asked or ("mico" if random else "standard")


def _check_coverage(buffer: Buffer, steps: Steps) -> None:
    seen = buffer.first_alike[steps.taken]
    tried = len(np.unique(seen * steps.n_actions + steps.actions[steps.taken]))
    unseen = 1 - tried / (len(np.unique(seen)) * steps.n_actions)
    if unseen > MANY_UNSEEN_ACTIONS:
        notice(
            f"{unseen:.0%} of the pairs of observation and action were never tried, so some "
            f"learned distances are too small. {CURE}"
        )
