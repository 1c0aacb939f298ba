"""The DQN in torch: the reference for the compiled ones, and Albers' loss in any environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear, mse_loss

from statemetric.agents.replay import replay_capacity
from statemetric.agents.settings import BisimulationLoss, DQNSettings, Weights
from statemetric.learn.losses import bisimulation_loss

Features = Callable[[Any], NDArray[np.float32]]  # of one observation


class Learner:
    """The network, its target network and its optimiser."""

    def __init__(self, weights: Weights, settings: DQNSettings, units: str = "relu") -> None:
        self.settings, self.units = settings, units
        self._online = [torch.tensor(w) for w in weights]
        trained = [w.requires_grad_() for w in self._online[2 if settings.frozen else 0 :]]
        self._optimiser = torch.optim.Adam(trained, settings.rate, fused=True)
        self.weights = Weights(*(w.detach().numpy() for w in self._online))  # views, always current
        self.update_target()

    def update_target(self) -> None:
        self._target = self.weights.copy()

    def hidden(self, inputs: NDArray[np.float32]) -> Tensor:
        sums = torch.addmm(self._online[1], torch.from_numpy(inputs), self._online[0])
        return sums if self.units == "linear" else getattr(torch, self.units)(sums)

    @torch.enable_grad()
    def update(
        self,
        inputs: NDArray[np.float32],
        actions: NDArray[np.int64],
        rewards: NDArray[np.float32],
        next_inputs: NDArray[np.float32],
        terminated: NDArray[np.bool_],
        rate: float,
        extra: Tensor | None = None,
    ) -> None:
        next_values = self._target.values(next_inputs, self.units).max(1)
        future = self.settings.gamma * next_values * ~terminated
        values = linear(self.hidden(inputs), *self._online[2:])
        chosen = values.gather(1, torch.from_numpy(actions)[:, None])[:, 0]
        loss = mse_loss(chosen, torch.from_numpy(rewards + future))
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        (loss if extra is None else loss + extra).backward()
        self._optimiser.step()

    def bisimulation_term(self, inputs: NDArray[np.float32], distances: NDArray[Any]) -> Tensor:
        return bisimulation_loss(self.hidden(inputs), torch.from_numpy(distances)) / len(inputs)


class PlainDQN:
    """With a `loss`, `state_of(observation, info)` gives the state of each input."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        features: Features,
        settings: DQNSettings,
        seed: int,
        loss: BisimulationLoss | None = None,
        state_of: Callable[[Any, dict[str, Any]], Any] = lambda observation, info: 0,
        *,
        by_episode: bool = False,
    ) -> None:
        assert isinstance(env.action_space, gym.spaces.Discrete)
        self.env, self.features, self.settings = env, features, settings
        self._loss, self._state_of = loss, state_of
        self._first_action, self._n_actions = int(env.action_space.start), int(env.action_space.n)
        self._rng, self._by_episode = np.random.default_rng(seed), by_episode
        self.step, self.returns, self._return, self._updated = 0, list[float](), 0.0, -1
        self._observe(*env.reset(seed=seed))
        size = len(self._input)
        start = Weights.initial(size, settings.hidden, self._n_actions, self._rng)
        self.learner = Learner(start, settings)
        self.weights = self.learner.weights
        capacity = replay_capacity(settings.capacity, size)
        capacity = capacity if by_episode else min(capacity, settings.steps)
        vector = (np.float32, (size,))
        self._replay = [
            np.zeros(capacity, kind)
            for kind in (vector, np.int64, np.float32, vector, bool, np.int64)
        ]

    @property
    def time(self) -> int:
        return len(self.returns) if self._by_episode else self.step

    def act(self, observation: Any) -> int:
        return self._first_action + int(self.weights.greedy(self.features(observation)))

    def _observe(self, observation: Any, info: dict[str, Any]) -> None:
        self._input, self._state = self.features(observation), self._state_of(observation, info)

    def _explore(self, epsilon: float) -> None:
        if self._rng.random() < epsilon:
            action = int(self._rng.integers(self._n_actions))
        else:
            action = int(self.weights.greedy(self._input))
        obs, state = self._input, self._state
        observation, reward, terminated, truncated, info = self.env.step(
            self._first_action + action
        )
        self._observe(observation, info)
        scaled = self.settings.reward_scale * float(reward)
        for column, value in zip(
            self._replay, (obs, action, scaled, self._input, terminated, state), strict=True
        ):
            column[self.step % len(column)] = value
        self._return += scaled
        if terminated or truncated:
            self.returns.append(self._return)
            self._return = 0.0
            self._observe(*self.env.reset())

    @torch.enable_grad()
    def _learn(self, done: float) -> None:
        s, loss = self.settings, self._loss
        rows = self._rng.integers(min(self.step + 1, len(self._replay[0])), size=s.batch)
        inputs, actions, rewards, next_inputs, terminated, states = (c[rows] for c in self._replay)

        extra = None
        if loss and done < loss.until:
            term = self.learner.bisimulation_term(inputs, loss.distances[np.ix_(states, states)])
            extra = loss.weight * (1 - done / loss.until) * term
        rate = s.rate + (s.final_rate - s.rate) * done
        self.learner.update(inputs, actions, rewards, next_inputs, terminated, rate, extra)

    def advance(self, until: int) -> None:
        s = self.settings
        while (time := self.time) < until:
            done = time / s.steps
            if time % s.target_every == 0 and time > self._updated:
                self.learner.update_target()
                self._updated = time
            epsilon = max(s.final_epsilon, 1 - (1 - s.final_epsilon) * done / s.exploration)
            self._explore(1.0 if time < s.warmup else epsilon)
            if time >= s.warmup and self.step % s.update_every == 0:
                self._learn(done)
            self.step += 1
