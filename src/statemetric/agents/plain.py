"""The DQN in torch: the reference for the compiled ones, and Albers' loss in any environment."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear, mse_loss

from statemetric.agents.settings import BisimulationLoss, DQNSettings, Weights
from statemetric.learn.losses import bisimulation_loss

MOST_REPLAY_BYTES = 512 << 20
Features = Callable[[Any], NDArray[np.float32]]  # of one observation


class Learner:
    """The network, its target network and its optimiser."""

    def __init__(self, weights: Weights, settings: DQNSettings) -> None:
        self.settings = settings
        self._online = [torch.tensor(w) for w in weights]
        trained = [w.requires_grad_() for w in self._online[2 if settings.frozen else 0 :]]
        self._optimiser = torch.optim.Adam(trained, settings.rate, fused=True)
        self.weights = Weights(*(w.detach().numpy() for w in self._online))  # views, always current
        self.update_target()

    def update_target(self) -> None:
        self._target = self.weights.copy()

    def hidden(self, inputs: NDArray[np.float32]) -> Tensor:
        return torch.addmm(self._online[1], torch.from_numpy(inputs), self._online[0]).relu()

    @torch.enable_grad()
    def update(
        self,
        inputs: NDArray[np.float32],
        actions: NDArray[np.int64],
        rewards: NDArray[np.float32],
        next_inputs: NDArray[np.float32],
        ended: NDArray[np.bool_],
        rate: float,
        extra: Callable[[], Tensor] | None = None,
    ) -> None:
        future = self.settings.gamma * self._target.values(next_inputs).max(1) * ~ended
        values = linear(self.hidden(inputs), *self._online[2:])
        chosen = values.gather(1, torch.from_numpy(actions)[:, None])[:, 0]
        loss = mse_loss(chosen, torch.from_numpy(rewards + future))
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.zero_grad()
        (loss if extra is None else loss + extra()).backward()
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
    ) -> None:
        assert isinstance(env.action_space, gym.spaces.Discrete)
        self.env, self.features, self.settings = env, features, settings
        self._loss, self._state_of = loss, state_of
        self._first_action, self._n_actions = int(env.action_space.start), int(env.action_space.n)
        self._rng, self.step = np.random.default_rng(seed), 0
        self._see(*env.reset(seed=seed))
        size = len(self._input)
        self.learner = Learner(
            Weights.initial(size, settings.hidden, self._n_actions, self._rng), settings
        )
        capacity = min(settings.capacity, settings.steps, MOST_REPLAY_BYTES // (8 * size))
        vector = (np.float32, (size,))
        self._replay = [
            np.zeros(capacity, kind)
            for kind in (vector, np.int64, np.float32, vector, bool, np.int64)
        ]

    @property
    def weights(self) -> Weights:
        return self.learner.weights

    def act(self, observation: Any) -> int:
        return self._first_action + int(self.weights.values(self.features(observation)).argmax())

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        self._input, self._state = self.features(observation), self._state_of(observation, info)

    def _explore(self, epsilon: float) -> None:
        if self._rng.random() < epsilon:
            action = int(self._rng.integers(self._n_actions))
        else:
            action = int(self.weights.values(self._input).argmax())
        before, state = self._input, self._state
        observation, reward, terminated, truncated, info = self.env.step(
            self._first_action + action
        )
        self._see(observation, info)
        paid = self.settings.reward_scale * float(reward)
        for column, value in zip(
            self._replay, (before, action, paid, self._input, terminated, state), strict=True
        ):
            column[self.step % len(column)] = value
        if terminated or truncated:
            self._see(*self.env.reset())

    def _learn(self, done: float) -> None:
        s, loss = self.settings, self._loss
        rows = self._rng.integers(min(self.step + 1, len(self._replay[0])), size=s.batch)
        inputs, actions, rewards, next_inputs, ended, states = (c[rows] for c in self._replay)

        def auxiliary() -> Tensor:
            assert loss is not None
            term = self.learner.bisimulation_term(inputs, loss.distances[np.ix_(states, states)])
            return loss.weight * (1 - done / loss.until) * term

        extra = auxiliary if loss and done < loss.until else None
        rate = s.rate + (s.final_rate - s.rate) * done
        self.learner.update(inputs, actions, rewards, next_inputs, ended, rate, extra)

    def advance(self, until: int) -> None:
        s = self.settings
        while self.step < until:
            done = self.step / s.steps
            if self.step % s.target_every == 0:
                self.learner.update_target()
            epsilon = max(s.final_epsilon, 1 - (1 - s.final_epsilon) * done / s.exploration)
            self._explore(1.0 if self.step < s.warmup else epsilon)
            if self.step >= s.warmup and self.step % s.update_every == 0:
                self._learn(done)
            self.step += 1
