"""Scripted experts, which act on a true state that a camera or distractors hide from encoders."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from statemetric import sources
from statemetric.agents.task import Env
from statemetric.buffers.buffer import Buffer
from statemetric.envs.finite import starting_anywhere
from statemetric.experiments.advice.truth import KnownState, behind_distractors, from_leaderboard
from statemetric.experiments.buffer_only.environments import door_and_key
from statemetric.mdp.values import optimal_q

State = NDArray[np.float64]
SIDE, JOINTS = 48, 6  # of an arm's camera; the numbers of its state that are not the goal
# From Reacher-v5's own camera the goal is smaller than a pixel, and often in none.
FROM_ABOVE = {"distance": 0.6, "elevation": -90.0, "lookat": np.zeros(3)}
SLIPS, TREMOR = 0.05, 0.01  # an expert's share of random actions; its noise, in half ranges


class Arm(KnownState):
    """A MuJoCo arm of two links as a robot is observed: only the camera shows the goal."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        joints = spaces.Box(-np.inf, np.inf, (JOINTS,), np.float32)
        self.observation_space = spaces.Dict({"camera": env.observation_space, "joints": joints})

    def _read(self, observation: Any, info: dict[str, Any]) -> Any:
        bare: Any = self.unwrapped
        data = bare.physics.data.ptr if hasattr(bare, "physics") else bare.data
        angles, goal = data.qpos[:2], data.geom("target").xpos[:2]
        return np.r_[np.cos(angles), np.sin(angles), data.qvel[:2], goal]

    def _observe(self, observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        info = super()._observe(observation, info)[1]
        return {"camera": observation, "joints": np.float32(self.true_state[:JOINTS])}, info


def _arm(name: str, repeat: int, pixels: int | None = SIDE, **arguments: Any) -> Env:
    arguments["max_episode_steps"] = 50
    return Arm(sources.make_env(name, env_args=arguments, pixels=pixels, action_repeat=repeat))


@cache
def _best_moves() -> NDArray[np.int64]:
    return optimal_q(starting_anywhere(door_and_key()), 0.9).argmax(1)


def _pull(state: State) -> Any:
    """Gymnasium's arm: a spring from the fingertip to the goal, by the transposed Jacobian."""
    links = np.cumprod(state[:2] + 1j * state[2:4]) * [0.1, 0.11]
    to_tip = np.array([links.sum(), links[1]])  # from each joint
    torques = (to_tip.conj() * (state[6] + 1j * state[7] - to_tip[0])).imag
    return [20, 30] * torques - 0.05 * state[4:JOINTS]


def _reach(state: State, link: float = 0.12) -> Any:
    """DeepMind's arm: inverse kinematics with the elbow bent left, and a PD controller."""
    x, y = state[JOINTS:]
    elbow = 2 * np.arccos(np.hypot(x, y) / (2 * link))
    errors = [np.arctan2(y, x) - elbow / 2, elbow] - np.arctan2(state[2:4], state[:2])
    errors[0] = (errors[0] + np.pi) % (2 * np.pi) - np.pi
    return errors - 0.05 * state[4:JOINTS]


def _swing_up(state: State) -> Any:
    """Pump energy until the pendulum is near the top, and then balance it."""
    cos, sin, speed = state
    energy = speed**2 / 2 + 15 * (cos - 1)
    return [-10 * sin - 2 * speed if cos > 0.85 else -0.5 * energy * speed]


@dataclass(frozen=True)
class Expert:
    make_env: Callable[..., Env]
    act: Callable[[State], Any]
    share: float = 1.0  # of the usual steps; with more, every representation would solve the task

    def demonstrations(self, env: Env, steps: int, seed: int) -> Buffer:
        """With a little noise, as a person has, so that the data shows how to recover."""
        space: Any = env.action_space
        rng = np.random.default_rng(seed)

        def policy(_: Any) -> Any:
            action = self.act(env.get_wrapper_attr("true_state"))
            if isinstance(space, spaces.Discrete):
                return int(rng.integers(space.n) if rng.random() < SLIPS else action)
            action = action + TREMOR * space.high * rng.standard_normal(space.shape)
            return np.clip(action, space.low, space.high).astype(space.dtype)

        return sources.collect(env, round(self.share * steps), seed, policy=policy)


ARMS = ("reacher", "dmc-reacher")
EXPERTS = {
    "reacher": Expert(partial(_arm, "Reacher-v5", 1, default_camera_config=FROM_ABOVE), _pull),
    "dmc-reacher": Expert(partial(_arm, "dm_control/reacher-easy-v0", 2), _reach),
    "doorkey": Expert(
        partial(from_leaderboard, "noisy-doorkey"), lambda state: _best_moves()[state.argmax()], 0.2
    ),
    "pendulum": Expert(partial(behind_distractors, "Pendulum-v1"), _swing_up),
    "inverted-pendulum": Expert(
        partial(behind_distractors, "InvertedPendulum-v5"), lambda state: [state @ [0.3, 6, 0.5, 1]]
    ),
    "cartpole": Expert(
        partial(behind_distractors, "CartPole-v1"), lambda state: state @ [0.1, 0.3, 3, 1] > 0
    ),
    "mountaincar": Expert(
        partial(behind_distractors, "MountainCar-v0"), lambda state: 2 * (state[1] >= 0)
    ),
}
