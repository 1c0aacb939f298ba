"""Deep Bisimulation for Control (Zhang et al. 2021, Eq. 4 and Algorithm 1)."""

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import mse_loss

from statemetric.methods import critic
from statemetric.methods.base import Batch, Method

SMALLEST_DEVIATION, LARGEST_DEVIATION = 1e-2, 10.0


def dbc_loss(
    latents: Tensor, rewards: Tensor, mean: Tensor, deviation: Tensor, gamma: float
) -> Tensor:
    """Eq. 4, pairing each row with the next. W2 between diagonal Gaussians has a closed form."""

    def apart(values: Tensor) -> Tensor:
        return values - values.roll(1, 0)

    transport = vector_norm(apart(torch.cat([mean, deviation], 1)), dim=1)
    wanted = apart(rewards).abs() + gamma * transport
    return mse_loss(apart(latents).abs().sum(1), wanted.detach())


def _terms(batch: Batch) -> dict[str, Tensor]:
    (now, then), (mean, spread, reward) = batch.latents, batch.head.predict(batch)
    deviation = torch.ones_like(mean)
    if batch.settings.dynamics == "probabilistic":
        deviation = SMALLEST_DEVIATION + LARGEST_DEVIATION * (spread - 2).sigmoid()
    surprise = ((mean - then.detach()) / deviation).square() / 2
    return batch.head(batch, batch.head.slow_encoder(batch)) | {
        "bisimulation": dbc_loss(now, batch.rewards, mean, deviation, batch.settings.gamma),
        "dynamics": (surprise + (deviation / SMALLEST_DEVIATION).log()).mean(),
        "reward": mse_loss(reward, batch.rewards),
    }


DBC = Method(
    "dbc",
    "a network whose distances follow rewards and a learned model of its own latents",
    critic.step_sampler,
    _terms,
    critic.DEFAULTS | {"rate": 1e-3},
    variational=False,
    head=critic.WorldModel,
    target="bisimulation",
    normalised=True,  # without it, the latent model shrinks the latents to a point
)
