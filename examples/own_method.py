"""A method of your own: it trains, checkpoints and stands in the table like ours."""

from dataclasses import dataclass

import statemetric as sm


@dataclass(frozen=True)
class Slow(sm.Method):
    """Consecutive observations lie close, and the others a margin apart."""

    margin: float = 1.0
    needs = ("time",)  # so each sample is a row and the next; or write a sampler

    def loss(self, latents, batch):
        now, then = latents
        short = (self.margin - (now - then.roll(1, 0)).norm(dim=1)).relu()
        return {"near": (now - then).square().mean(), "apart": short.square().mean()}


buffer = sm.collect("CartPole-v1", steps=1000)
print(sm.train_encoder(buffer, Slow(steps=50), checkpoint="slow.checkpoint").info["curve"][-1])
quick = {"steps": 200, "seeds": 2, "agents": 2, "workers": 1}  # drop for a full-length comparison
print(sm.compare("CartPole-v1", ["raw", Slow(margin=2.0)], **quick))
