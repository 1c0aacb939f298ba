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
from statemetric.agents.observations import Encode, ObservationTransform, Representation, scaling
from statemetric.agents.replay import last_transitions
from statemetric.agents.sac import LockstepSACs
from statemetric.agents.sac_update import SACSettings
from statemetric.buffers.blocks import thinned
from statemetric.buffers.buffer import Buffer
from statemetric.buffers.rows import Stacks
from statemetric.comparison.offline import episodes_of
from statemetric.encoders.quick import quick_encode
from statemetric.experiments.pixels.tasks import IDS, TEST_SEED
from statemetric.learn.method import Method
from statemetric.methods.training import train_encoder
from statemetric.scores.values import value_by_episode

# Each task's usual action repeat (Hafner et al. 2019), which DrQ also uses.
REPEATS = {"cup": 4, "reacher": 4, "cartpole": 8, "finger": 2, "cheetah": 4, "walker": 2}
SIDE, STACK, SCALED_ROWS = 64, 3, 1000
HELD_OUT_PARTS = 6  # a score is tested on this many times fewer steps, which no learner sees
# The rest is counted in frames, so that it means the same under every action repeat.
RANDOM_EPISODE, DISCOUNT = 200, 0.9925
FRAMES_PER_UPDATE, REPLAYED_FRAMES_PER_UPDATE = 4, 10  # the latter when an agent takes over
FitStates = Callable[[Buffer], Encode]  # makes an encoder of the true state


class Outcome(NamedTuple):
    tested: NDArray[np.float64]  # the final policy's return in each test episode
    curve: list[tuple[int, float]]  # per whole training episode: the frames so far, and its return
    value: float | None  # the score of an encoder that is trained once, from random steps alone


class Recorded(gym.Wrapper[Any, Any, Any, Any]):
    """Keeps all that happens. Of a stack of frames it keeps the newest."""

    def __init__(self, task: str, pixels: bool) -> None:
        self.repeat = REPEATS[task]
        shown: dict[str, Any] = {"pixels": SIDE, "frame_stack": STACK} if pixels else {}
        env = sources.make_env(IDS[task], action_repeat=self.repeat, **shown)
        super().__init__(env if pixels else gym.wrappers.FlattenObservation(env))
        self._stacked, self._steps, self._return = pixels, 0, 0.0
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
            self.curve.append((self.repeat * self._steps, self._return))
        return outcome

    def buffer(self) -> Buffer:
        observations: Any
        observations, starts, actions, rewards = map(np.array, zip(*self._rows, strict=True))
        if self._stacked:
            rows = np.arange(len(starts))[:, None]
            firsts = np.maximum.accumulate(rows * starts[:, None])
            observations = Stacks(observations, np.maximum(rows + np.arange(1 - STACK, 1), firsts))
        actions, rewards = np.roll(actions, -1, 0), np.roll(rewards, -1)
        return Buffer(observations, starts, actions, rewards, action_categories={})


def after_random_steps(task: str, pixels: bool, frames: int, seed: int) -> Recorded:
    env = Recorded(task, pixels)
    env.action_space.seed(seed)
    for frame in range(0, frames, env.repeat):
        if frame % RANDOM_EPISODE == 0:
            env.reset(seed=None if frame else seed)
        env.step(env.action_space.sample())
    return env


def sac_settings(repeat: int, steps: int, replayed: int) -> SACSettings:
    return SACSettings(
        steps=steps,
        hidden=128,
        critics=1,
        gamma=DISCOUNT**repeat,
        warmup=0,
        first_updates=replayed * repeat // REPLAYED_FRAMES_PER_UPDATE,
        update_every=max(1, FRAMES_PER_UPDATE // repeat),
        updates=max(1, repeat // FRAMES_PER_UPDATE),
        reward_scale=1 / repeat,
    )


def learn(
    task: str,
    method: Method | FitStates | None,
    fits: Sequence[int],
    frames: int,
    episodes: int,
    seed: int,
    device: str = "cpu",
) -> Outcome:
    """Without a `method`, the agent sees the true state. `frames` counts every frame.

    The policy is random up to the first of `fits`. At each of those frames an encoder is trained on
    all steps so far, and a new agent takes over, with all of them encoded anew in its replay.
    """
    pixels = isinstance(method, Method)
    env = after_random_steps(task, pixels, fits[0], seed)
    for start, stop in pairwise(-(-frame // env.repeat) for frame in (*fits, frames)):
        buffer = env.buffer()
        if callable(method):
            encode = method(buffer)
        else:
            encode = quick_encode(train_encoder(buffer, method or "raw", seed, device=device).cpu())
        sample = ObservationTransform(encode)
        latents = last_transitions(thinned(buffer, SCALED_ROWS), sample, start).obs
        transform = ObservationTransform(encode, *scaling(latents))
        replay = last_transitions(buffer, transform, start)
        batch = RunBatch([env], [seed * frames + start], transform, stop, replay)
        agent = LockstepSACs(batch, sac_settings(env.repeat, stop - start, start))
        agent.advance(stop - start)
    tested = episode_returns([env.env], transform, [agent.greedy(0)] * episodes, [EVAL_SEED + seed])
    if method is None or len(fits) > 1:
        return Outcome(tested, env.curve, None)
    other = after_random_steps(task, pixels, fits[0] // HELD_OUT_PARTS, seed + TEST_SEED).buffer()
    scored = episodes_of(buffer, other, seed)
    latents = Representation(encode).latents(scored.buffer)
    return Outcome(tested, env.curve, float(np.mean(value_by_episode(latents, scored))))
