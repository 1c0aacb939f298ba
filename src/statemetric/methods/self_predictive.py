"""Next-latent and reward prediction under LayerNorm, the baseline of Luo et al. 2025."""

from dataclasses import dataclass

from torch.nn.functional import mse_loss

from statemetric.learn.batch import Batch
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.methods.critic import LatentModel, ValueBased


@dataclass(frozen=True, kw_only=True)
class SelfPredictive(ValueBased):
    """A network that predicts its own next latent and the reward."""

    name = "self-predictive"
    heads_use_width = True
    normalised = True

    def _check(self) -> None:
        super()._check()
        if not self.value_weight:
            self._refuse("with value_weight=0", "gamma")

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(LatentModel):
    def forward(self, batch: Batch) -> Terms:
        latents, target = self.latents(batch), self.target_latents(batch)
        predicted, _, reward = self.predict(latents[0], batch.actions[0])
        return self.temporal_difference(latents, target, batch) | {
            "next_latent": mse_loss(predicted, target[1]),
            "reward": mse_loss(reward, batch.rewards[0]),
        }
