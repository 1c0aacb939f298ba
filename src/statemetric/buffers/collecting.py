"""Running a policy in an environment, and keeping what happened."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from statemetric import progress
from statemetric.buffers.buffer import Buffer, from_episodes
from statemetric.buffers.observations import categories_of, stack
from statemetric.envs.finite import current_state
from statemetric.errors import InputError, check_count

Policy = Callable[[Any], Any]


class _Recorder:
    """One environment's episodes, until it has made its share of the steps."""

    def __init__(
        self, action_space: gym.Space[Any], seed: np.random.SeedSequence, share: int
    ) -> None:
        self.action_space, self.left = copy.deepcopy(action_space), share
        self.action_space.seed(int(seed.generate_state(1)[0]))
        self.episodes: list[dict[str, list[Any]]] = []

    def begin(self, observation: Any, factors: Any, state: Any) -> None:
        if self.left:
            names = ("observations", "factors", "states", "actions", "rewards", "terminations")
            self.episodes.append({name: [] for name in names})
            self._add(observations=observation, factors=factors, states=state)

    def record(self, action: Any, reward: Any, terminated: Any, *seen: Any) -> None:
        if self.left:
            self.left -= 1
            self._add(actions=action, rewards=float(reward), terminations=bool(terminated))
            self._add(**dict(zip(("observations", "factors", "states"), seen, strict=True)))

    def _add(self, **values: Any) -> None:
        for name, value in values.items():
            # An environment may hand out the same array again with new contents.
            self.episodes[-1][name].append(copy.deepcopy(value))

    def finished(self) -> list[dict[str, Any]]:
        done: list[dict[str, Any]] = []
        while self.episodes:  # one at a time, so that the frames are never held three times
            episode = self.episodes.pop()
            known = {name: v for name, v in episode.items() if all(x is not None for x in v)}
            done.append(
                known | {name: stack(episode[name]) for name in ("observations", "actions")}
            )
        return done[::-1]


def _as_function(policy: Any) -> Policy | None:
    if hasattr(policy, "predict"):  # Stable-Baselines3; sampling would use NumPy's global generator
        return lambda observation: policy.predict(observation, deterministic=True)[0]
    if policy is None or callable(policy):
        return policy
    raise InputError(f"policy must be a function or have a predict method; got {policy!r:.60}.")


def _check_fits(observation: Any, steps: int) -> None:
    needed, free = (
        2 * steps * (stack([observation]).nbytes + 200),
        psutil.virtual_memory().available,
    )
    if needed > free:
        raise InputError(
            f"Collecting {steps:,} steps needs {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Collect fewer steps."
        )


def _run_single(
    env: gym.Env[Any, Any],
    recorder: _Recorder,
    policy: Policy | None,
    seed: int,
    report: Callable[[float], None],
) -> None:
    def seen(observation: Any, info: dict[str, Any]) -> tuple[Any, Any, Any]:
        return observation, info.get("factors"), current_state(env, observation, info)

    options = {"exploring_start": True} if env.metadata.get("exploring_starts") else None
    steps, discrete = recorder.left, isinstance(env.action_space, gym.spaces.Discrete)
    while recorder.left:
        observation, info = env.reset(seed=None if recorder.episodes else seed, options=options)
        if not recorder.episodes:
            _check_fits(observation, steps)
        recorder.begin(*seen(observation, info))
        ended = False
        while recorder.left and not ended:
            action = recorder.action_space.sample() if policy is None else policy(observation)
            if discrete:
                action = np.asarray(action).tolist()
                if not env.action_space.contains(action):
                    raise InputError(f"The policy gave {action!r:.60}, not in {env.action_space}.")
            observation, reward, terminated, truncated, info = env.step(action)
            recorder.record(action, reward, terminated, *seen(observation, info))
            ended = terminated or truncated
            report(steps - recorder.left)


def _run_vector(
    env: VectorEnv[Any, Any, Any],
    recorders: list[_Recorder],
    policy: Policy | None,
    seed: int,
    report: Callable[[float], None],
) -> None:
    def labels(info: dict[str, Any], i: int) -> list[Any]:
        return [info[key][i] if key in info else None for key in ("factors", "state")]

    def each(observations: Any) -> list[Any]:
        return list(iterate(env.observation_space, observations))

    mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
    steps, space = sum(r.left for r in recorders), env.single_action_space
    observations, info = env.reset(seed=seed)
    _check_fits(each(observations)[0], steps)
    for i, observation in enumerate(each(observations)):
        recorders[i].begin(observation, *labels(info, i))
    resetting, actions = np.zeros(env.num_envs, bool), [None] * env.num_envs
    while any(r.left for r in recorders):
        if policy is None:  # a step that only resets draws nothing, so all modes act alike
            pairs = zip(recorders, resetting, actions, strict=True)
            actions = [last if idle else r.action_space.sample() for r, idle, last in pairs]
        else:
            actions = list(iterate(env.action_space, policy(observations)))
        empty: Any = create_empty_array(space, env.num_envs)
        batch = concatenate(space, actions, empty)
        observations, rewards, terminated, truncated, info = env.step(batch)
        ended = terminated | truncated
        for i, (recorder, observation) in enumerate(
            zip(recorders, each(observations), strict=True)
        ):
            step, now = (actions[i], rewards[i], terminated[i]), (observation, *labels(info, i))
            if resetting[i]:
                recorder.begin(*now)
            elif ended[i] and mode is AutoresetMode.SAME_STEP:
                recorder.record(*step, info["final_obs"][i], *labels(info["final_info"], i))
                recorder.begin(*now)
            else:
                recorder.record(*step, *now)
        if mode is AutoresetMode.NEXT_STEP:
            resetting = ended
        elif mode is AutoresetMode.DISABLED and ended.any():
            observations, info = env.reset(options={"reset_mask": ended})
            for i in np.flatnonzero(ended).tolist():
                recorders[i].begin(each(observations)[i], *labels(info, i))
        report(steps - sum(r.left for r in recorders))


def collect_from(env: Any, steps: int, seed: int, policy: Any = None) -> Buffer:
    """`steps` transitions in all. A vector environment's members take equal shares."""
    check_count("steps", steps)
    check_count("seed", seed, 0)
    vector = isinstance(env, VectorEnv)
    n = env.num_envs if vector else 1
    action_space = env.single_action_space if vector else env.action_space
    seeds = np.random.SeedSequence(seed).spawn(n)
    recorders = [_Recorder(action_space, seeds[i], len(range(i, steps, n))) for i in range(n)]
    with progress.task("Collecting", steps) as report:
        if vector:
            _run_vector(env, recorders, _as_function(policy), seed, report)
        else:
            _run_single(env, recorders[0], _as_function(policy), seed, report)
    episodes = [episode for recorder in recorders for episode in recorder.finished()]
    space = env.single_observation_space if vector else env.observation_space
    return from_episodes(episodes, categories_of(space))
