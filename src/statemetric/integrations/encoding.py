"""An encoder on observations as an environment gives them, in one episode or several at a time."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector.utils import create_empty_array
from numpy.typing import NDArray

from statemetric.buffers.observations import Part, columns_of, from_columns, leaves, stack
from statemetric.encoders.encoder import Encoder, as_function, with_memory
from statemetric.encoders.networks import undisturbed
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
        if (encoder := with_memory(self._encode)) is None:
            shape = self.batch(blank).shape[1:]
        else:
            encoder.inputs.checked(self.as_rows(blank))
            shape = (encoder.n_latents,)
        self._with_memory, self.space = encoder, gym.spaces.Box(-np.inf, np.inf, shape, np.float32)

    def episodes(self, n: int) -> "Episodes":
        """Follows `n` environments, each through its own episodes."""
        return Episodes(self) if self._with_memory is None else _Carried(self, self._with_memory, n)

    def as_rows(self, observations: Any) -> NDArray[Any]:
        columns = leaves(observations)
        for part in self._parts:
            if part.layout and (
                move := channel_move(part, np.shape(columns.get(part.key, ()))[1:])
            ):
                columns[part.key] = np.moveaxis(columns[part.key], *move)
        return from_columns(columns)

    def batch(self, observations: Any) -> NDArray[np.float32]:
        return self._encode(self.as_rows(observations)).astype(np.float32)

    def one(self, observation: Any) -> NDArray[np.float32]:
        return self.batch(columns_of(stack([observation])))[0]


class Episodes:
    """What a wrapper tells an encoder, in this order. This one has no state to carry."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding

    def reset(self, observations: Any, mask: Any = None) -> NDArray[np.float32]:
        """All environments' observations, after those in `mask`, or all, were reset."""
        return self._encoding.batch(observations)

    def act(self, actions: Any) -> None:
        """All environments' actions, before they step."""

    def last(self, i: int, observation: Any) -> NDArray[np.float32]:
        """The observation that ended environment `i`'s episode, if it has been reset since."""
        return self._encoding.one(observation)

    def step(self, observations: Any, starts: Any) -> NDArray[np.float32]:
        """All environments' observations, of which `starts` are the first of an episode."""
        return self._encoding.batch(observations)


class _Carried(Episodes):
    def __init__(self, encoding: Encoding, encoder: Encoder, n: int) -> None:
        super().__init__(encoding)
        self._encoder, self._state = encoder, encoder.initial_state(n)
        self._latents = np.zeros((n, encoder.n_latents), np.float32)
        self._actions = encoder.previous.any_actions(n, encoder.device)

    def reset(self, observations: Any, mask: Any = None) -> NDArray[np.float32]:
        rows = np.arange(len(self._state)) if mask is None else np.flatnonzero(mask)
        self._state[rows] = 0
        found = self._advanced(self._encoding.as_rows(observations)[rows], rows)
        self._latents[rows], self._state[rows] = found
        return self._latents.copy()

    def act(self, actions: Any) -> None:
        if parts := self._encoder.previous.parts:
            columns = leaves(actions) if parts[0].key else {"": actions}
            self._actions = self._encoder.previous.checked(from_columns(columns))

    def last(self, i: int, observation: Any) -> NDArray[np.float32]:
        return self._advanced(self._encoding.as_rows(columns_of(stack([observation]))), [i])[0][0]

    def step(self, observations: Any, starts: Any) -> NDArray[np.float32]:
        self._state[np.flatnonzero(starts)] = 0
        found = self._advanced(self._encoding.as_rows(observations), slice(None))
        self._latents, self._state = found
        return self._latents.copy()

    def _advanced(self, observations: NDArray[Any], rows: Any) -> tuple[Any, torch.Tensor]:
        encoder, actions = self._encoder, {key: a[rows] for key, a in self._actions.items()}
        with undisturbed(encoder) if encoder.training else torch.no_grad():
            columns = encoder.inputs.checked(observations)
            latents, state = encoder.step(columns, actions, self._state[rows])
        return latents.cpu().numpy(), state
