"""The one interface between a comparison and any agent."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.observations import Representation, ShowFactors, ShowLatents
from statemetric.agents.task import Env, Task
from statemetric.errors import InputError


@dataclass(frozen=True)
class Problem:
    """What an agent is given: an environment, seen through one frozen representation."""

    given_task: Task | None
    representation: Representation
    latents: NDArray[Any]  # a sample; one row per state if the task has a table
    seed: int
    method: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "representation", self.representation.in_environment())

    @property
    def task(self) -> Task:
        if self.given_task is None:
            raise InputError("Your agent needs an environment. Pass one to sm.compare as env.")
        return self.given_task

    def make_env(self) -> Env:
        """An environment that shows what the representation takes as input."""
        env, coded = self.task.make(), self.representation.factors_of
        if (encoder := self.representation.shown_by) is not None:
            return ShowLatents(env, encoder)
        return env if coded is None else ShowFactors(env, coded)


@dataclass(frozen=True)
class Curves:
    returns: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))  # (runs, evals)
    own_scores: bool = False  # the user's numbers, which need not be returns


@dataclass(frozen=True)
class Agent:
    """An algorithm with its settings. It holds no state, so that every trial starts alike.

    This base class learns nothing, so with it methods are only scored.
    """

    eval_steps: tuple[int, ...] = ()  # the environment steps at which it is evaluated
    runs: int = 1  # independent runs per encoder

    built_in: ClassVar[bool] = True  # it can also learn from the true factors, and from a replay
    local: ClassVar[bool] = False  # it must run in the user's process

    def learn(self, problem: Problem) -> Curves:
        """Train each run from scratch, and evaluate it at every one of `eval_steps`."""
        return Curves()

    def unseen(self, problem: Problem, effort: float) -> NDArray[np.float64]:
        """Returns after fitting Q* on half of the states, if the agent can measure that."""
        return np.empty(0)

    def describe(self) -> dict[str, Any]:
        """Its entries in the result's `settings`."""
        return (
            {"agents": self.runs, "curve_steps": list(self.eval_steps)} if self.eval_steps else {}
        )

    def seeds(self, seed: int) -> list[int]:
        """One per run, the same for every method. More runs leave the first ones as they were."""
        return np.random.default_rng([seed, 1]).integers(2**30, size=self.runs).tolist()


def geometric_steps(budget: int, span: int = 20, points: int = 10) -> tuple[int, ...]:
    """Evaluation steps from `budget / span` to `budget`, evenly spaced on a log scale."""
    steps = np.geomspace(max(budget / span, 1), budget, points).round()
    return tuple(np.unique(steps).astype(int).tolist())
