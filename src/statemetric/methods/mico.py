"""MICo (Castro et al. 2021, Section 5): angles between latents carry the distance."""

from torch import Tensor
from torch.nn.functional import huber_loss, normalize

from statemetric.methods import critic
from statemetric.methods.base import Batch, Method

ANGLE_WEIGHT = 0.1  # the paper's β


def mico_distances(first: Tensor, second: Tensor) -> Tensor:
    """(n, m) from latents (n, k) and (m, k): half their squared lengths, plus β times the angle."""
    cosine = normalize(first, dim=1) @ normalize(second, dim=1).T
    angle = (1 - cosine.square()).clamp(min=1e-9).sqrt().atan2(cosine)
    return (first.square().sum(1)[:, None] + second.square().sum(1)) / 2 + ANGLE_WEIGHT * angle


def _terms(batch: Batch) -> dict[str, Tensor]:
    slow, rewards = batch.head.slow_encoder(batch), batch.rewards
    future = batch.settings.gamma * mico_distances(slow[1], slow[1])
    wanted = (rewards[:, None] - rewards).abs() + future
    found = mico_distances(batch.latents[0], slow[0])
    return batch.head(batch, slow) | {"mico": huber_loss(found, wanted)}


MICO = Method(
    "mico",
    "a network whose angles follow the MICo distance",
    critic.step_sampler,
    _terms,
    critic.DEFAULTS | {"value_weight": 10.0},
    variational=False,
    head=critic.Critic,
    target="bisimulation",
)
