"""Checks on the spaces, observations and rewards of users' environments."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from statemetric.envs.spaces import leaves
from statemetric.errors import InputError


def check_space(name: str, kind: str, space: spaces.Space[Any]) -> None:
    """Refuse a space whose members do not stack into arrays."""
    parts = leaves(space).values()
    varies = any(isinstance(p, spaces.Sequence | spaces.Graph | spaces.OneOf) for p in parts)
    if varies or all(isinstance(part, spaces.Text) for part in parts):
        raise InputError(
            f"The {kind}s of {name}, {space!r:.80}, are not numbers in a fixed shape. "
            f"Wrap it in gymnasium.wrappers.Transform{kind.title()}, to make them so."
        )


def holds_nan(value: Any) -> bool:
    arrays = map(np.asarray, leaves(value).values())
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def check_step(name: str, observation: Any, reward: Any = 0.0, when: str = "") -> float:
    """The reward as a float. `when` continues the sentence, as in " in step 3"."""
    fix = "Fix the environment, or end its episodes before that happens."
    if holds_nan(observation):
        raise InputError(f"{name} gave an observation that holds NaN{when}. {fix}")
    try:
        value = float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise InputError(
            f"{name} gave the reward {reward!r:.60}{when}, which is not one number. "
            "Wrap it in gymnasium.wrappers.TransformReward, to make it one."
        ) from None
    if not math.isfinite(value):
        raise InputError(f"{name} gave the reward {value}{when}. {fix}")
    return value
