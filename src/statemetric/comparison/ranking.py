"""Which methods are significantly ahead of which, and the order and ranks that follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from statemetric.scores.intervals import SeedStatistics

RISK = 0.025  # of a false difference between equal methods, for each of the two measures


@dataclass(frozen=True)
class Ranking:
    names: tuple[str, ...]
    learning: SeedStatistics
    unseen: SeedStatistics | None = None

    @staticmethod
    def of(
        learning: Mapping[str, ArrayLike], unseen: Mapping[str, ArrayLike] | None = None
    ) -> "Ranking":
        """Each method's values are (seeds, runs for each seed)."""
        second = SeedStatistics.of([unseen[name] for name in learning]) if unseen else None
        return Ranking(tuple(learning), SeedStatistics.of(list(learning.values())), second)

    @cached_property
    def sooner(self) -> NDArray[np.bool_]:
        return self.learning.ahead(RISK)

    @cached_property
    def ahead(self) -> NDArray[np.bool_]:
        """Entry (i, j): i is significantly ahead in learning, or ties there and is on unseen."""
        if self.unseen is None:
            return self.sooner
        return self.sooner | (self.unseen.ahead(RISK) & ~self.sooner.T)

    @cached_property
    def order(self) -> list[int]:
        """Next comes the best on unseen, or else learning, of those behind none in learning."""
        measures = [e.means.round(9) for e in (self.unseen, self.learning) if e is not None]
        left, order = list(range(len(self.names))), []
        while left:
            free = [i for i in left if not self.sooner[left, i].any()]
            order.append(max(free, key=lambda i: [means[i] for means in measures]))
            left.remove(order[-1])
        return order

    @cached_property
    def ranks(self) -> dict[str, int]:
        """Best first. A new rank begins where all above are significantly ahead of all below.

        So two ranks always mean a real gap, though a gap may hide within one rank.
        """
        ranks, rank = {}, 1
        for place, i in enumerate(self.order):
            if self.ahead[np.ix_(self.order[:place], self.order[place:])].all():
                rank = place + 1
            ranks[self.names[i]] = rank
        return ranks

    def beaten_by(self, name: str) -> list[str]:
        """The methods that this one is significantly ahead of."""
        return [self.names[i] for i in self.order if self.ahead[self.names.index(name), i]]
