"""An encoder as a Gymnasium observation wrapper."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, create_empty_array
from numpy.typing import NDArray

from statemetric.buffers.observations import from_columns, leaves, stack
from statemetric.encoders.encoder import as_function


class _Encoding:
    def __init__(self, encoder: Any, space: gym.Space[Any]) -> None:
        self._encode = as_function(encoder)
        size = self.batch(create_empty_array(space, 1)).shape[1]
        self.space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)

    def batch(self, observations: Any) -> NDArray[np.float32]:
        return self._encode(from_columns(leaves(observations))).astype(np.float32)

    def one(self, observation: Any) -> NDArray[np.float32]:
        return self._encode(stack([observation]))[0].astype(np.float32)


class _Single(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any], encoder: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, encoder=encoder, _disable_deepcopy=True)
        gym.ObservationWrapper.__init__(self, env)
        self._encoding = _Encoding(encoder, env.observation_space)
        self.observation_space = self._encoding.space

    def observation(self, observation: Any) -> NDArray[np.float32]:
        return self._encoding.one(observation)


class _Vector(VectorWrapper):
    """Gymnasium's own vector observation wrapper refuses same-step autoreset."""

    def __init__(self, env: VectorEnv[Any, Any, Any], encoder: Any) -> None:
        super().__init__(env)
        self._encoding = _Encoding(encoder, env.single_observation_space)
        self.single_observation_space = self._encoding.space
        self.observation_space = batch_space(self._encoding.space, env.num_envs)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(**arguments)
        return self._encoding.batch(observations), info

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        for i in np.flatnonzero(info.get("_final_obs", ())):
            info["final_obs"][i] = self._encoding.one(info["final_obs"][i])
        return self._encoding.batch(observations), rewards, terminated, truncated, info


def encode_observations(env: Any, encoder: Any) -> Any:
    """Wrap a single or vector environment so that it shows latents.

    `encoder` is an `Encoder`, the path of one, a torch module, or any function on batches.
    """
    return (_Vector if isinstance(env, VectorEnv) else _Single)(env, encoder)
