"""What a comparison compares. Each makes a representation for a seed, or says why it cannot."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete, flatdim

from statemetric.agents.observations import Representation, ShowFactors
from statemetric.agents.protocol import Agent
from statemetric.agents.replay import tabular_transitions
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.steps import steps_of
from statemetric.comparison.plan import Plan
from statemetric.encoders.encoder import Encoder, as_function, load_encoder
from statemetric.encoders.networks import MakeNetwork
from statemetric.errors import InputError
from statemetric.identity import UNKNOWN
from statemetric.learn.method import Method, completed, summary, with_defaults
from statemetric.methods.registry import METHODS
from statemetric.methods.training import USUAL_C_T, train_encoder
from statemetric.methods.untrained import Random, Raw


@dataclass(frozen=True)
class Skipped:
    reason: str


class ComparedMethod(ABC):
    carried: ClassVar[bool] = True  # its code goes with it to a worker
    local: ClassVar[bool] = False  # it stays in the user's process
    summary = ""  # one sentence
    role: str | None = None  # for the verdict: "raw", "untrained" or "oracle"
    network: MakeNetwork | None = None  # for opening its stored encoders

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        """Why it cannot apply, where that is known before any work."""
        return None

    def identity(self, plan: Plan) -> Any:
        """All that decides its trials, besides the plan, the agent and the seed."""
        return self

    @abstractmethod
    def make(self, plan: Plan, seed: int, device: str) -> Representation | Skipped: ...


@dataclass
class Offline(ComparedMethod):
    """A `Method`, trained on the plan's buffer."""

    method: Method

    def __post_init__(self) -> None:
        self.summary = summary(self.method)
        self.network = self.method.network if callable(self.method.network) else None
        if isinstance(self.method, Raw | Random):
            self.role = "raw" if isinstance(self.method, Raw) else "untrained"

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        if "exact metric" in self.method.needs and plan.metric is None:
            return "It needs the exact metric, and there is no tabular MDP here."
        return None

    def make(self, plan: Plan, seed: int, device: str) -> Representation | Skipped:
        # The plan's budget and `c_t` fill in the settings that the user left open.
        steps = plan.train_steps or max(10, round(completed(self.method).steps * plan.effort))
        learns_metric = bool({"metric", "metric if any"} & {*self.method.needs})
        shared = {"gamma": plan.c_t} if learns_metric else {}
        method = completed(with_defaults(self.method, {"steps": steps, **shared}))
        metric: Any = plan.metric if "exact metric" in method.needs else None
        if learns_metric and getattr(method, "gamma", USUAL_C_T) == plan.c_t and not method.layout:
            metric = metric or plan.estimate
        try:
            encoder = train_encoder(plan.training, method, seed, device=device, metric=metric)
        except InputError as error:
            return Skipped(str(error))
        return representation(encoder.cpu(), _offline(plan) if method.steps else "none", method)


@dataclass
class RawReplay(Offline):
    """The fair control: encoders saw the buffer, so agents on the raw observation do too."""

    method: Method = field(default_factory=Raw)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.summary = "The observation itself, with the buffer already in the agents' replay."

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        task, buffer = plan.task, plan.training
        if task is None or not agent.built_in:
            return "It fills the replay of the built-in agents, and none runs here."
        try:
            taken = steps_of(buffer).taken
            if task.table is not None:
                tabular_transitions(buffer, task.table, task.first_action)
        except InputError as error:
            return str(error)
        assert buffer.actions is not None
        actions, space = buffer.actions[taken].reshape(len(taken), -1), task.action_space
        fit = actions.shape[1] == (1 if isinstance(space, Discrete) else flatdim(space))
        if isinstance(space, Discrete):
            fit &= bool(np.isin(actions - space.start, range(space.n)).all())
        return None if fit else f"The buffer's actions are not those of {space}."

    def make(self, plan: Plan, seed: int, device: str) -> Representation | Skipped:
        if isinstance(made := super().make(plan, seed, device), Skipped):
            return made
        return replace(made, experience=f"{_offline(plan)}, replayed", replay=plan.training)


@dataclass
class Fixed(ComparedMethod):
    """A finished encoder, the same for every seed."""

    made: Representation
    summary, local = "Your encoder.", True

    def identity(self, plan: Plan) -> Any:
        if encoder := self.made.encoder:
            return encoder.description(), encoder.weights(), self.made.distance
        return UNKNOWN, self.made.latents(plan.scored_rows), self.made.distance

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        return replace(self.made, encoder=None)  # the user has it, so no copy is stored


@dataclass
class Fitted(ComparedMethod):
    """The user's `fit(buffer, seed)`, called for each seed as our methods are."""

    name: str
    fit: Callable[[Buffer, int], Any]
    summary, local = "Your encoder, trained anew for each seed.", True

    def make(self, plan: Plan, seed: int, device: str) -> Representation | Skipped:
        if (encoder := self.fit(plan.training, seed)) is None:
            raise InputError(f'"{self.name}" gave None. It must return the encoder it trained.')
        made = users_representation(self.name, encoder, _offline(plan))
        try:
            made.latents(plan.scored_rows)
        except InputError as error:
            return Skipped(f"With seed {seed}: {str(error).partition('. ')[0]}.")
        return made


@dataclass
class Oracle(ComparedMethod):
    summary, role = "An oracle: the agents see the true factors.", "oracle"

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        rows, task = plan.scored_rows, plan.task
        if rows.factors is None:
            return "There are no true factors here."
        if not agent.built_in:
            return "Your agent takes encoders of observations, and this is none."
        if task is not None and task.table is None:
            shown, _ = ShowFactors(task.make(), rows).reset(seed=0)
            if len(shown) != rows.factors.shape[1]:
                return "The environment does not give the buffer's factors in its info."
        return None

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        return Representation(np.float64, trained_on="factors", input="factors")  # type: ignore[arg-type]


def _offline(plan: Plan) -> str:
    rows = plan.training
    steps = len(rows) if rows.episode_starts is None else int((rows.steps_left > 0).sum())
    return f"offline, {steps:,} steps"


def representation(encoder: Encoder, experience: str, method: Method | None) -> Representation:
    trained = (method.target, method.distance) if method else (None, "l2")
    return Representation(encoder.encode, experience, encoder, *trained)


def users_representation(name: str, encoder: Any, experience: str) -> Representation:
    """An encoder that we trained remembers its method, and so its target and its distance."""
    if isinstance(encoder, str | os.PathLike):
        encoder = load_encoder(encoder)
    if not isinstance(encoder, Encoder):
        return Representation(as_function(encoder, f'"{name}"'), experience)
    kind: Any = METHODS.get(encoder.info.get("method", ""))
    supervised = {"supervised": True} if encoder.info.get("settings", {}).get("supervised") else {}
    made = representation(encoder, experience, kind and kind(**supervised))
    return replace(made, encoder=None) if encoder.make_network else made
