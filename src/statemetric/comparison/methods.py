"""What a comparison compares. Each makes a representation for a seed, or is skipped."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from torch import nn

from statemetric.agents.observations import Representation, ShowFactors
from statemetric.agents.protocol import Agent
from statemetric.agents.replay import check_replayable
from statemetric.agents.settings import MOST_JOINT_ACTIONS
from statemetric.buffers.buffer import Buffer
from statemetric.comparison import acting
from statemetric.comparison.plan import Plan
from statemetric.encoders.encoder import Encoder, as_function, load_encoder, with_memory
from statemetric.encoders.networks import MakeNetwork
from statemetric.encoders.pretrained import is_pretrained
from statemetric.errors import InputError, check_call, check_choice
from statemetric.identity import UNKNOWN
from statemetric.learn.method import Method, changed, completed, summary, with_defaults
from statemetric.methods import registry
from statemetric.methods.dqn import DQN
from statemetric.methods.pca import PCA
from statemetric.methods.predictive import Predictive
from statemetric.methods.salient import LATENTS
from statemetric.methods.training import USUAL_C_T, train_encoder
from statemetric.methods.untrained import Random, Raw

ROLES: dict[type[Method], str] = {Raw: "raw", Random: "untrained"}
TRIED_ROWS = 7
TARGET_SETTINGS = ("spacing", "supervised")  # those that decide a method's `target`
FULLY_OBSERVED = "It has memory, and in a tabular MDP each state has one latent vector."


class Skipped(Exception):
    """Why a method is left out, where that shows only once it trains."""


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
    def make(self, plan: Plan, seed: int, device: str) -> Representation: ...


@dataclass
class Offline(ComparedMethod):
    """A `Method`, trained on the plan's buffer."""

    method: Method

    def __post_init__(self) -> None:
        self.summary = summary(self.method)
        self.network = self.method.network if callable(self.method.network) else None
        self.summary += " It has memory." * (completed(self.method).architecture().memory > 0)
        self.role = None if self.method.memory else ROLES.get(type(self.method))

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        if "exact metric" in self.method.needs and plan.metric is None:
            return "It needs the exact metric, and there is no tabular MDP here."
        if self.method.memory and plan.table is not None:
            return FULLY_OBSERVED
        return None

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        # The plan's budget and `c_t` fill in the settings that the user left open.
        steps = plan.train_steps or max(10, round(completed(self.method).steps * plan.effort))
        learns_metric = bool({"metric", "metric if any"} & {*self.method.needs})
        shared = {"gamma": plan.c_t} if learns_metric else {}
        method = with_defaults(self.method, {"steps": steps, **shared})
        metric: Any = plan.metric if "exact metric" in method.needs else None
        if learns_metric and getattr(method, "gamma", USUAL_C_T) == plan.c_t and not method.layout:
            metric = metric or plan.estimate
        try:
            encoder = train_encoder(plan.training, method, seed, device=device, metric=metric)
        except InputError as error:
            raise Skipped(error) from None
        saw_data = method.steps or isinstance(method, PCA)
        return representation(encoder.cpu(), _offline(plan) if saw_data else "none", method)


@dataclass
class Acting(Offline):
    """A DQN that learns its hidden layer in the environment."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.summary += " It learned by acting, and fresh agents then train on that layer."
        if unused := changed(self.method).keys() - acting.SETTINGS:
            raise InputError(
                f"{self.method.name} learns by acting here, so {min(unused)} has no effect. "
                "Leave it out, or set acting=false to train from the buffer."
            )

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        return (
            super().obstacle(plan, agent)
            if plan.dqn
            else f"DQN needs discrete actions, in at most {MOST_JOINT_ACTIONS:,} combinations."
        )

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        encoder = acting.trained_by_acting(plan, self.method, seed)
        steps = encoder.info["settings"]["steps"]
        return representation(encoder, f"acting, {steps:,} steps", self.method)


@dataclass
class RawReplay(Offline):
    """The fair control: encoders saw the buffer, so agents on the raw observation do too."""

    method: Method = field(default_factory=Raw)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.summary = "The observation itself, with the buffer already in the agents' replay."

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        if plan.task is None or not agent.built_in:
            return "It fills the replay of the built-in agents, and none runs here."
        if plan.replay:
            return "Every method's agents start with the buffer here, so it is the same as raw."
        try:
            check_replayable(plan.training, plan.task)
        except InputError as error:
            return str(error)
        return None

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        made = super().make(plan, seed, device)
        return replace(made, experience=f"{_offline(plan)}, replayed", replay=plan.training)


@dataclass
class Fixed(ComparedMethod):
    """A finished encoder, the same for every seed."""

    made: Representation
    summary, local = "Your encoder.", True

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        if plan.table is not None and with_memory(self.made.encode):
            return FULLY_OBSERVED
        # Its own trials come last, so a fault would otherwise show only after all the others.
        self.made.latents(plan.scored_rows.subset(slice(TRIED_ROWS)))
        return None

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

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        if (encoder := self.fit(plan.training, seed)) is None:
            raise InputError(f'"{self.name}" gave None. It must return the encoder it trained.')
        made = users_representation(self.name, encoder, _offline(plan), device)
        try:
            made.latents(plan.scored_rows)
        except InputError as error:
            raise Skipped(f"With seed {seed}: {str(error).partition('. ')[0]}.") from None
        return made


@dataclass
class Oracle(ComparedMethod):
    summary, role = "An oracle: the agents see the true factors.", "oracle"

    def obstacle(self, plan: Plan, agent: Agent) -> str | None:
        rows, task = plan.scored_rows, plan.task
        if rows.factors is None:
            return "There are no true factors here."
        buffer = plan.training if plan.replay and plan.table is None else rows
        if buffer.factors is None or buffer.factor_words != rows.factor_words:
            return "The buffer's factors are not coded as those that the agents see."
        if not agent.built_in:
            return "Your agent takes encoders of observations, and this is none."
        if task is not None and task.table is None:
            shown, _ = ShowFactors(task.make(), rows).reset(seed=0)
            if len(shown) != rows.factors.shape[1]:
                return "The environment does not give the buffer's factors in its info."
        return None

    def make(self, plan: Plan, seed: int, device: str) -> Representation:
        return Representation(np.float64, trained_on="factors", factors_of=plan.held_out)  # type: ignore[arg-type]


def _offline(plan: Plan) -> str:
    rows = plan.training
    steps = len(rows) if rows.episode_starts is None else int((rows.steps_left > 0).sum())
    return f"offline, {steps:,} steps"


def representation(encoder: Encoder, experience: str, method: Method | None) -> Representation:
    """The target follows the settings as they were resolved for the buffer."""
    if method is None:
        return Representation(encoder.encode, experience, encoder)
    used = encoder.info.get("settings", {})
    deciding = {key: used[key] for key in TARGET_SETTINGS if key in used and hasattr(method, key)}
    target = replace(method, **deciding).target
    return Representation(encoder.encode, experience, encoder, target, method.distance)


def users_representation(name: str, encoder: Any, experience: str, device: str) -> Representation:
    """An encoder that we trained remembers its method, and so its target and its distance."""
    if isinstance(encoder, str | os.PathLike):
        encoder = load_encoder(encoder, device=device if is_pretrained(encoder) else "cpu")
    if not isinstance(encoder, Encoder):
        return Representation(as_function(encoder, f'"{name}"'), experience)
    kind: Any = registry.METHODS.get(encoder.info.get("method", ""))
    made = representation(encoder, experience, kind and kind())
    return replace(made, encoder=None) if encoder.make_network else made


ORACLE = "factors"
CONTROLS: dict[str, Callable[[], ComparedMethod]] = {
    ORACLE: Oracle,
    "raw-replay": RawReplay,
    "memory": lambda: Offline(Predictive(memory=True)),
}
MethodLike = str | Method | Callable[[Buffer, int], Any]
Methods = MethodLike | Iterable[MethodLike] | Mapping[str, MethodLike]


def by_name(methods: Methods | None) -> dict[str, MethodLike]:
    """In a list, a method goes by its own name."""
    if isinstance(methods, Mapping):
        return {str(name): method for name, method in methods.items()}
    given: Any = registry.DEFAULTS if methods is None else methods
    found: dict[str, MethodLike] = {}
    for method in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        name = str(getattr(method, "name", None) or getattr(method, "__name__", method))
        if found.setdefault(name, method) != method:
            raise InputError(f'Two methods are called "{name}". Give a dict, with a name for each.')
    return found


def compared_method(name: str, given: MethodLike, can_act: bool = False) -> ComparedMethod:
    if isinstance(given, ComparedMethod):
        return given
    if isinstance(given, str):
        check_choice("method", given, [*registry.METHODS, *CONTROLS])
        if given in CONTROLS:
            return CONTROLS[given]()
    elif isinstance(given, nn.Module):
        raise InputError(f'"{name}" is an encoder, not a way to train one. Pass it in encoders=.')
    elif callable(given) and not (isinstance(given, type) and issubclass(given, Method)):
        wanted = f'"{name}" must take (buffer, seed). If it is an encoder, pass it in encoders=.'
        check_call(given, 2, wanted)
        return Fitted(name, given)
    method = registry.method(given)  # type: ignore[arg-type]
    if type(method) is Random:  # a narrow one would flatter training
        method = with_defaults(method, {"latents": LATENTS})
    can_act &= not method.memory
    if isinstance(method, DQN) and method.acting and method.network == "layer" and can_act:
        return Acting(method)
    return Offline(method)


def all_compared(
    methods: Mapping[str, MethodLike],
    encoders: Mapping[str, Any] | None,
    can_act: bool,
    device: str,
) -> dict[str, ComparedMethod]:
    found = {name: compared_method(name, m, can_act) for name, m in methods.items()}
    for name, encoder in (encoders or {}).items():
        if str(name) in {*found, ORACLE}:
            raise InputError(f'"{name}" is already the name of a method. Rename your encoder.')
        found[str(name)] = Fixed(users_representation(name, encoder, "yours", device))
    return found
