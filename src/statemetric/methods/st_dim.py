"""A temporal contrastive loss after ST-DIM (Anand et al. 2019).

Where no trunk has a feature map, the latents stand in for local features.
"""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from statemetric.encoders.inputs import by_trunk
from statemetric.learn.batch import Batch
from statemetric.learn.method import Method, unless_set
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
    memory_obstacle = "it tells frames of different episodes apart, and a subsequence has one"
    target = "temporal"
    heads_use_width = False
    latents: int = unless_set(32)
    batch: int | None = unless_set(64)
    weight_decay: float = unless_set(0.1)

    @property
    def needs(self) -> Collection[str]:
        return {"time"}

    def objective(self, setup: Setup) -> Objective:
        return _Objective(setup)


class _Objective(Objective):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        k, trunks = self.encoder.n_latents, self.encoder.network.named_trunks()
        # Each cell of the paper's network sees most of the image, so it has no local features.
        local = self.encoder.architecture.network != "paper"
        self._local = {name: trunk for name, trunk in trunks.items() if trunk.channels and local}
        channels = max((trunk.channels for trunk in self._local.values()), default=k)
        self.whole = head(setup, k, channels)
        self.part = head(setup, channels, channels) if self._local else nn.Identity()

    def forward(self, batch: Batch) -> Terms:
        if not self._local:
            now, then = self.latents(batch)[:, :, None]
            return {"global": info_nce(self.whole(now), then)}
        inputs = by_trunk(batch.inputs)
        maps = {name: run(trunk.feature_map, inputs[name]) for name, trunk in self._local.items()}
        latents = batch.spread(run(lambda x: self.encoder.network(x, maps), batch.inputs))[0]
        cells = [trunk.cells(maps[name]) for name, trunk in self._local.items()]
        now, then = batch.spread(torch.cat(cells, 1))
        return {
            "global": info_nce(self.whole(latents)[:, None], then),
            "local": info_nce(self.part(now), then),
        }
