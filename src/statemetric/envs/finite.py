"""A tabular MDP as an environment, and the tabular MDP of any environment that has one."""

import copy
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric.errors import InputError
from statemetric.mdp.model import MDP
from statemetric.mdp.toy_text import first_index, read_p_table
from statemetric.mdp.values import start_distribution

EXPLORING_STEPS = 20  # per episode: short, so that there are many starts
# A reward function is tried so often on each distinct reward, and about so often in all.
REWARD_TRIES, MOST_REWARD_TRIES = 5_000, 500_000
HARMLESS = {
    *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "Monitor"),
    *("RecordVideo", "RenderCollection", "HumanRendering"),
}

Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def table_space(observations: NDArray[Any]) -> spaces.Space[Any]:
    """The space of a table with one observation per row."""
    if observations.dtype.names:
        return spaces.Dict(
            {key: table_space(observations[key]) for key in observations.dtype.names}
        )
    if observations.ndim == 1:
        start = min(int(observations.min()), 0)
        return spaces.Discrete(int(observations.max()) + 1 - start, start=start)
    high = 255 if observations.dtype == np.uint8 else max(observations.max(), 1)
    return spaces.Box(
        min(observations.min(), 0), high, observations.shape[1:], observations.dtype.type
    )


def table_row(observations: NDArray[Any], row: int) -> Any:
    if observations.dtype.names:
        return {key: table_row(observations[key], row) for key in observations.dtype.names}
    return observations[row].copy()


def draw(rng: np.random.Generator, weights: NDArray[np.float64]) -> int:
    cumulative = weights.cumsum()
    return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))


class FiniteEnv(gym.Env[Any, Any]):
    """Simulates a tabular MDP. The true state is `info["state"]`.

    A POMDP's first observation follows no action, so it is drawn as if after a random one.
    """

    def __init__(self, mdp: MDP) -> None:
        mdp.require_all_actions("an environment")
        self.mdp, self.s = mdp, 0
        self.action_space = spaces.Discrete(mdp.n_actions)
        if mdp.emissions is not None:
            self.observation_space = spaces.Discrete(mdp.emissions.shape[1])
        elif mdp.observations is not None:
            self.observation_space = table_space(mdp.observations)
        else:
            self.observation_space = spaces.Discrete(mdp.n_states)

    @cached_property
    def P(self) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
        return p_table(self.mdp)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = draw(self.np_random, start_distribution(self.mdp))
        return self._observe(int(self.np_random.integers(self.mdp.n_actions)))

    def step(self, action: Any) -> Step:
        if not 0 <= action < self.mdp.n_actions:
            raise InputError(f"Action {action} is outside 0 to {self.mdp.n_actions - 1}.")
        o, choice = self.mdp.outcomes, self.s * self.mdp.n_actions + int(action)
        first, last = self.mdp.offsets[choice : choice + 2]
        row = first + draw(self.np_random, o.probability[first:last])
        self.s = int(o.next_state[row])
        observation, info = self._observe(int(action))
        return observation, float(o.reward[row]), bool(o.terminated[row]), False, info

    def _observe(self, action: int) -> tuple[Any, dict[str, Any]]:
        mdp, info = self.mdp, dict[str, Any](state=self.s)
        if mdp.factors is not None:
            info["factors"] = mdp.factors[self.s].copy()
        if mdp.emissions is not None:
            row = self.s * mdp.n_actions + action
            seen = slice(*mdp.emissions.indptr[row : row + 2])
            symbol = mdp.emissions.indices[seen][draw(self.np_random, mdp.emissions.data[seen])]
            return int(symbol), info
        return self.s if mdp.observations is None else table_row(mdp.observations, self.s), info


def p_table(mdp: MDP) -> dict[int, dict[int, list[tuple[float, int, float, bool]]]]:
    """The MDP in the form of Gymnasium's toy-text environments."""
    table: Any = {s: {a: [] for a in range(mdp.n_actions)} for s in range(mdp.n_states)}
    for choice, next_state, probability, *rest in zip(
        *(c.tolist() for c in mdp.outcomes), strict=True
    ):
        state, action = divmod(choice, mdp.n_actions)
        table[state][action].append((probability, next_state, *rest))
    return table


def env_name(env: Any) -> str:
    env = getattr(env.unwrapped, "envs", [env])[0] if not isinstance(env, gym.Env) else env
    spec = getattr(env.unwrapped, "spec", None)
    return type(env.unwrapped).__name__ if spec is None else str(spec.id)


def wrappers_of(env: gym.Env[Any, Any]) -> list[Any]:
    """From the outside in."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gym.Wrapper) else []


def is_harmless(wrapper: Any) -> bool:
    """Whether it only logs, renders or limits time."""
    return type(wrapper).__name__ in HARMLESS


def changes_task(wrapper: Any) -> bool:
    """Whether it may change more than observations: actions, rewards, resets or termination."""
    kind, observing = type(wrapper), gym.ObservationWrapper | gym.wrappers.FrameStackObservation
    passes_on = (kind.step, kind.reset) == (gym.Wrapper.step, gym.Wrapper.reset)
    return not (isinstance(wrapper, observing) or passes_on or is_harmless(wrapper))


def names_of(wrappers: Iterable[Any]) -> str:
    return ", ".join(type(wrapper).__name__ for wrapper in wrappers)


def _unknown_under(wrappers: Iterable[Any]) -> InputError:
    return InputError(
        f"The tabular MDP under {names_of(wrappers)} is not known, as that may change rewards or "
        "transitions. Estimate it with load_mdp(env, sample=N), or give env.unwrapped."
    )


def check_same_task(wrappers: Iterable[Any]) -> None:
    if changing := list(filter(changes_task, wrappers)):
        raise _unknown_under(changing)


def _maps_rewards(wrapper: Any) -> bool:
    return type(wrapper).step is gym.RewardWrapper.step and type(wrapper).reset is gym.Wrapper.reset


def _with_rewards_of(wrapper: Any, mdp: MDP) -> MDP:
    """The rewards through a `RewardWrapper`, if it is a function of the reward alone."""
    o, twin = mdp.outcomes, copy.copy(wrapper)
    values, index = np.unique(o.reward, return_inverse=True)
    twin.env = None  # so that it fails if it reads the environment's state
    tries = values[::-1].repeat(np.clip(MOST_REWARD_TRIES // len(values), 1, REWARD_TRIES))
    try:
        mapped = {reward: float(twin.reward(reward)) for reward in values}
        repeatable = all(float(twin.reward(reward)) == mapped[reward] for reward in tries)
    except AttributeError as error:
        raise _unknown_under([wrapper]) from error
    rewards = np.array(list(mapped.values()))
    if not repeatable or not np.isfinite(rewards).all() or _reads_env(wrapper):
        raise _unknown_under([wrapper])
    # No step is taken in a terminal state, so its placeholder reward stays 0.
    state = o.choice // mdp.n_actions
    live = np.bincount(state, (o.next_state != state) | ~o.terminated | (o.reward != 0)) > 0
    return replace(mdp, outcomes=o._replace(reward=live[state] * rewards[index]))


def _reads_env(wrapper: Any) -> bool:
    """Whether `TransformReward`'s function refers to an environment."""
    if inspect.ismethod(function := getattr(wrapper, "func", None)):
        return isinstance(function.__self__, gym.Env)
    if not inspect.isfunction(function):
        return False
    names = inspect.getclosurevars(function)
    used = (*names.nonlocals.values(), *names.globals.values(), *(function.__defaults__ or ()))
    return any(isinstance(value, gym.Env) for value in used)


def _wrappers_above_model(env: gym.Env[Any, Any]) -> tuple[list[Any], Any]:
    """The wrappers that change the task or its observations, and the layer that owns the MDP."""
    above: list[Any] = []
    for wrapper in wrappers_of(env):
        if hasattr(type(wrapper), "mdp"):
            return above, wrapper
        if not is_harmless(wrapper):
            above.append(wrapper)
    return above, env.unwrapped


def mdp_of(env: gym.Env[Any, Any], unseen: str = "omit") -> MDP | None:
    """The environment's tabular MDP with the rewards that the agent gets, and with each state's
    observation where that is known."""
    above, owner = _wrappers_above_model(env)
    mdp = getattr(owner, "mdp", None)
    if not isinstance(mdp, MDP):
        if not hasattr(owner, "P") or not isinstance(owner.action_space, spaces.Discrete):
            return None
        mdp = read_p_table(owner, env_name(env), unseen)
    check_same_task(wrapper for wrapper in above if not _maps_rewards(wrapper))
    for wrapper in filter(_maps_rewards, reversed(above)):
        mdp = _with_rewards_of(wrapper, mdp)
    if is_wrapped(env):
        return replace(mdp, observations=None, emissions=None)
    first = first_index(env.observation_space)
    shows_state = env.observation_space == spaces.Discrete(mdp.n_states, start=first)
    if mdp.observations is None and mdp.emissions is None and shows_state:
        return replace(mdp, observations=first + np.arange(mdp.n_states))
    return mdp


def starting_anywhere(mdp: MDP) -> MDP:
    """The MDP with a uniform start distribution over its non-terminal states."""
    o = mdp.outcomes
    live = np.bincount(o.choice // mdp.n_actions, ~o.terminated | (o.reward != 0)) > 0
    return replace(mdp, start=live / live.sum() if live.any() else mdp.start)


def exploring(env: Any) -> gym.Env[Any, Any]:
    """The environment's MDP, in short episodes with exploring starts. It keeps its distractors."""
    above = _wrappers_above_model(env)[0] if isinstance(env, gym.Env) else []
    if above and hasattr(type(above[0]), "moved_onto"):
        return above[0].moved_onto(exploring(above[0].env))
    mdp = mdp_of(env) if isinstance(env, gym.Env) and not is_wrapped(env) else None
    if mdp is None or (mdp.observations is None and mdp.emissions is None):
        raise InputError(
            f"{env_name(env)} has no tabular MDP with known observations, so its episodes cannot "
            "start in arbitrary states. Collect without exploring starts."
        )
    anywhere: gym.Env[Any, Any] = FiniteEnv(starting_anywhere(mdp))
    if first := first_index(env.action_space):
        anywhere = gym.wrappers.TransformAction(anywhere, lambda a: a - first, env.action_space)
    return gym.wrappers.TimeLimit(anywhere, EXPLORING_STEPS)


def has_mdp_layer(env: gym.Env[Any, Any]) -> bool:
    """Whether a wrapper, such as a fixed MiniGrid layout, supplies the MDP."""
    return isinstance(_wrappers_above_model(env)[1], gym.Wrapper)


def is_wrapped(env: gym.Env[Any, Any]) -> bool:
    """Whether a wrapper makes the environment differ from its MDP."""
    return not all(map(_maps_rewards, _wrappers_above_model(env)[0]))


def state_in(info: Mapping[str, Any], member: Any, space: spaces.Space[Any]) -> int | None:
    """A state index: `info["state"]`, or else the position of `member` in a space of states."""
    given = info.get("state")
    state, first = (member, first_index(space)) if given is None else (given, 0)
    return int(state) - first if isinstance(state, int | np.integer) else None


def current_state(env: gym.Env[Any, Any], observation: Any, info: dict[str, Any]) -> int | None:
    """The index of the environment's current state in its MDP."""
    bare = env.unwrapped
    asks = info.get("state") is None and hasattr(bare, "P")
    return state_in(info, getattr(bare, "s", observation) if asks else None, bare.observation_space)
