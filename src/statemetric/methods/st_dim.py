"""A temporal contrastive loss after ST-DIM (Anand et al. 2019).

Only the small network on images has local features. Elsewhere the latents stand in for them.
"""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from statemetric.encoders.networks import CHANNELS, LOCAL_LAYERS, Patches
from statemetric.learn.batch import Batch
from statemetric.learn.method import Method
from statemetric.learn.objective import Objective, Setup, Terms, head, run


def info_nce(queries: Tensor, keys: Tensor) -> Tensor:
    """At each place, every row picks its own key out of the batch. Both are (n, places, k)."""
    scores = torch.einsum("ipk,jpk->ijp", queries.expand_as(keys), keys)
    own = torch.arange(len(keys), device=keys.device)
    return cross_entropy(scores, own[:, None].expand(keys.shape[:2]))


@dataclass(frozen=True, kw_only=True)
class STDIM(Method):
    """A network whose latents and patches pick out the patches of the next frame."""

    name = "st-dim"
    target = "temporal"
    latents: int = 32
    batch: int | None = 64
    weight_decay: float = 0.1

    @property
    def needs(self) -> Collection[str]:
        return {"time"}

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup)


class _Objective(Objective):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        k = self.encoder.n_latents
        self._local = isinstance(self.encoder.network[0], Patches)
        self.whole = head(setup, k, CHANNELS if self._local else k)
        self.part = head(setup, CHANNELS, CHANNELS) if self._local else nn.Identity()

    def forward(self, batch: Batch) -> Terms:
        if not self._local:
            now, then = self.latents(batch)[:, :, None]
            return {"global": info_nce(self.whole(now), then)}
        local = run(self.encoder.network[:LOCAL_LAYERS], batch.inputs)
        latents = batch.spread(run(self.encoder.network[LOCAL_LAYERS:], local))[0]
        now, then = batch.spread(local)
        return {
            "global": info_nce(self.whole(latents)[:, None], then),
            "local": info_nce(self.part(now), then),
        }
