"""An encoder as an observation wrapper."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from statemetric.envs.groups import is_environment, is_sb3
from statemetric.errors import InputError
from statemetric.integrations.encoding import Encoding


class _Single(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any], encoder: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, encoder=encoder, _disable_deepcopy=True)
        gym.ObservationWrapper.__init__(self, env)
        self._encoding = Encoding(encoder, env, env.observation_space)
        self.observation_space = self._encoding.space

    def observation(self, observation: Any) -> NDArray[np.float32]:
        return self._encoding.one(observation)


class _Vector(VectorWrapper):
    """Gymnasium's own vector observation wrapper refuses same-step autoreset."""

    def __init__(self, env: VectorEnv[Any, Any, Any], encoder: Any) -> None:
        super().__init__(env)
        self._encoding = Encoding(encoder, env, env.single_observation_space)
        self.single_observation_space = self._encoding.space
        self.observation_space = batch_space(self._encoding.space, env.num_envs)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observations, info = self.env.reset(**arguments)
        return self._encoding.batch(observations), info

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if isinstance(info, list):  # after DictInfoToList
            for own in filter(lambda own: "final_obs" in own, info):
                own["final_obs"] = self._encoding.one(own["final_obs"])
        elif "final_obs" in info:  # ALE gives a batch of frames here, and no mask
            last = np.full(self.num_envs, None)
            for i in np.flatnonzero(np.logical_or(terminated, truncated)):
                last[i] = self._encoding.one(info["final_obs"][i])
            info = info | {"final_obs": last}
        return self._encoding.batch(observations), rewards, terminated, truncated, info


def encode_observations(env: Any, encoder: Any) -> Any:
    """Wrap an environment so that its observations are an encoder's latents.

    Args:
        env: A single environment, or a vector environment of Gymnasium or Stable-Baselines3.
        encoder: An `Encoder` or its path, a pretrained model as "hf:NAME", a torch module, or any
            function from a batch of observations to an array.

    Returns:
        The same kind of environment, with a `Box` observation space of float32 latents.
    """
    if not is_environment(env):
        raise InputError(f"Expected an environment, not {env!r:.60}. See make_env.")
    if is_sb3(env, "VecEnv"):
        from statemetric.integrations.sb3 import VecEncoded

        return VecEncoded(env, Encoding(encoder, env, env.observation_space))
    return (_Vector if isinstance(env, VectorEnv) else _Single)(env, encoder)
