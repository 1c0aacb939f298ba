"""Next-latent and reward prediction under LayerNorm, the baseline of Luo et al. 2025."""

from dataclasses import dataclass

from torch.nn.functional import mse_loss

from statemetric.learn.batch import Batch
from statemetric.learn.objective import Objective, Setup, Terms
from statemetric.methods.critic import FromReward, WorldModel


@dataclass(frozen=True, kw_only=True)
class SelfPredictive(FromReward):
    """A network that predicts its own next latent and the reward."""

    name = "self-predictive"
    normalised = True

    def idle(self) -> set[str]:
        return set() if self.value_weight else {"gamma"}  # the latent model has the width too

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup, self)


class _Objective(WorldModel):
    def forward(self, batch: Batch) -> Terms:
        latents, slow = self.latents(batch), self.slow_latents(batch)
        predicted, _, reward = self.predict(latents[0], batch.actions[0])
        return self.temporal_difference(latents, slow, batch) | {
            "next_latent": mse_loss(predicted, slow[1]),
            "reward": mse_loss(reward, batch.rewards[0]),
        }
