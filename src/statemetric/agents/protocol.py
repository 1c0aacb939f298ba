"""What every kind of agent offers."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

Policy = Callable[[Any], Any]  # from an agent's input to its action


class Agents(Protocol):
    """Several agents that learn the same task apart from each other."""

    def advance(self, until: int) -> None:
        """Let each act and learn until it has taken this many steps in all."""

    def greedy(self) -> Sequence[Policy]:
        """Each one's greedy policy as it is now. Later learning does not change it."""
