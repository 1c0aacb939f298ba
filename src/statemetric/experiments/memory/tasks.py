"""Three kinds of task with a hidden state, and what is measured on each."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from statemetric.envs.finite import Step
from statemetric.errors import import_extra

HALLWAY_STEPS, DELAY, DISTRACTORS = 40, 20, 4
# Chosen before any was run. A stack of four frames is all that RepeatPreviousEasy needs.
POPGYM = (
    *("RepeatFirstEasy", "RepeatPreviousEasy", "CountRecallEasy"),
    *("PositionOnlyCartPoleEasy", "NoisyPositionOnlyCartPoleEasy"),
)


class Cue(gym.Env[Any, Any]):
    """The first observation shows a cue. `DELAY` steps later the action earns 1 if it names it.

    An observation is the cue as -1 or 1, a flag for that last step, and Gaussian noise.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + DISTRACTORS,))
        self.action_space = gym.spaces.Discrete(2)

    def _observe(self) -> tuple[NDArray[np.float32], dict[str, Any]]:
        signs = (2 * self._cue - 1) * (self._time == 0), self._time == DELAY
        noise = self.np_random.normal(size=DISTRACTORS)
        return np.r_[signs, noise].astype(np.float32), {"factors": [self._cue]}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._cue, self._time = int(self.np_random.integers(2)), 0
        return self._observe()

    def step(self, action: Any) -> Step:
        self._time += 1
        (observation, info), last = self._observe(), self._time > DELAY
        return observation, float(last and action == self._cue), last, False, info


class TrueState(gym.ObservationWrapper[Any, Any, Any]):
    """Shows the Markov state that a POPGym task offers."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_space = env.unwrapped.state_space

    def observation(self, observation: Any) -> Any:
        return self.env.get_wrapper_attr("get_state")()


def hallway() -> gym.Env[Any, Any]:
    return gym.make("statemetric/Hallway-v0", max_episode_steps=HALLWAY_STEPS)


def popgym_env(name: str) -> gym.Env[Any, Any]:
    import_extra("popgym", "popgym")
    env: Any = gym.make(f"popgym-{name}-v0", disable_env_checker=True)
    # The limit is never reached before the task's own end. It tells agents how long episodes are.
    return gym.wrappers.TimeLimit(env, getattr(env.unwrapped, "max_episode_length", 51) + 1)


def probe_accuracy(
    train: tuple[NDArray[Any], NDArray[Any]], test: tuple[NDArray[Any], NDArray[Any]]
) -> float:
    """Of logistic regression from whitened latents to labels. Each argument holds both."""
    spreads = np.linalg.eigvalsh(np.atleast_2d(np.cov(train[0], rowvar=False)))
    rank = max(1, int((spreads > 1e-5 * spreads.max()).sum()))
    probe = make_pipeline(PCA(rank, whiten=True), LogisticRegression(tol=2e-3))
    return float(probe.fit(*train).score(*test))
