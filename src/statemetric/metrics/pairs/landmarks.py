"""Bounds on the distance between any two states, from their distances to a few landmarks.

A landmark is an imaginary state that stays put and pays the same rewards for ever. The distances to
it are the optimal values of |R - its rewards|, so they take a sweep over states, not over pairs.
The triangle inequality then bounds every pair from both sides. The landmarks of the least and the
greatest reward give the bounds by best and worst values, |V*(s) - V*(t)| among them.
"""

import math
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.compiling import helper, kernel
from statemetric.metrics.partition import Quotient
from statemetric.metrics.transport import EPSILON

LEVELS = 5
ACCURACY = 1 / 16  # of the distances to landmarks, as a share of `tol`


class Model(NamedTuple):
    offsets: NDArray[np.int64]  # of each choice's successors
    successors: NDArray[np.uint32]
    masses: NDArray[np.float64]
    rewards: NDArray[np.float64]  # (states, actions), times c_r
    to_landmarks: NDArray[np.float64]  # (states, landmarks)
    slack: float  # twice the error of those
    c_t: float
    lax: bool
    independent: bool  # MICo's coupling, under which a state is at a distance from itself


@helper(forceinline=True)
def prior(model: Model, x: int, y: int) -> tuple[float, float]:
    """A lower and an upper bound on the distance between two states."""
    if x == y and not model.independent:
        return 0.0, 0.0
    lower, upper = model.slack, np.inf
    for k in range(np.uint64(model.to_landmarks.shape[1])):
        own, other = model.to_landmarks[np.uint64(x), k], model.to_landmarks[np.uint64(y), k]
        lower, upper = max(lower, abs(own - other)), min(upper, own + other)
    return lower - model.slack, upper + model.slack


@kernel(_nrt=False)
def priors(model: Model, pairs: NDArray[np.int64], bounds: NDArray[np.float64]) -> None:
    for k in range(len(pairs)):
        bounds[k, 0], bounds[k, 1] = prior(model, pairs[k, 0], pairs[k, 1])


@helper(forceinline=True)
def slot_of(x: int, y: int, size: int) -> tuple[np.uint64, np.uint64]:
    """A pair's key, which is not 0, and its place in a table of up to 2³² entries."""
    half = np.uint64(32)
    key = (np.uint64(max(x, y) + 1) << half) | np.uint64(min(x, y))
    mixed = key * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> half)) * np.uint64(0xBF58476D1CE4E5B9)
    return key, ((mixed >> half) * np.uint64(size)) >> half


@kernel(_nrt=False)
def _sweep(model: Model, paid: NDArray[np.float64], best: NDArray[np.float64]) -> float:
    """Value iteration in place, for landmarks that pay (actions, landmarks). Returns the change."""
    (n, n_actions), d, change = model.rewards.shape, model.to_landmarks, 0.0
    for state in range(n):
        for a in range(n_actions):
            choice = state * n_actions + a
            start, end = model.offsets[choice], model.offsets[choice + 1]
            for k in range(np.uint64(len(best) if start < end else 0)):
                future = 0.0
                for at in range(np.uint64(start), np.uint64(end)):
                    future += model.masses[at] * d[model.successors[at], k]
                gap = abs(model.rewards[state, a] - paid[a, k])
                best[k] = max(best[k], gap + model.c_t * future)
        for k in range(len(best)):
            change = max(change, abs(best[k] - d[state, k]))
            d[state, k], best[k] = best[k], 0.0
    return change


def _landmarks(q: Quotient, lax: bool) -> NDArray[np.float64]:
    """(actions, landmarks): even levels of reward, the end of an episode, and a typical state."""
    available = np.diff(q.transitions.indptr).reshape(q.rewards.shape) > 0
    met = q.rewards[q.labels][available[q.labels]]
    levels = np.append(np.linspace(met.min(), met.max(), LEVELS), 0.0)
    # The lax kind may answer an action with any other, so there all must pay the same.
    typical = np.full(available.shape[1], np.median(met)) if lax else np.median(q.rewards, 0)
    paid = np.column_stack([np.tile(levels, (len(typical), 1)), typical])
    return np.ascontiguousarray(np.unique(paid, axis=1))


def with_landmarks(
    q: Quotient, c_t: float, c_r: float, kind: str, tol: float, deadline: float
) -> Model:
    """The model that the searches read. Its priors are wider if the clock passes `deadline`."""
    p, rewards, paid = q.transitions, c_r * q.rewards, c_r * _landmarks(q, kind == "lax")
    guess = np.column_stack([np.abs(rewards - own).max(1) / (1 - c_t) for own in paid.T])
    rows = p.indptr.astype(np.int64), p.indices.astype(np.uint32), p.data
    model = Model(*rows, rewards, guess, math.inf, c_t, kind == "lax", kind == "mico")
    for _ in range(math.ceil(math.log(EPSILON) / math.log(max(c_t, EPSILON)))):
        error = c_t * _sweep(model, paid, np.zeros(paid.shape[1])) / (1 - c_t)
        if error <= ACCURACY * tol or time.monotonic() > deadline:
            break
    return model._replace(slack=2 * error)
