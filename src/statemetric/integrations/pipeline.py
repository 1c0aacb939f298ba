"""What Stable-Baselines3 does to observations between an environment and a network."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import ObservationWrapper, spaces
from numpy.typing import NDArray
from stable_baselines3.common import vec_env
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    VecExtractDictObs,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from statemetric.buffers.observations import columns_of, from_columns, leaves
from statemetric.envs.finite import names_of, wrappers_of
from statemetric.errors import InputError, notice

Columns = dict[str, NDArray[Any]]  # a batch per part of a Dict; a lone array has the key ""
Shapes = Mapping[str, tuple[int, ...]]
STAGES = (VecNormalize, VecTransposeImage, VecFrameStack, VecExtractDictObs)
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


def _stackers(stage: VecFrameStack) -> dict[str, Any]:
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


def _stateless(stage: Any, columns: Columns) -> Columns:
    if isinstance(stage, VecExtractDictObs):
        return {"": columns[stage.key]}
    change = (
        stage.normalize_obs if isinstance(stage, VecNormalize) else stage.transpose_observations
    )
    return leaves(change(columns.get("", columns)))


class Pipeline:
    """Wrappers, replayed on observations of the given shapes. The wrappers are never changed.

    Observations enter at the first wrapper that they fit: they may be single frames or stacks,
    channels last or first. They are taken never to have been normalised.
    """

    def __init__(self, wrappers: Sequence[Any], shapes: Shapes, network: spaces.Space[Any] | None):
        stages = [wrapper for wrapper in wrappers if isinstance(wrapper, STAGES)]
        fitting = (
            i for i, stage in enumerate(stages) if _fits(shapes, stage.venv.observation_space)
        )
        entry = next(fitting, len(stages))
        self._passed, self.stages = stages[:entry], stages[entry:]
        self._network, self._stacks = network, dict[tuple[int, str], NDArray[Any]]()
        if network is not None and not self.stages:
            self._check(shapes, network)

    @staticmethod
    def _check(shapes: Shapes, network: spaces.Space[Any]) -> None:
        images = {key for key, part in leaves(network).items() if is_image_space(part)}
        transposed = {k: (s[-1], *s[:-1]) if s and k in images else s for k, s in shapes.items()}
        if not _fits(shapes, network) and not _fits(
            transposed, network
        ):  # a policy transposes images
            found, wanted = (s.get("", s) for s in (shapes, shapes_of(network)))
            raise InputError(
                f"The observations have shape {found}, but the agent reads {wanted}. Load the "
                "agent with env= set to its training environment, with any VecFrameStack, and "
                "give observations of that environment."
            )

    @property
    def stacks(self) -> bool:
        """Whether what the network sees depends on earlier observations."""
        return any(isinstance(stage, VecFrameStack) for stage in self.stages)

    def _normalised_stacks(self, columns: Columns) -> Columns:
        """Stacks of raw frames, for an agent whose frames were normalised before stacking."""
        kinds = [type(stage) for stage in self._passed]
        if VecNormalize not in kinds or not self._passed[kinds.index(VecNormalize)].norm_obs:
            return columns
        normaliser, *later = self._passed[kinds.index(VecNormalize) :]
        if len(later) != 1 or not isinstance(later[0], VecFrameStack):
            raise InputError(
                f"The agent's VecNormalize reads {normaliser.venv.observation_space}, which "
                "these observations do not fit. Give them as the environment does."
            )
        axes = {key: stacker.stack_dimension for key, stacker in _stackers(later[0]).items()}
        count = later[0].stacked_obs.n_stack
        split = {key: np.split(columns[key], count, axis) for key, axis in axes.items()}
        joined: dict[str, list[NDArray[Any]]] = {key: [] for key in axes}
        started = np.zeros(len(next(iter(columns.values()))), bool)
        for i in range(count):  # zeros from before an episode's start stay zeros
            frame = {key: frames[i] for key, frames in split.items()}
            for column in frame.values():
                started |= column.reshape(len(started), -1).any(1) | (i == count - 1)
            for key, column in _stateless(normaliser, frame).items():
                joined[key].append((column.T * started).T)
        return {key: np.concatenate(joined[key], axis) for key, axis in axes.items()}

    def __call__(self, columns: Columns, starts: NDArray[np.bool_] | None = None) -> Columns:
        """One step of each of some environments. `starts` marks the first steps of episodes."""
        columns = self._normalised_stacks(columns)
        for i, stage in enumerate(self.stages):
            if isinstance(stage, VecFrameStack):
                columns = {
                    key: self._pushed((i, key), stacker, columns[key], starts)
                    for key, stacker in _stackers(stage).items()
                }
            else:
                columns = _stateless(stage, columns)
        if self._network is None:
            return columns
        parts = leaves(self._network)
        for key, space in parts.items():
            if isinstance(space, spaces.Discrete) and columns[key].max() >= space.n:
                raise InputError(
                    f"An observation is {columns[key].max()}, but the agent reads {space}. "
                    "Give observations of the environment that it was trained in."
                )
        return {key: columns[key] for key in parts}

    def _pushed(self, place: tuple[int, str], stacker: Any, frames: Any, starts: Any) -> Any:
        axis = stacker.stack_dimension
        if (previous := self._stacks.get(place)) is None:
            previous = np.zeros((len(frames), *stacker.stacked_shape), frames.dtype)
        kept = np.split(previous, [frames.shape[axis]], axis)[1]
        self._stacks[place] = stacked = np.concatenate([kept, frames], axis)
        np.split(stacked, [kept.shape[axis]], axis)[0][starts] = 0
        return stacked

    def along(self, observations: NDArray[Any], starts: NDArray[np.bool_] | None) -> NDArray[Any]:
        """Consecutive rows of episodes. A later call goes on where this one ends."""
        if not self.stacks:
            return from_columns(self(columns_of(observations)))
        if starts is None:
            raise InputError(
                "The agent reads stacks of frames, and these are single frames in no known order. "
                "Give stacks, as collect records them in the agent's environment, or a Buffer."
            )
        rows = (slice(i, i + 1) for i in range(len(starts)))
        return np.concatenate(
            [from_columns(self(columns_of(observations[row]), starts[row])) for row in rows]
        )


def _lost_its_normaliser(agent: Any) -> bool:
    """An agent's file keeps its last observation, but not its VecNormalize."""
    if isinstance(agent, OnPolicyAlgorithm):  # these keep an original only under a normaliser
        return agent._last_original_obs is not None
    if getattr(agent, "_last_obs", None) is None:
        return False
    last, original = leaves(agent._last_obs), leaves(agent._last_original_obs)

    def inside(batch: Any, space: Any) -> bool:
        return batch is not None and all(row in space for row in batch)

    return any(
        isinstance(space, spaces.Box)
        and inside(original.get(key), space) > inside(last[key], space)
        for key, space in leaves(agent.observation_space).items()
    )


def agent_wrappers(agent: Any, given: Any = None) -> list[Any]:
    """Those that an agent was trained under. One without an environment gets those of `given`."""
    env = agent.get_env() if hasattr(agent, "get_env") else None
    wrappers = vector_wrappers(given if env is None else env)
    if not normalisers(wrappers) and _lost_its_normaliser(agent):
        notice(
            "The agent was trained under VecNormalize and has been loaded without it, so it gets "
            "observations of a scale that it never saw. Load it with "
            "env=VecNormalize.load(path, env)."
        )
    return wrappers


def notice_missing(wrappers: Sequence[Any]) -> None:
    if wrappers:
        notice(
            f"The agent was trained under {names_of(wrappers)}, which is not applied here. If "
            "that changes observations or actions, use the agent's own environment."
        )


def notice_unseen_changes(agent: Any) -> None:
    """For observations from elsewhere: Gymnasium's wrappers are not replayed, and one that keeps
    the shape leaves no sign of whether it was applied."""
    members = getattr(getattr(agent.get_env(), "unwrapped", None), "envs", [])
    if unseen := names_of(
        wrapper
        for wrapper in (wrappers_of(members[0]) if members else [])
        if isinstance(wrapper, ObservationWrapper)
        and shapes_of(wrapper.observation_space) == shapes_of(wrapper.env.observation_space)
    ):
        notice(f"The agent was trained under {unseen}. Give observations that passed it too.")


def notice_normalised(env: Any) -> None:
    """For an encoder that is to read the observations of `env`."""
    if any(wrapper.norm_obs for wrapper in normalisers(vector_wrappers(env))):
        notice(
            "Under VecNormalize the encoder gets normalised observations, while buffers hold raw "
            "ones, so its latents are off. Pass norm_obs=False, or normalise after encoding: "
            "VecNormalize(encode_observations(env, encoder))."
        )
