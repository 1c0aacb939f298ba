"""Next-latent and reward prediction under LayerNorm, the baseline of Luo et al. 2025."""

from torch import Tensor
from torch.nn.functional import mse_loss

from statemetric.methods import critic
from statemetric.methods.base import Batch, Method


def _terms(batch: Batch) -> dict[str, Tensor]:
    slow, (predicted, _, reward) = batch.head.slow_encoder(batch), batch.head.predict(batch)
    return batch.head(batch, slow) | {
        "next_latent": mse_loss(predicted, slow[1]),
        "reward": mse_loss(reward, batch.rewards),
    }


SELF_PREDICTIVE = Method(
    "self-predictive",
    "a network that predicts its own next latent and the reward",
    critic.step_sampler,
    _terms,
    critic.DEFAULTS,
    variational=False,
    head=critic.WorldModel,
    normalised=True,
)
