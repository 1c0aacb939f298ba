"""SAC as an agent, in any environment whose actions are a bounded box."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray

from statemetric.agents.batched import Lockstep, OffPolicyAgent, RunBatch
from statemetric.agents.evaluation import Policy
from statemetric.agents.mlps import Layer, forward
from statemetric.agents.replay import NStepReplay
from statemetric.agents.sac_update import BatchedSACs, SACSettings, Sample
from statemetric.scores.values import LEAST_VARIANCE

STATISTICS_EVERY, STATISTICS_ROWS = 250, 4000  # steps; rows of the replay


@dataclass(frozen=True)
class SACAgent(OffPolicyAgent):
    kind = "SAC"
    settings: SACSettings = SACSettings()  # noqa: RUF009

    def train(self, batch: RunBatch) -> Iterator[list[Policy]]:
        learners = LockstepSACs(batch, self.settings)
        for step in self.eval_steps:
            learners.advance(step)
            yield [learners.greedy(run) for run in range(len(batch.seeds))]


class LockstepSACs:
    """Runs that step and update together. Each has its own replay and random numbers."""

    def __init__(self, batch: RunBatch, s: SACSettings) -> None:
        self.settings, self.step, self._envs = s, 0, Lockstep(batch)
        self._space = box = cast(Box, batch.envs[0].action_space)
        low, high = (np.ravel(side).astype(float) for side in (box.low, box.high))
        self._middle, self._reach = (high + low) / 2, (high - low) / 2
        self._rngs = [np.random.default_rng(seed) for seed in batch.seeds]
        runs, inputs = self._envs.inputs.shape
        self.sacs = BatchedSACs(inputs, len(low), s, self._rngs)
        self.replay = NStepReplay(runs, batch.capacity, inputs, len(low), s.gamma, s.n_step)
        self._mean, self._gain = (self._tensor(np.full((runs, 1, inputs), x)) for x in (0, 1))
        if (given := batch.replay) is not None:
            actions = given.actions.reshape(len(given.obs), -1) - self._middle
            actions = (actions / np.where(self._reach, self._reach, 1)).clip(-1, 1)
            rewards = s.reward_scale * given.rewards
            self.replay.fill(given._replace(actions=actions, rewards=rewards))
        self._warmup = max(s.warmup - self.replay.added, 0 if self.replay.added else 1)

    def _tensor(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(np.asarray(array, np.float32)).to(self.sacs.device)

    def _noise(self, rows: int) -> torch.Tensor:
        shape = rows, len(self._reach)
        return self._tensor([rng.standard_normal(shape, np.float32) for rng in self._rngs])

    def _scaled(self, action: NDArray[Any]) -> NDArray[Any]:
        box = self._space
        action = (self._middle + self._reach * action).reshape(box.shape)
        return (action if box.low.dtype.kind == "f" else action.round()).astype(box.dtype)

    def greedy(self, run: int) -> Policy:
        """A copy of the run's policy as it is now, without its noise."""
        own, layer_norm = slice(run, run + 1), self.settings.layer_norm
        layers = [Layer(*(x[own].cpu().clone() for x in layer)) for layer in self.sacs.actor.layers]
        mean, gain = self._mean[own].cpu(), self._gain[own].cpu()

        def policy(inputs: NDArray[np.float32]) -> NDArray[Any]:
            outputs = forward(layers, (torch.from_numpy(inputs) - mean) * gain, layer_norm)[0]
            return self._scaled(np.tanh(outputs.numpy()[0, 0, : len(self._reach)]))

        return policy

    @torch.inference_mode()
    def advance(self, until: int) -> None:
        s, envs = self.settings, self._envs
        for step in range(self.step, until):
            inputs = envs.inputs
            if (learning := step - self._warmup) < 0:
                actions = np.array([rng.uniform(-1, 1, len(self._reach)) for rng in self._rngs])
            else:
                self._learn(learning, s.rate + (s.final_rate - s.rate) * step / s.steps)
                states = (self._tensor(inputs[:, None]) - self._mean) * self._gain
                actions = self.sacs.act(states, self._noise(1))[:, 0].cpu().numpy()
            next_inputs, rewards, terminated, over = envs.step([*map(self._scaled, actions)])
            rewards = s.reward_scale * rewards
            self.replay.add(inputs, next_inputs, actions, rewards, terminated, over)
            self.step = step + 1

    def _learn(self, step: int, rate: float) -> None:
        s, replay = self.settings, self.replay
        if s.standardise and step % STATISTICS_EVERY == 0:
            seen = replay.obs[:, : len(replay) : -(-len(replay) // STATISTICS_ROWS)]
            self._mean = self._tensor(seen.mean(1, keepdims=True))
            self._gain = self._tensor((seen.var(1, keepdims=True) + LEAST_VARIANCE) ** -0.5)
        for _ in range(s.updates * (step % s.update_every == 0) + s.first_updates * (step == 0)):
            slots = np.array([rng.random(s.batch) for rng in self._rngs]) * len(replay)
            states, *others = map(self._tensor, replay.sample(slots.astype(np.intp)))
            states = states.sub_(self._mean).mul_(self._gain)
            self.sacs.update(Sample._make([states, *others, self._noise(2 * s.batch)]), rate)
