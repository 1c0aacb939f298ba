"""An encoder as an observation wrapper."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from statemetric.buffers.observations import columns_of, stack
from statemetric.envs.groups import autoreset_mode, is_environment, is_sb3
from statemetric.errors import InputError
from statemetric.integrations.encoding import Encoding


class _Single(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env[Any, Any], encoder: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, encoder=encoder, _disable_deepcopy=True)
        gym.ObservationWrapper.__init__(self, env)
        self._encoding = Encoding(encoder, env, env.observation_space)
        self.observation_space, self._episodes = self._encoding.space, self._encoding.episodes(1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._episodes.reset(_batch_of(observation))[0], info

    def step(self, action: Any) -> Any:
        self._episodes.act([action] if self.action_space.shape is not None else _batch_of(action))
        observation, *outcome = self.env.step(action)
        return self._episodes.step(_batch_of(observation), False)[0], *outcome

    def observation(self, observation: Any) -> NDArray[np.float32]:
        return self._encoding.one(observation)


def _batch_of(one: Any) -> dict[str, NDArray[Any]]:
    return columns_of(stack([one]))


class _Vector(VectorWrapper):
    """Gymnasium's own vector observation wrapper refuses same-step autoreset."""

    def __init__(self, env: VectorEnv[Any, Any, Any], encoder: Any) -> None:
        super().__init__(env)
        encoding = Encoding(encoder, env, env.single_observation_space)
        self.single_observation_space = encoding.space
        self.observation_space = batch_space(encoding.space, env.num_envs)
        self._episodes, self._mode = encoding.episodes(env.num_envs), autoreset_mode(env)
        self._over = np.zeros(env.num_envs, bool)  # their episodes ended in the last step

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        mask = (arguments.get("options") or {}).get("reset_mask")  # `reset` takes it out
        observations, info = self.env.reset(**arguments)
        self._over[slice(None) if mask is None else mask] = False
        return self._episodes.reset(observations, mask), info

    def step(self, actions: Any) -> Any:
        self._episodes.act(actions)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        over = np.logical_or(terminated, truncated)
        starts, self._over = over if self._mode is AutoresetMode.SAME_STEP else self._over, over
        if isinstance(info, list):  # after DictInfoToList
            for i in [i for i, own in enumerate(info) if "final_obs" in own]:
                info[i]["final_obs"] = self._episodes.last(i, info[i]["final_obs"])
        elif "final_obs" in info:  # ALE gives a batch of frames here, and no mask
            last = np.full(self.num_envs, None)
            for i in np.flatnonzero(over).tolist():
                last[i] = self._episodes.last(i, info["final_obs"][i])
            info = info | {"final_obs": last}
        return self._episodes.step(observations, starts), rewards, terminated, truncated, info


def encode_observations(env: Any, encoder: Any) -> Any:
    """Wrap an environment so that its observations are an encoder's latents.

    An encoder with memory gets a state for each environment, which is cleared at every reset.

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
