"""An encoder on observations as an environment gives them, one or a batch at a time."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import create_empty_array
from numpy.typing import NDArray

from statemetric.buffers.observations import Part, columns_of, from_columns, leaves, stack
from statemetric.encoders.encoder import Encoder, as_function
from statemetric.envs.checks import check_space
from statemetric.envs.finite import env_name
from statemetric.envs.spaces import categories_of


def discrete_parts(space: gym.Space[Any]) -> list[Part]:
    shapes = {key: part.shape for key, part in leaves(space).items()}
    return [Part.discrete(key, shapes[key], own) for key, own in categories_of(space).items()]


def channel_move(part: Part, shape: tuple[int, ...] | None) -> tuple[int, int] | None:
    """For a batch of images whose channels `part` has at the other end: from where, to where."""
    if shape == part.shape or len(part.shape) != 3:
        return None
    if shape == (part.shape[2], *part.shape[:2]):
        return 1, -1
    return (-1, 1) if shape == (*part.shape[1:], part.shape[0]) else None


class Encoding:
    def __init__(self, encoder: Any, env: Any, space: gym.Space[Any]) -> None:
        check_space(env_name(env), "observation", space)
        self.source, self._encode = getattr(encoder, "__self__", encoder), as_function(encoder)
        owner = getattr(self._encode, "__self__", None)
        self._parts = owner.inputs.parts if isinstance(owner, Encoder) else ()
        blank = leaves(create_empty_array(space, 1))
        for key, part in leaves(space).items():
            if isinstance(part, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
                blank[key][:] = part.start  # 0 need not be a member
        self.space = gym.spaces.Box(-np.inf, np.inf, self.batch(blank).shape[1:], np.float32)

    def batch(self, observations: Any) -> NDArray[np.float32]:
        columns = leaves(observations)
        for part in self._parts:
            if part.layout and (
                move := channel_move(part, np.shape(columns.get(part.key, ()))[1:])
            ):
                columns[part.key] = np.moveaxis(columns[part.key], *move)
        return self._encode(from_columns(columns)).astype(np.float32)

    def one(self, observation: Any) -> NDArray[np.float32]:
        return self.batch(columns_of(stack([observation])))[0]
