"""Stable-Baselines3's SAC, for continuous actions."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch

from statemetric.agents.batched import OffPolicyAgent, RunBatch
from statemetric.agents.evaluation import Policy
from statemetric.agents.task import Env
from statemetric.encoders.networks import seeded
from statemetric.envs.checks import check_step
from statemetric.envs.finite import env_name
from statemetric.errors import import_extra


class SACSettings(NamedTuple):
    steps: int = 8000
    hidden: int = 64  # units in each of two layers
    batch: int = 128
    rate: float = 2e-3
    gamma: float = 0.98
    capacity: int = 50_000
    warmup: int = 500
    update_every: int = 2
    tau: float = 0.02  # of the target networks' moving average


@dataclass(frozen=True)
class SACAgent(OffPolicyAgent):
    kind = "SAC"
    settings: SACSettings = SACSettings()  # noqa: RUF009

    def train(self, batch: RunBatch) -> Iterator[list[Policy]]:
        models = [self.model(env, n, batch) for env, n in zip(batch.envs, batch.seeds, strict=True)]
        for step in self.eval_steps:
            for model in models:
                if step > model.num_timesteps:
                    with seeded(model.seed + step):
                        model.learn(step - model.num_timesteps, reset_num_timesteps=False)
            yield [_frozen(model) for model in models]

    def model(self, env: Env, seed: int, batch: RunBatch) -> Any:
        s, transform, name = self.settings, batch.transform, env_name(env)
        space = gym.spaces.Box(-np.inf, np.inf, transform([env.reset(seed=seed)[0]]).shape[1:])
        env = gym.wrappers.TransformObservation(env, lambda obs: transform([obs])[0], space)
        with seeded(seed):
            model = import_extra("stable_baselines3", "sb3").SAC(
                "MlpPolicy",
                gym.wrappers.TransformReward(env, lambda reward: check_step(name, None, reward)),
                learning_rate=s.rate,
                buffer_size=batch.capacity,
                learning_starts=s.warmup,
                batch_size=s.batch,
                tau=s.tau,
                gamma=s.gamma,
                train_freq=s.update_every,
                policy_kwargs={"net_arch": [s.hidden, s.hidden]},
                seed=seed,
                device="cpu",
            )
        for obs, next_obs, action, reward, terminated in zip(*batch.replay or (), strict=True):
            scaled = model.policy.scale_action(action.reshape(model.action_space.shape))
            model.replay_buffer.add(obs, next_obs, scaled, reward, terminated, [{}])
        return model


def _frozen(model: Any) -> Policy:
    actor, shape = model.actor, model.action_space.shape
    mean = copy.deepcopy(torch.nn.Sequential(actor.latent_pi, actor.mu, torch.nn.Tanh()))
    mean.requires_grad_(False)
    return lambda inputs: actor.unscale_action(mean(torch.tensor(inputs)).numpy().reshape(shape))
