"""What Stable-Baselines3 does to observations between an environment and a network."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common import vec_env
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

from statemetric.buffers.observations import columns_of, from_columns, leaves
from statemetric.envs.finite import wrappers_of
from statemetric.errors import InputError
from statemetric.integrations.encoding import discrete_parts

Columns = dict[str, NDArray[Any]]  # a batch per part of a Dict; a lone array has the key ""
Shapes = Mapping[str, tuple[int, ...]]
STAGES = (VecNormalize, VecTransposeImage, VecFrameStack, vec_env.VecExtractDictObs)
PASSIVE = (vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder)


def vector_wrappers(env: Any) -> list[Any]:
    """From the inside out, without those that only log or check."""
    if not isinstance(env, vec_env.VecEnvWrapper):
        return []
    return vector_wrappers(env.venv) + ([] if isinstance(env, PASSIVE) else [env])


def shapes_of(space: spaces.Space[Any]) -> Shapes:
    """Text is left out, as it is of a buffer."""
    return {key: part.shape for key, part in leaves(space).items() if part.shape is not None}


def _fits(shapes: Shapes, space: spaces.Space[Any]) -> bool:
    return all(
        key in shapes and (shapes[key] == shape or {shapes[key], shape} == {(), (1,)})
        for key, shape in shapes_of(space).items()
    )


def _check_shapes(shapes: Shapes, network: spaces.Space[Any]) -> None:
    images = {key for key, part in leaves(network).items() if is_image_space(part)}
    transposed = {k: (s[-1], *s[:-1]) if s and k in images else s for k, s in shapes.items()}
    if not _fits(shapes, network) and not _fits(transposed, network):  # a policy transposes images
        found, wanted = (s.get("", s) for s in (shapes, shapes_of(network)))
        raise InputError(
            f"The observations have shape {found}, but the agent reads {wanted}. Load the "
            "agent with env= set to its training environment, with any VecFrameStack, and "
            "give observations of that environment."
        )


def normalises(wrapper: Any) -> bool:
    return isinstance(wrapper, VecNormalize) and wrapper.norm_obs


def _stackers(stage: Any) -> dict[str, Any]:
    return getattr(stage.stacked_obs, "sub_stacked_observations", {"": stage.stacked_obs})


def normalisers(wrappers: Sequence[Any]) -> list[VecNormalize]:
    return [wrapper for wrapper in wrappers if isinstance(wrapper, VecNormalize)]


def has_channels_first(space: spaces.Space[Any]) -> bool:
    images = filter(is_image_space, leaves(space).values())
    return any(map(is_image_space_channels_first, images))


def channels_last(observations: NDArray[Any], wrappers: Sequence[Any]) -> NDArray[Any]:
    """Undo any `VecTransposeImage` among the wrappers."""
    transposing = (w for w in wrappers if isinstance(w, VecTransposeImage) and not w.skip)
    if not (keys := {key for w in transposing for key in getattr(w, "image_space_keys", [""])}):
        return observations
    columns = columns_of(observations)
    moved = {key: np.moveaxis(columns[key], 1, -1) for key in keys & columns.keys()}
    return np.ascontiguousarray(from_columns(columns | moved))


class Pipeline:
    """Wrappers, replayed on observations of the given shapes. The wrappers are never changed.

    Observations enter at the first wrapper that they fit: they may be single frames or stacks,
    channels last or first. They are taken never to have been normalised.
    """

    def __init__(self, wrappers: Sequence[Any], shapes: Shapes, network: spaces.Space[Any] | None):
        stages = [wrapper for wrapper in wrappers if isinstance(wrapper, STAGES)]
        fitting = (i for i, s in enumerate(stages) if _fits(shapes, s.venv.observation_space))
        entry = next(fitting, len(stages))
        passed, self._stages = stages[:entry], stages[entry:]
        self._network, self._stacks = network, dict[Any, NDArray[Any]]()
        self._discrete = [] if network is None else discrete_parts(network)
        self.space = self._stages[0].venv.observation_space if self._stages else network
        # Whether what the network sees depends on earlier observations.
        self.stacks = any(isinstance(stage, VecFrameStack) for stage in self._stages)
        if network is not None and not self._stages:
            _check_shapes(shapes, network)
        # Frames that are normalised before they are stacked must be taken apart again.
        self._restacking = list(dropwhile(lambda stage: not normalises(stage), passed))
        if self._restacking and list(map(type, self._restacking[1:])) != [VecFrameStack]:
            raise InputError(
                f"The agent's VecNormalize reads {self._restacking[0].venv.observation_space}, "
                "which these observations do not fit. Give them as the environment does."
            )

    def __call__(self, observations: Any, starts: NDArray[np.bool_] | None = None) -> Any:
        """One step of each of some environments. `starts` marks the first steps of episodes."""
        columns = leaves(observations)
        columns = self._restacked(columns) if self._restacking else columns
        columns = self._replay(self._stages, columns, starts)
        if self._network is not None:
            columns = {key: columns[key] for key in leaves(self._network)}
            for part in self._discrete:
                if not part.holds(column := columns[part.key]):
                    odd = next(row for row in column[::-1] if not part.holds(row[None]))
                    raise InputError(
                        f"An observation is {odd}, but the agent reads {self._network}. "
                        "Give observations of its training environment."
                    )
        return columns.get("", columns)

    def _replay(self, stages: Sequence[Any], columns: Columns, starts: Any) -> Columns:
        for stage in stages:
            if isinstance(stage, VecFrameStack):
                each = _stackers(stage).items()
                columns = {key: self._pushed(one, columns[key], starts) for key, one in each}
            elif isinstance(stage, vec_env.VecExtractDictObs):
                columns = {"": columns[stage.key]}
            elif isinstance(stage, VecNormalize):
                columns = leaves(stage.normalize_obs(columns.get("", columns)))
            else:
                columns = leaves(stage.transpose_observations(columns.get("", columns)))
        return columns

    def _pushed(self, stacker: Any, frames: NDArray[Any], starts: Any) -> NDArray[Any]:
        axis, previous = stacker.stack_dimension, self._stacks.get(stacker)
        if previous is None or starts.all():
            previous = np.zeros((len(frames), *stacker.stacked_shape), frames.dtype)
        kept = np.split(previous, [frames.shape[axis]], axis)[1].copy()
        kept[starts] = 0
        self._stacks[stacker] = np.concatenate([kept, frames], axis)
        return self._stacks[stacker]

    def _restacked(self, stacks: Columns) -> Columns:
        """A stack's leading zeros are from before its episode's start, and stay zeros."""
        each = _stackers(self._restacking[1])
        split = [np.split(stacks[k], one.n_stack, one.stack_dimension) for k, one in each.items()]
        starts = np.ones(len(split[0][0]), bool)
        for frame in zip(*split, strict=True):
            stacks = self._replay(self._restacking, dict(zip(each, frame, strict=True)), starts)
            starts &= ~np.hstack([part.reshape(len(part), -1) for part in frame]).any(1)
        return stacks

    def along(self, observations: NDArray[Any], starts: NDArray[np.bool_] | None) -> NDArray[Any]:
        """Consecutive rows of episodes. A later call goes on where this one ends."""
        if not self.stacks:
            return from_columns(leaves(self(columns_of(observations))))
        if starts is None:
            raise InputError(
                "The agent reads stacks of frames, and these are single frames in no known order. "
                "Give stacks, as collect records them in the agent's environment, or a Buffer."
            )
        steps = zip(observations[:, None], starts[:, None], strict=True)
        return np.concatenate([from_columns(leaves(self(columns_of(o), s))) for o, s in steps])


def gym_wrappers(env: Any) -> list[Any]:
    """Those of a single environment or of a vector's first, unless that is in another process."""
    return wrappers_of(getattr(getattr(env, "unwrapped", None), "envs", [env])[0])
