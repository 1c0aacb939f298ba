"""The range that an environment's returns can have, where that is known."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.task import Task
from statemetric.envs.finite import changes_task, wrappers_of
from statemetric.envs.wrappers import FrameSkip, Observing
from statemetric.mdp.model import MDP
from statemetric.mdp.values import optimal_return
from statemetric.sources.preprocessing import is_dm_control

# The least and the most of one frame's reward, by the module that defines the environment.
CLASSIC_CONTROL = {
    "gymnasium.envs.classic_control.cartpole": (0.0, 1.0),
    "gymnasium.envs.classic_control.acrobot": (-1.0, 0.0),
    "gymnasium.envs.classic_control.mountain_car": (-1.0, 0.0),
    "gymnasium.envs.classic_control.pendulum": (-16.2736045, 0.0),
}
ATARI_RETURNS = {"pong": (-21.0, 21.0), "boxing": (-100.0, 100.0)}


class ReturnRange(NamedTuple):
    lowest: float = -math.inf  # of any one episode
    highest: float = math.inf
    best: float | None = None  # an optimal policy's mean, or else the task's own top score

    def around(self, values: NDArray[np.float64]) -> tuple[float, float]:
        """Bounds on the mean of such values. Values outside the range are not these returns."""
        least, most = float(values.min()), float(values.max())
        slack = 1e-6 * max(-least, most)
        if least < self.lowest - slack or most > self.highest + slack:
            return -math.inf, math.inf
        top = self.best if self.best is not None and most <= self.best + slack else self.highest
        return min(self.lowest, least), max(top, most)


def _extreme_return(mdp: MDP, steps: int, sign: int) -> float:
    """With the luckiest (1) or the unluckiest (-1) start, actions and outcomes."""
    o, values = mdp.outcomes, np.zeros(mdp.n_states)
    for _ in range(steps):
        previous, values = values, np.full(mdp.n_states, -np.inf)
        gains = sign * o.reward + np.where(o.terminated, 0, previous[o.next_state])
        np.maximum.at(values, o.choice // mdp.n_actions, gains)
        if np.array_equal(values, previous):
            break
    return sign * float(values.max()) + 0.0


def _of_bare(env: Any, frames: int) -> ReturnRange:
    module = type(env).__module__
    if getattr(env, "_sutton_barto_reward", False):
        return ReturnRange(-1.0, 0.0, 0.0)
    if module in CLASSIC_CONTROL:
        low, high = (frames * reward for reward in CLASSIC_CONTROL[module])
        return ReturnRange(low, high, high)
    if is_dm_control(env):
        package, _, domain = type(env._env.task).__module__.rpartition(".")
        top = float(min(frames, getattr(env._env, "_step_limit", frames)))
        is_standard = package == "dm_control.suite" and domain != "lqr"
        return ReturnRange(0.0, top, top) if is_standard else ReturnRange()
    if module.startswith("minigrid.envs."):
        return ReturnRange(-1.0 if module.endswith("dynamicobstacles") else 0.0, 1.0, 1.0)
    if module.startswith("ale_py.") and env._game in ATARI_RETURNS:
        return ReturnRange(*ATARI_RETURNS[env._game], ATARI_RETURNS[env._game][1])
    if module.startswith("minatar."):
        return ReturnRange(0.0)
    low, high = map(float, getattr(env, "reward_range", None) or (-math.inf, math.inf))
    return ReturnRange(min(low, low * frames), max(high, high * frames))


def return_range(task: Task) -> ReturnRange:
    """From the tabular MDP, from what the standard environments pay, or from `reward_range`."""
    steps = task.episode_steps
    if (mdp := task.mdp) is not None:
        lowest, highest = (_extreme_return(mdp, steps, sign) for sign in (-1, 1))
        return ReturnRange(lowest, highest, optimal_return(mdp, steps))
    wrappers = wrappers_of(env := task.make())
    if any(changes_task(w) and not isinstance(w, FrameSkip | Observing) for w in wrappers):
        return ReturnRange()
    skips = (wrapper.skip for wrapper in wrappers if isinstance(wrapper, FrameSkip))
    return _of_bare(env.unwrapped, steps * math.prod(skips))
