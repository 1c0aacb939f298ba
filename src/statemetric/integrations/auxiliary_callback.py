"""An auxiliary loss inside a Stable-Baselines3 agent."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor, nn

from statemetric.buffers.observations import leaves
from statemetric.errors import InputError, check_count, notice
from statemetric.integrations.auxiliary import WARMUP_STEPS, Auxiliary, live_method
from statemetric.learn.method import Method


class _Torso(nn.Module):
    """The policy up to the layer that its action comes from. It shares the policy's weights."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        if isinstance(policy, DQNPolicy):
            parts = policy.q_net.features_extractor, policy.q_net.q_net[:-1]
        elif isinstance(policy, ActorCriticPolicy) and not hasattr(policy, "lstm_actor"):
            parts = policy.pi_features_extractor, policy.mlp_extractor.policy_net
        else:
            raise InputError(
                f"AuxiliaryCallback works with DQN, PPO and A2C, not with {type(policy).__name__}. "
                "Give the network to sm.Auxiliary instead."
            )
        self.layers = nn.Sequential(*parts)
        self._space, self._scaled = policy.observation_space, policy.normalize_images

    def forward(self, observations: Any) -> Tensor:
        return self.layers(preprocess_obs(observations, self._space, self._scaled))


class AuxiliaryCallback(BaseCallback):
    """Trains the layer that a DQN's, PPO's or A2C's action comes from by a method, too.

    Updates are made between rollouts, so PPO's data stays on-policy. The loss's terms are logged
    under `auxiliary/`.

    Args:
        method: A name or a `Method`. It must need no metric and no true factors.
        every: Environment steps per update.
        capacity: The number of recent transitions that batches are sampled from.
        seed: Seeds the method's heads and batches.
        **settings: The method's, with the defaults of `Auxiliary`.
    """

    def __init__(
        self,
        method: str | Method,
        *,
        every: int = 4,
        capacity: int = 10_000,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__()
        check_count("every", every)
        self._method, self._every = live_method(method, settings), every
        self._options = {"capacity": capacity, "seed": seed}
        self._policy: Any = None

    @property
    def curve(self) -> list[dict[str, float]]:
        """The loss's terms at regular intervals, each with its "step"."""
        return [] if self._policy is None else self._auxiliary.curve

    def _init_callback(self) -> None:
        if self._policy is not self.model.policy:  # a second `learn` goes on where it was
            torso = _Torso(self.model.policy)
            self._auxiliary = Auxiliary(
                self._method, torso, self.training_env, "", every=None, **self._options
            )
            self._policy = self.model.policy

    def _on_step(self) -> bool:
        dones, infos = self.locals["dones"], self.locals["infos"]
        next_obs = leaves(copy.deepcopy(self.locals["new_obs"]))
        for i in np.flatnonzero(dones):
            for key, last in leaves(infos[i]["terminal_observation"]).items():
                next_obs[key][i] = last
        truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos])
        obs, rewards = self.model._last_obs, self.locals["rewards"]
        actions = self.locals.get("clipped_actions", self.locals["actions"])
        self._auxiliary.observe(obs, actions, rewards, next_obs, dones & ~truncated, truncated)
        return True

    def _on_rollout_start(self) -> None:
        for name, value in self._auxiliary.catch_up(self._every).items():
            self.logger.record(f"auxiliary/{name}", value)

    def _on_training_end(self) -> None:
        if not self.curve:
            notice(
                f"{self._method.name} made no update: they come between rollouts, after the "
                f"first {WARMUP_STEPS} steps. Learn for longer."
            )
