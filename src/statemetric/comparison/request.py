"""`compare`'s arguments, checked and completed before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from statemetric import sources
from statemetric.agents import choice
from statemetric.agents.protocol import Agent, geometric_steps
from statemetric.agents.user import AgentFunction, Evaluate, EvaluateAgent, UserAgent
from statemetric.buffers.contents import contents
from statemetric.buffers.observations import row_bytes, stack
from statemetric.comparison.environment import open_task
from statemetric.comparison.methods import Acting, MethodLike, Methods, all_compared, by_name
from statemetric.comparison.plan import DEFAULT_STEPS
from statemetric.encoders.networks import pick_device, seeded
from statemetric.errors import InputError, check_call, check_count, check_number, check_unused
from statemetric.files.atomic import PathLike
from statemetric.identity import digest, stable_repr
from statemetric.methods.registry import DEFAULTS
from statemetric.progress import Callback, check_callback
from statemetric.runs.jobs import worker_count

MOST_SEEDS = MOST_AGENTS = 1000
# The fewest seeds at which intervals cover 95% for a method of whose seeds half fail.
SEEDS = 6
SEEDS_IF_LARGE, METHODS_IF_LARGE = 3, ("random", "pca", "salient")


class Usual(dict[str, MethodLike]):
    """The default methods, with these in their place or beside them."""


@dataclass
class Request:
    """The fields are `compare`'s arguments, with its defaults."""

    env: Any = None
    methods: Methods | None = None
    encoders: Mapping[str, Any] | None = None
    buffer: Any = None
    seeds: int | None = None
    evaluate: Evaluate | None = None
    agent: AgentFunction | None = None
    agents: int | None = None
    steps: int | None = None
    train_steps: int | None = None
    agent_steps: int | None = None
    agent_settings: Mapping[str, Any] | None = None
    replay: bool | None = None
    exploring_starts: bool = False
    env_args: Mapping[str, Any] | None = None
    pixels: int | None = None
    frame_stack: int | None = None
    action_repeat: int | None = None
    format: str | None = None
    c_t: float = 0.9
    gamma: float | None = None
    seed: int = 0
    device: str = "cpu"
    workers: int | None = None
    cluster: str | None = None
    out: PathLike | None = None
    resume: bool = False
    force: bool = False
    callback: Callback | None = None
    _command: str | None = None

    def __post_init__(self) -> None:
        self._check_numbers()
        check_callback(self.callback)
        if self.env is None and self.buffer is None:
            raise InputError("Name an environment, give a buffer, or both.")
        if isinstance(self.env, Mapping | list | tuple):
            raise InputError("compare takes one environment. For several, use sm.benchmark.")
        self.seed, self.effort = int(self.seed), (self.steps or DEFAULT_STEPS) / DEFAULT_STEPS
        self.here = "cpu" if self.cluster else self.device  # where this process computes
        self.own_agent = self._users_agent()
        self.built_in = self.env is not None and self.own_agent is None
        self.task, self.is_large = None, False
        if self.env is not None:
            with seeded(self.seed):
                self.task = task = open_task(self.env, self.env_args, self.seed, **self.options)
                first = stack([task.make().reset(seed=self.seed)[0]])
            self.is_large = task.table is None and row_bytes(first) >= choice.LARGE_OBSERVATION
        self.sac_on_pixels = self.is_large and self.built_in and not task.discrete
        # From an empty replay, SAC learns nothing from pixels within its budget.
        unasked = self.replay is None and self.buffer is None and self.sac_on_pixels
        self.replays = bool(self.replay) or unasked
        self.wanted = choice.Wanted(self.agent_steps, self.agent_settings or {}, self.replays)
        usual = SEEDS_IF_LARGE if self.is_large or self.task is None else SEEDS
        self.n_seeds, self.named = int(self.seeds or usual), self._named_methods()
        self.compared = all_compared(self.named, self.encoders, self.env is not None, self.here)
        self._check_unused()
        if self.task is not None and self.built_in:
            choice.check(self.task, self.wanted)
        self.data = None
        if self.buffer is not None:
            self.data = sources.load_buffer(self.buffer, format=self.format)

    @property
    def options(self) -> dict[str, Any]:
        """`make_env`'s preprocessing."""
        return self.given("pixels", "frame_stack", "action_repeat")

    def given(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def describe(self) -> dict[str, Any]:
        """The task's entries in the result's `settings`."""
        return {
            "environment": self.task.name if self.task else "your buffer",
            "env_args": {key: stable_repr(value) for key, value in (self.env_args or {}).items()},
            **({"episode_steps": self.task.episode_steps} if self.task else {}),
        }

    def identify(self) -> dict[str, Any]:
        """All that tells this task from another in an output folder."""
        digests = self.task.digests if self.task else {}
        return self.describe() | digests | {"buffer": self.data and digest(contents(self.data))}

    def _named_methods(self) -> dict[str, MethodLike]:
        if self.methods is not None and not isinstance(self.methods, Usual):
            return by_name(self.methods)
        names = ["raw", *["raw-replay"] * (self.built_in and not self.replays)]
        if self.sac_on_pixels:
            names = []  # SAC's five networks take hours on raw pixels
        names += METHODS_IF_LARGE if self.is_large else DEFAULTS
        return by_name(names) | (self.methods or {})

    def _check_numbers(self) -> None:
        counts = self.given("seeds", "agents", "steps", "train_steps", "agent_steps")
        for name, count in counts.items():
            check_count(name, 1 if count is None else count)
        for name, most in (("seeds", MOST_SEEDS), ("agents", MOST_AGENTS)):
            if (counts[name] or 0) > most:
                raise InputError(f"{name} is {counts[name]:,}; the limit is {most:,}.")
        check_count("seed", self.seed, 0)
        check_number("c_t", self.c_t, below=1)
        check_number("gamma", self.gamma or 0, below=1)
        worker_count(self.workers)
        if self.cluster is None:
            pick_device(self.device)

    def _check_unused(self) -> None:
        acts = any(isinstance(method, Acting) for method in self.compared.values())
        trains, has_buffer = self.built_in or self.agent is not None, self.buffer is not None
        why = "with evaluate, which runs your agent" if self.evaluate else "without an environment"
        needs = {
            "agent_settings": (self.built_in, "without the built-in agent"),
            "replay": (self.built_in, "without the built-in agent"),
            "agents": (trains, why),
            "agent_steps": (trains or acts, why),
            "format": (has_buffer, "without a buffer"),
            "exploring_starts": (not has_buffer, "on a given buffer"),
            "resume": (self.out is not None, "without out"),
            "force": (self.out is not None, "without out"),
        }
        for name, (has_effect, cause) in needs.items():
            if getattr(self, name) and not has_effect:
                raise InputError(f"{name} has no effect {cause}. Leave it out.")
        if self.env is None:
            subject = "a buffer without an environment"
            check_unused(subject, env_args=self.env_args or None, **self.options)

    def _users_agent(self) -> Agent | None:
        agent, evaluate = self.agent, self.evaluate
        if agent is not None and evaluate is not None:
            raise InputError(
                "agent and evaluate each replace the built-in agent. Give one of them."
            )
        if agent is not None:
            wanted = "agent must be a generator function of one argument: def agent(trial)."
            check_call(agent, 1, wanted)
            budget = choice.budget(DEFAULT_STEPS, self.effort, self.agent_steps)
            return UserAgent(geometric_steps(budget), function=agent)
        if evaluate is not None:
            check_call(evaluate, 2, "evaluate must be a function of two arguments: (encode, seed).")
            return EvaluateAgent(function=evaluate)
        return None
