"""An agent on frozen features: the return that ranks a representation."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from statemetric.agents.compiled import CompiledDQN
from statemetric.agents.plain import PlainDQN
from statemetric.agents.settings import BisimulationLoss, DQNSettings, Weights
from statemetric.buffers.observations import row_bytes, stack
from statemetric.comparison.study import Study, Task
from statemetric.envs.finite import current_state
from statemetric.errors import import_extra
from statemetric.mdp.values import policy_return

Encode = Callable[[Any], NDArray[Any]]
EXACT_CURVE_POINTS, CURVE_POINTS = 25, 10
TEST_EPISODES = 20
LARGE_OBSERVATION = 2000  # bytes


@dataclass(frozen=True)
class Trained:
    steps: list[int]
    returns: list[float]  # of the greedy policy after each of those steps; the last is the result
    weights: Weights | None = None


def _scaling(sample: NDArray[Any]) -> tuple[NDArray[Any], float]:
    """One scale for all latents, which keeps their geometry. Sparse codes are left as they are."""
    if (
        np.count_nonzero(sample) <= max(0.1 * sample.size, len(sample))
        and np.abs(sample).max() == 1
    ):
        return np.zeros(sample.shape[1]), 1.0
    return sample.mean(0), float(np.sqrt(sample.var(0).mean())) or 1.0


def normalised(latents: NDArray[Any], sample: NDArray[Any]) -> NDArray[np.float32]:
    centre, scale = _scaling(sample)
    return ((latents - centre) / scale).astype(np.float32)


def _is_heavy(study: Study) -> bool:
    return row_bytes(study.training.observations) > LARGE_OBSERVATION


def agent_settings(study: Study) -> DQNSettings:
    task = study.task
    assert task is not None
    if task.tabular and task.mdp is not None:
        deterministic = len(task.mdp.outcomes.choice) == task.mdp.rewards.size
        usual = 500_000 if deterministic else 2_000_000
        # Where only success pays, standing still costs 1 - gamma of the value: at 0.99, less than
        # the network's error. Slippery worlds need the longer view for their slow, safe paths.
        gamma = 0.95 if deterministic and task.mdp.rewards.min() >= 0 else 0.99
        s = DQNSettings(
            gamma=gamma, update_every=4, target_every=1000, capacity=usual // 4, exploration=0.5
        )
    elif isinstance(task.action_space, gym.spaces.Discrete):
        usual = 10_000 if _is_heavy(study) else 15_000
        s = DQNSettings(
            hidden=128,
            batch=64,
            rate=2e-3,
            update_every=4 if _is_heavy(study) else 2,
            target_every=250,
        )
    else:
        usual, s = 8000, DQNSettings()
    steps = study.agent_steps or max(100, round(usual * study.effort))
    return s._replace(steps=steps, final_rate=0.0, warmup=min(s.warmup, steps // 10))


def _times(steps: int, points: int) -> list[int]:
    return [steps * point // points for point in range(1, points + 1)]


def train_on_table(
    study: Study, inputs: NDArray[Any], seed: int, loss: BisimulationLoss | None = None
) -> Trained:
    """With a finite model, returns are exact."""
    task, settings = study.task, agent_settings(study)
    assert task is not None
    assert task.mdp is not None
    agent, returns = CompiledDQN(task.mdp, inputs, task.episode_steps, settings, seed, loss), []
    times = _times(settings.steps, EXACT_CURVE_POINTS)
    for time in times:
        agent.advance(time)
        returns.append(policy_return(task.mdp, agent.values().argmax(1), task.episode_steps))
    return Trained(times, returns, agent.weights)


class ShowFactors(gym.Wrapper[Any, Any, Any, Any]):
    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        _, info = self.env.reset(**arguments)
        return np.asarray(info["factors"]), info

    def step(self, action: Any) -> Any:
        _, *outcome, info = self.env.step(action)
        return np.asarray(info["factors"]), *outcome, info


def episode_returns(
    env: gym.Env[Any, Any], act: Callable[[Any], Any], episodes: int, seed: int
) -> list[float]:
    returns = []
    for episode in range(episodes):
        observation, _ = env.reset(seed=None if episode else seed + 2**30)
        total, terminated, truncated = 0.0, False, False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
        returns.append(total)
    return returns


def test_episodes(study: Study) -> int:
    return max(3, round(TEST_EPISODES * min(study.effort, 1) / (5 if _is_heavy(study) else 1)))


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    """Stable-Baselines3 seeds and draws from all three."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def train_in_env(
    study: Study,
    encode: Encode,
    sample: NDArray[Any] | None,
    seed: int,
    loss: BisimulationLoss | None = None,
    on_factors: bool = False,
) -> Trained:
    """DQN, or SAC for continuous actions. `sample` holds latents to take their scale from."""
    task, settings = study.task, agent_settings(study)
    assert task is not None
    centre, scale = (np.zeros(()), 1.0) if sample is None else _scaling(sample)

    def features(observation: Any) -> NDArray[np.float32]:
        return ((encode(stack([observation]))[0] - centre) / scale).astype(np.float32)

    env, test = (ShowFactors(task.make()) if on_factors else task.make() for _ in range(2))
    # Testing in between would disturb an environment that could not be copied.
    times = _times(settings.steps, CURVE_POINTS if task.portable else 1)
    with _global_generators_restored():
        agent: Any
        if isinstance(task.action_space, gym.spaces.Discrete):
            agent = PlainDQN(
                env, features, settings, seed, loss, lambda o, i: current_state(env, o, i) or 0
            )
        else:
            agent = _SoftActorCritic(env, features, len(centre), settings, seed)
        returns = []
        for time in times:
            agent.advance(time)
            episodes = test_episodes(study) if time == times[-1] else 1
            returns.append(float(np.mean(episode_returns(test, agent.act, episodes, seed + time))))
    return Trained(times, returns, getattr(agent, "weights", None))


class _SoftActorCritic:
    def __init__(
        self, env: Any, features: Callable[[Any], Any], size: int, settings: DQNSettings, seed: int
    ) -> None:
        seen = gym.wrappers.TransformObservation(
            env, features, gym.spaces.Box(-np.inf, np.inf, (size,))
        )
        self._features = features
        self._model = import_extra("stable_baselines3", "sb3").SAC(
            "MlpPolicy",
            seen,
            learning_rate=2e-3,
            buffer_size=settings.steps,
            learning_starts=settings.warmup,
            batch_size=128,
            tau=0.02,
            gamma=0.98,
            train_freq=2,
            policy_kwargs={"net_arch": [64, 64]},
            seed=seed % 2**32,
            device="cpu",
        )

    def advance(self, until: int) -> None:
        self._model.learn(until - self._model.num_timesteps, reset_num_timesteps=False)

    def act(self, observation: Any) -> Any:
        return self._model.predict(self._features(observation), deterministic=True)[0]


def random_returns(study: Study, task: Task, seed: int) -> list[float]:
    """Of a uniformly random policy: one exact value, or those of test episodes."""
    if task.tabular and task.mdp is not None:
        uniform = task.mdp.available / task.mdp.n_actions
        return [policy_return(task.mdp, uniform, task.episode_steps)]
    env = task.make()
    env.action_space.seed(seed)
    return episode_returns(env, lambda _: env.action_space.sample(), 2 * test_episodes(study), seed)
