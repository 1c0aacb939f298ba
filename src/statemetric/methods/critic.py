"""What the methods that learn from reward share: steps, target networks and Q-learning."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from statemetric.buffers.buffer import Buffer
from statemetric.buffers.sampling import Sampler
from statemetric.buffers.steps import steps_of
from statemetric.encoders.encoder import Encoder
from statemetric.encoders.networks import encoder_network, mlp
from statemetric.learn.settings import Settings
from statemetric.methods.base import Batch, Context

TARGET_RATE, HEAD_WIDTH = 0.05, 64
DEFAULTS = {"latents": 32, "batch": 128, "gamma": 0.9, "weight_decay": 0.1}


def step_sampler(
    buffer: Buffer, settings: Settings, without: NDArray[np.int64] | None = None
) -> Sampler:
    """A row and the next. Absorbing rows are among them, or an ending would teach nothing."""
    ahead = steps_of(buffer).ahead
    firsts = np.setdiff1d(np.flatnonzero(ahead >= 0), [] if without is None else without)

    def sample(rng: np.random.Generator, size: int) -> NDArray[np.int64]:
        rows = rng.choice(firsts, size)
        return np.stack([rows, ahead[rows]])

    return sample


@torch.no_grad()
def _follow(slow: nn.Module, fast: nn.Module, batch: Batch) -> None:
    for behind, ahead in zip(slow.parameters(), fast.parameters(), strict=True):
        behind.lerp_(ahead, TARGET_RATE if batch.progress else 1.0)


class SlowEncoder(nn.Module):
    """Called once a step, gives the batch's latents by weights that trail the encoder's."""

    def __init__(self, context: Context, encoder: Encoder) -> None:
        super().__init__()
        self.network = encoder_network(encoder.architecture, encoder.inputs.shape)
        self.requires_grad_(False)

    def forward(self, batch: Batch) -> Tensor:
        _follow(self.network, batch.encoder.network, batch)
        return batch.spread(self.network(batch.inputs).float())


class Critic(nn.Module):
    """Q-learning on the latents. A DQN's own hidden layer gets a linear output, as in the DQN."""

    def __init__(self, context: Context, encoder: Encoder) -> None:
        super().__init__()
        hidden = () if encoder.architecture.network == "layer" else (HEAD_WIDTH,)
        sizes = (encoder.n_latents, *hidden, max(context.steps.n_actions, 1))
        self.slow_encoder = SlowEncoder(context, encoder)
        self.values = nn.Sequential(*mlp(*sizes))
        self.slow_values = nn.Sequential(*mlp(*sizes)).requires_grad_(False)

    def forward(self, batch: Batch, slow_latents: Tensor) -> dict[str, Tensor]:
        """The weighted TD error. There is none for continuous actions."""
        weight, steps = batch.settings.value_weight, batch.context.steps
        if not weight or not steps.n_actions:
            return {}
        _follow(self.slow_values, self.values, batch)
        future = self.slow_values(slow_latents[1]).amax(1) * (1 - batch.column(steps.ends))
        chosen = (self.values(batch.latents[0]) * batch.actions).sum(1)
        error = chosen - batch.rewards - batch.settings.gamma * future
        return {"temporal_difference": weight * error.square().mean()}


class WorldModel(Critic):
    """From a latent and an action: the next latent's mean and spread, and the reward."""

    def __init__(self, context: Context, encoder: Encoder) -> None:
        super().__init__(context, encoder)
        k, actions = encoder.n_latents, context.steps.n_actions or context.steps.actions.shape[1]
        self.dynamics = nn.Sequential(*mlp(k + actions, context.settings.width, 2 * k + 1))

    def predict(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.dynamics(torch.cat([batch.latents[0], batch.actions], 1)).float()
        mean, spread = outputs[:, :-1].chunk(2, 1)
        return mean, spread, outputs[:, -1]
