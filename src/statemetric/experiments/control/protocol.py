"""One run: random steps, an encoder, and SAC on its latents, within one budget of frames."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from statemetric import sources
from statemetric.agents.batched import RunBatch
from statemetric.agents.evaluation import EVAL_SEED, episode_returns
from statemetric.agents.observations import Encode, ObservationTransform, scaling
from statemetric.agents.replay import last_transitions
from statemetric.agents.sac import LockstepSACs
from statemetric.agents.sac_update import SACSettings
from statemetric.agents.task import Env
from statemetric.buffers.blocks import thinned
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.rows import Stacks
from statemetric.encoders.quick import quick_encode
from statemetric.experiments.pixels.tasks import CONTROL_EPISODE
from statemetric.learn.method import Method
from statemetric.methods.training import train_encoder

SIDE, FRAMES, REPEAT = 64, 3, 4
SCALED_ROWS = 1000
FitStates = Callable[[Buffer], Encode]  # makes an encoder of the true state


class Outcome(NamedTuple):
    tested: NDArray[np.float64]  # the final policy's return in each test episode
    curve: list[tuple[int, float]]  # per whole training episode: the frames so far, and its return


class Recorded(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps all that happens. Of a stack of frames it keeps the newest."""

    def __init__(self, env: Env, stacked: bool) -> None:
        super().__init__(env)
        self._stacked, self._steps, self._return = stacked, 0, 0.0
        # An observation, whether it starts an episode, and the action and reward that led to it.
        self._rows: list[tuple[Any, ...]] = []
        self.curve: list[tuple[int, float]] = []

    def _add(self, observation: NDArray[Any], *others: Any) -> None:
        self._rows.append((np.array(observation[-1] if self._stacked else observation), *others))

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        if self._rows and self._rows[-1][1]:  # an episode without a step
            self._rows.pop()
        self._add(observation, True, np.zeros_like(self.action_space.low), 0.0)  # type: ignore[attr-defined]
        self._return = 0.0
        return observation, info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, _ = outcome = self.env.step(action)
        assert not terminated
        self._add(observation, False, action, reward)
        self._steps, self._return = self._steps + 1, self._return + float(reward)
        if truncated:
            self.curve.append((REPEAT * self._steps, self._return))
        return outcome

    def buffer(self) -> Buffer:
        observations: Any
        observations, starts, actions, rewards = map(np.array, zip(*self._rows, strict=True))
        if self._stacked:
            rows = np.arange(len(starts))[:, None]
            firsts = np.maximum.accumulate(rows * starts[:, None])
            observations = Stacks(observations, np.maximum(rows + np.arange(1 - FRAMES, 1), firsts))
        actions, rewards = np.roll(actions, -1, 0), np.roll(rewards, -1)
        return Buffer(observations, starts, actions, rewards, action_categories={})


def make_env(source: str, pixels: bool) -> Env:
    if pixels:
        return sources.make_env(source, pixels=SIDE, frame_stack=FRAMES, action_repeat=REPEAT)
    return gym.wrappers.FlattenObservation(sources.make_env(source, action_repeat=REPEAT))


def after_random_steps(source: str, pixels: bool, steps: int, seed: int) -> Recorded:
    env = Recorded(make_env(source, pixels), stacked=pixels)
    env.action_space.seed(seed)
    for step in range(steps):
        if step % CONTROL_EPISODE == 0:
            env.reset(seed=None if step else seed)
        env.step(env.action_space.sample())
    return env


def learn(
    source: str,
    method: Method | FitStates | None,
    fits: Sequence[int],
    s: SACSettings,
    episodes: int,
    seed: int,
    device: str = "cpu",
) -> Outcome:
    """Without a `method`, the agent sees the true state. `s.steps` counts every step.

    The policy is random up to the first of `fits`. At each of those steps an encoder is trained on
    all steps so far, and a new agent takes over, with all of them encoded anew in its replay.
    """
    env = after_random_steps(source, isinstance(method, Method), fits[0], seed)
    for start, stop in pairwise([*fits, s.steps]):
        buffer = env.buffer()
        if callable(method):
            encode = method(buffer)
        else:
            encode = quick_encode(train_encoder(buffer, method or "raw", seed, device=device).cpu())
        sample = ObservationTransform(encode)
        latents = last_transitions(thinned(buffer, SCALED_ROWS), sample, start).obs
        transform = ObservationTransform(encode, *scaling(latents))
        replay, own = last_transitions(buffer, transform, start), seed * s.steps + start
        phase = s._replace(steps=stop - start, first_updates=s.first_updates * start // s.steps)
        agent = LockstepSACs(RunBatch([env], [own], transform, stop, replay), phase)
        agent.advance(phase.steps)
    tested = episode_returns([env.env], transform, [agent.greedy(0)] * episodes, [EVAL_SEED + seed])
    return Outcome(tested, env.curve)
