"""Soft actor-critic (Haarnoja et al. 2018) for many runs at once, with Stable-Baselines3's update.

The first axis of every tensor is the run, and the second the batch. Actions lie in [-1, 1].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from statemetric.agents.mlps import MLPs, Tape, forward
from statemetric.encoders.networks import pick_device

LOG_STD_RANGE, LEAST_SLOPE = (-20, 2), 1e-6


class SACSettings(NamedTuple):
    """Counts are in steps of the environment, unless they say otherwise."""

    steps: int = 8000
    hidden: int = 64  # units in each of two layers
    layer_norm: bool = True  # before each ReLU, without a gain or a bias
    critics: int = 2  # the least of their values counts
    batch: int = 128
    rate: float = 2e-3
    final_rate: float = 5e-4  # the rate falls linearly to this
    gamma: float = 0.97
    n_step: int = 3  # the rewards in a target before it bootstraps
    tau: float = 0.02  # of the target critics' moving average
    capacity: int = 100_000
    warmup: int = 500  # random steps; transitions that the replay starts with count
    first_updates: int = 0  # when the warm-up ends
    update_every: int = 1
    updates: int = 1  # at each of those times
    temperature: float = 0.1  # at the start
    target_entropy: float = -0.5  # per entry of the action
    reward_scale: float = 1.0  # rewards are multiplied by this
    standardise: bool = True  # each latent, by its mean and deviation in the replay
    device: str = "cpu"


class Sample(NamedTuple):
    states: Tensor  # (runs, 2 x batch, inputs): those acted in, then those bootstrapped from
    actions: Tensor
    returns: Tensor  # (runs, batch, 1): the discounted rewards between the two
    discounts: Tensor  # of the value bootstrapped from; 0 after a termination
    noise: Tensor  # (runs, 2 x batch, actions), standard normal: for the policy in `states`


class BatchedSACs:
    def __init__(
        self, inputs: int, actions: int, s: SACSettings, rngs: Sequence[np.random.Generator]
    ) -> None:
        self.settings, self.device, hidden = s, pick_device(s.device), (s.hidden, s.hidden)
        self.actor = MLPs((inputs, *hidden, 2 * actions), rngs, self.device, extra=len(rngs))
        self.critics = MLPs((inputs + actions, *hidden, 1), [*rngs] * s.critics, self.device)
        self.log_temperature = self.actor.extra.view(-1, 1, 1).fill_(math.log(s.temperature))
        self.target_weights = self.critics.weights.clone()
        self._targets = self.critics.views(self.target_weights)[0]

    def act(self, states: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = forward(self.actor.layers, states, self.settings.layer_norm)[0].chunk(2, 2)
        return mean.addcmul(log_std.clamp(*LOG_STD_RANGE).exp_(), noise).tanh_()

    def _values(self, states: Tensor, actions: Tensor, target: bool = False) -> tuple[Tensor, Tape]:
        """(critics, runs, batch, 1)."""
        s, layers = self.settings, self._targets if target else self.critics.layers
        inputs = torch.cat([states, actions], 2).expand(s.critics, -1, -1, -1).flatten(0, 1)
        values, tape = forward(layers, inputs, s.layer_norm)
        return values.view(s.critics, len(states), -1, 1), tape

    def update(self, sample: Sample, rate: float) -> None:
        s, (_, n, entries), noise = self.settings, sample.actions.shape, sample.noise
        temperature, states = self.log_temperature.exp(), sample.states[:, :n]

        # The policy's actions are tanh(mean + jitter), in the states and in the next states.
        outputs, actor_tape = forward(self.actor.layers, sample.states, s.layer_norm)
        mean, unclamped = (half.contiguous() for half in outputs.chunk(2, 2))
        log_std = unclamped.clamp(*LOG_STD_RANGE)
        jitter = log_std.exp().mul_(noise)
        actions = (mean + jitter).tanh_()
        slope = 1 - actions.square()
        padded = slope + LEAST_SLOPE
        entropy = padded.log().add_(log_std).addcmul_(noise, noise, value=0.5).sum(2, keepdim=True)
        entropy += entries * math.log(2 * math.pi) / 2  # minus the log-probability

        # Each critic descends half its mean squared TD error.
        future = self._values(sample.states[:, n:], actions[:, n:], target=True)[0].amin(0)
        future.addcmul_(temperature, entropy[:, n:])
        values, tape = self._values(states, sample.actions)
        errors = values.sub_(sample.returns.addcmul(sample.discounts, future)).div_(n)
        self.critics.backward(errors.flatten(0, 1), tape)
        self.critics.step(rate)
        self.target_weights.lerp_(self.critics.weights, s.tau)

        # The actor ascends the least value plus the temperature times its entropy.
        actions, slope = actions[:, :n], slope[:, :n]
        values, tape = self._values(states, actions)
        least = (values == values.amin(0)).to(values.dtype)
        at_sums = self.critics.backward(least.flatten(0, 1), tape, learn=False)
        at_actions = torch.bmm(at_sums, self.critics.layers[0].weight[:, -entries:].mT)
        ascent = at_actions.view(s.critics, -1, n, entries).sum(0)
        at_mean = ascent.addcdiv_(temperature * actions, padded[:, :n], value=-2).mul_(slope)
        at_log_std = temperature.addcmul(at_mean, jitter[:, :n]).mul_((log_std == unclamped)[:, :n])
        acted = [tuple(kept[:, :n] for kept in layer) for layer in actor_tape]
        self.actor.backward(torch.cat([at_mean, at_log_std], 2).div_(-n), acted)
        surplus = entropy[:, :n].mean((1, 2))
        torch.sub(surplus, s.target_entropy * entries, out=self.actor.extra_gradient)
        self.actor.step(rate)
