"""One seeded layout of a MiniGrid level as a tabular MDP, enumerated by trying every action."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric import progress
from statemetric.buffers.observations import stack
from statemetric.envs.finite import Step, check_same_task, env_name, is_harmless, wrappers_of
from statemetric.errors import InputError
from statemetric.mdp.model import MDP
from statemetric.mdp.outcomes import Outcomes, checked

MOST_STATES = 20_000
DIRECTIONS = ("right", "down", "left", "up")
FIXED = ("wall", "floor", "goal", "lava")


def is_level(env: Any) -> bool:
    return any(kind.__name__ == "MiniGridEnv" for kind in type(env.unwrapped).__mro__)


def _described(thing: Any) -> str:
    text = f"{thing.color} {thing.type}"
    if thing.type == "door":
        return f"{'open' if thing.is_open else 'locked' if thing.is_locked else 'closed'} {text}"
    return f"{text} holding {_described(thing.contains)}" if thing.contains else text


def _objects(level: Any) -> list[tuple[int, Any]]:
    return [(i, t) for i, t in enumerate(level.grid.grid) if t is not None and t.type not in FIXED]


def state_name(level: Any) -> str:
    """Everything that can change, in words. MiniGrid's own hash omits what the agent carries."""
    x, y = level.agent_pos
    parts = [f"({x}, {y}) facing {DIRECTIONS[level.agent_dir]}"]
    parts += [f"carrying {_described(level.carrying)}"] if level.carrying else []
    width = level.grid.width
    parts += [f"{_described(t)} at ({i % width}, {i // width})" for i, t in _objects(level)]
    return ", ".join(parts)


def _snapshot(level: Any) -> Any:
    """The objects stay the same objects, since levels test for success by identity."""
    things = [thing for _, thing in _objects(level)] + ([level.carrying] if level.carrying else [])
    things += [thing.contains for thing in things if thing.contains]
    pose = tuple(level.agent_pos), level.agent_dir, level.carrying
    return list(level.grid.grid), pose, [(thing, dict(vars(thing))) for thing in things]


def _restore(level: Any, snapshot: Any) -> None:
    level.grid.grid[:], (level.agent_pos, level.agent_dir, level.carrying), things = snapshot
    for thing, attributes in things:
        vars(thing).update(attributes)
    level.step_count = 0


def _stationary_reward(level: Any, reward: Any) -> float:
    """1 for success, whose reward MiniGrid lowers as time passes. Other rewards stay."""
    return 1.0 if reward and reward == level._reward() else float(reward)


def _is_memoryless(wrapper: Any) -> bool:
    """Whether its `observation` method is all that it does to a step, and learns nothing."""
    plain = type(wrapper).step is gym.ObservationWrapper.step
    return plain and not getattr(wrapper, "update_running_mean", False)


def _refusal(level: Any, reason: str) -> InputError:
    return InputError(
        f"The dynamics of {env_name(level)} cannot be enumerated: {reason}. "
        "Choose another level, or score against a buffer instead."
    )


def _enumerate(level: Any) -> tuple[MDP, list[Any]]:
    if hasattr(level, "instrs"):
        raise _refusal(level, "its instructions keep a state of their own")
    names, snapshots, observations = {state_name(level): 0}, [_snapshot(level)], [level.gen_obs()]
    n_actions, randomness = int(level.action_space.n), level.np_random.bit_generator.state
    level.gen_obs, observe = dict, level.gen_obs  # most of a step's time, and needed once a state
    rows, waiting, entered = [], [0], {0}
    with progress.task("Enumerating states", MOST_STATES) as report:
        for state in waiting:
            for action in range(n_actions):
                _restore(level, snapshots[state])
                _, reward, terminated, _, _ = level.step(action)
                next_state = names.setdefault(state_name(level), len(names))
                if next_state == len(snapshots):
                    observations.append(observe())
                    snapshots.append(_snapshot(level))
                if not terminated and next_state not in entered:
                    entered.add(next_state)
                    waiting.append(next_state)
                reward = _stationary_reward(level, reward)
                rows.append((state * n_actions + action, next_state, 1, reward, terminated))
            if level.np_random.bit_generator.state != randomness:
                raise _refusal(level, "things in it move at random")
            if len(names) > MOST_STATES:
                raise _refusal(level, f"it has over {MOST_STATES:,} states")
            report(len(names))
    states, actions = tuple(names), tuple(action.name for action in level.actions)[:n_actions]
    outcomes = checked(Outcomes.of(*np.array(rows).T), states, actions, source=env_name(level))
    start = (np.arange(len(states)) == 0).astype(np.float64)
    return MDP(states, actions, outcomes, start, stack(observations)), snapshots


class Level(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """A MiniGrid level fixed to one layout, where success has reward 1 however long it took.

    `mdp` is its tabular MDP, `row()` the index of the current state, and `picture(row)` an image
    of any state.
    """

    def __init__(self, env: gym.Env[Any, Any], layout_seed: int = 0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, layout_seed=layout_seed)
        gym.Wrapper.__init__(self, env)
        self.layout_seed = int(layout_seed)
        self._level: Any = copy.deepcopy(env.unwrapped)
        self._level.render_mode = None
        self._level.reset(seed=self.layout_seed)
        self._model, self._snapshots = _enumerate(self._level)
        self._rows = {name: row for row, name in enumerate(self._model.states)}

    @cached_property
    def mdp(self) -> MDP:
        """With the observations as the wrappers under this one give them, where that is known."""
        wrappers = [w for w in reversed(wrappers_of(self.env)) if not is_harmless(w)]
        check_same_task(wrappers)
        if not wrappers:
            return self._model
        if not all(map(_is_memoryless, wrappers)):
            return replace(self._model, observations=None)
        level: Any = self.unwrapped  # wrappers read the live level, not only its observation
        self.env.reset(seed=self.layout_seed)
        observations = []
        for snapshot in [*self._snapshots, self._snapshots[0]]:
            _restore(level, snapshot)
            observation = level.gen_obs()
            for wrapper in wrappers:
                observation = wrapper.observation(observation)
            observations.append(copy.deepcopy(observation))
        self.env.reset(seed=self.layout_seed)
        table = stack(observations)
        repeats = np.array_equal(table[0], table[-1])  # false under a stochastic wrapper
        return replace(self._model, observations=table[:-1] if repeats else None)

    def row(self, env: gym.Env[Any, Any] | None = None) -> int:
        """Of this environment, or of another one that was reset with the same seed."""
        name = state_name((env or self).unwrapped)
        if name not in self._rows:
            raise InputError(f'"{name}" is not of this layout. Reset with seed={self.layout_seed}.')
        return self._rows[name]

    def picture(self, row: int) -> NDArray[np.uint8]:
        _restore(self._level, self._snapshots[row])
        return self._level.get_frame(highlight=False, tile_size=16)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=self.layout_seed, options=options)
        return observation, info | {"state": self.row()}

    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = _stationary_reward(self.unwrapped, reward)
        return observation, reward, terminated, truncated, info | {"state": self.row()}
