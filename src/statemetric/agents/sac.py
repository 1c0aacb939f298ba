"""Stable-Baselines3's SAC, for continuous actions."""

import copy
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from statemetric.agents.past import Past
from statemetric.agents.protocol import Policy
from statemetric.agents.senses import Env, Senses
from statemetric.agents.settings import DQNSettings
from statemetric.envs.checks import check_step
from statemetric.envs.finite import env_name
from statemetric.errors import import_extra

SETTINGS = DQNSettings(steps=8000, batch=128, rate=2e-3, gamma=0.98, update_every=2)


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    """Stable-Baselines3 seeds and draws from all three."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


class SoftActorCritics:
    def __init__(
        self,
        envs: Sequence[Env],
        senses: Senses,
        settings: DQNSettings,
        seeds: Sequence[int],
        past: Past | None = None,
    ) -> None:
        self._seeds = [seed % 2**31 for seed in seeds]
        with _global_generators_restored():
            pairs = zip(envs, self._seeds, strict=True)
            self._models = [_model(env, senses, settings, seed) for env, seed in pairs]
        for model in self._models:
            for before, after, action, reward, ended in zip(*past or (), strict=True):
                scaled = model.policy.scale_action(action.reshape(model.action_space.shape))
                model.replay_buffer.add(before, after, scaled, reward, ended, [{}])

    def advance(self, until: int) -> None:
        from stable_baselines3.common.utils import set_random_seed

        for model, seed in zip(self._models, self._seeds, strict=True):
            if until > model.num_timesteps:
                with _global_generators_restored():
                    set_random_seed(seed + until)
                    model.learn(until - model.num_timesteps, reset_num_timesteps=False)

    def greedy(self) -> list[Policy]:
        return [_frozen(model) for model in self._models]


def _model(env: Env, senses: Senses, s: DQNSettings, seed: int) -> Any:
    size, name = senses([env.reset(seed=seed)[0]]).shape[1], env_name(env)
    seen: Env = gym.wrappers.TransformObservation(
        env, lambda observation: senses([observation])[0], gym.spaces.Box(-np.inf, np.inf, (size,))
    )
    return import_extra("stable_baselines3", "sb3").SAC(
        "MlpPolicy",
        gym.wrappers.TransformReward(seen, lambda reward: check_step(name, None, reward)),
        learning_rate=s.rate,
        buffer_size=s.capacity,
        learning_starts=s.warmup,
        batch_size=s.batch,
        tau=0.02,
        gamma=s.gamma,
        train_freq=s.update_every,
        policy_kwargs={"net_arch": [s.hidden, s.hidden]},
        seed=seed,
        device="cpu",
    )


def _frozen(model: Any) -> Policy:
    actor, shape = model.actor, model.action_space.shape
    mean = copy.deepcopy(torch.nn.Sequential(actor.latent_pi, actor.mu, torch.nn.Tanh()))
    mean.requires_grad_(False)
    return lambda inputs: actor.unscale_action(mean(torch.tensor(inputs)).numpy().reshape(shape))
