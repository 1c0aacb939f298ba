"""The user's own agent: a generator function, or an `evaluate` function."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from statemetric.agents.evaluation import EVAL_SEED, Policy, episode_counts, episode_returns
from statemetric.agents.observations import Encode, ObservationTransform
from statemetric.agents.protocol import Agent, Curves, Problem
from statemetric.agents.task import Env
from statemetric.encoders.networks import seeded
from statemetric.envs.spaces import is_discrete
from statemetric.errors import InputError

AgentFunction = Callable[["AgentTrial"], Iterator[Any]]
Evaluate = Callable[[Encode, int], float]
LOOP = "Yield once in each pass of `for step in trial.eval_steps:`."


class _LatentEnv(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, transform: ObservationTransform, seed: int) -> None:
        super().__init__(env)
        self._transform = transform
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.reset(seed=seed)[0].shape)
        self.action_space.seed(seed)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**arguments)
        self._latent, self.interrupted = self._transform([observation])[0], False
        return self._latent.copy(), info

    def step(self, action: Any) -> Any:
        if self.interrupted:  # evaluation used the same instance, so this episode is lost
            return self._latent.copy(), 0.0, False, True, {}
        observation, *outcome = self.env.step(action)
        self._latent = self._transform([observation])[0]
        return self._latent.copy(), *outcome


class AgentTrial:
    """What `compare` passes to your `agent`: one method's frozen encoder, for one seed.

    Attributes:
        method: The method's name, as in the result.
        seed: Seed your agent with this.
        eval_steps: The rising counts of environment steps at which to yield. The last is the
            budget, `agent_steps`.
        encode: The encoder, as a function from a batch of observations to an (n, k) array.
            One with memory takes a `Buffer`; `make_env` carries its state for you.
    """

    def __init__(self, problem: Problem, seed: int, eval_steps: tuple[int, ...]) -> None:
        self.method, self.seed, self.eval_steps = problem.method, seed, eval_steps
        self.encode, self._problem = problem.representation.for_user, problem
        self._transform = ObservationTransform(problem.representation.encode)
        self._rng, self._envs = np.random.default_rng([seed, 3]), list[_LatentEnv]()

    def make_env(self) -> Env:
        """Make a seeded copy of the environment whose observations are the encoder's latents.

        Returns:
            A Gymnasium environment with a `Box` of float32 latents, exactly as `encode` gives them.
        """
        if self._envs and not self._problem.task.copyable:
            raise InputError(
                f"{self._problem.task.name} cannot be copied, so trial.make_env() can be called "
                "only once. Pass its Gymnasium id to sm.compare instead of an instance."
            )
        seed = int(self._rng.integers(EVAL_SEED))
        self._envs.append(_LatentEnv(self._problem.make_env(), self._transform, seed))
        return self._envs[-1]


def _finite(value: Any) -> float | None:
    number = value.item() if getattr(value, "shape", None) == () else value
    return float(number) if isinstance(number, int | float) and math.isfinite(number) else None


def _checked(policy: Policy, space: gym.Space[Any]) -> Policy:
    def act(latent: Any) -> Any:
        action = policy(latent)
        with suppress(TypeError, ValueError):
            if isinstance(space, gym.spaces.Box):
                if np.isfinite(values := np.asarray(action, float).reshape(space.shape)).all():
                    return values.astype(space.dtype)
            elif not is_discrete(space) or (space.shape is None and action in space):
                return action
            elif space.shape is not None:
                values = np.asarray(action, float).reshape(space.shape)
                if not (values % 1).any() and values.astype(space.dtype) in space:
                    return values.astype(space.dtype) if space.shape else int(values)
        raise InputError(
            f"Your agent's policy gave {action!r:.60}, which is not an action in {space}. With "
            "Stable-Baselines3, yield `lambda obs: model.predict(obs, deterministic=True)[0]`."
        )

    return act


@dataclass(frozen=True, kw_only=True)
class UserAgent(Agent):
    """At each evaluation step the function yields a policy, or a score of its own."""

    function: AgentFunction
    built_in, carried = False, True

    def learn(self, problem: Problem) -> Curves:
        runs = []
        for seed in [problem.seed, *self.seeds(problem.seed)[1:]]:
            with seeded(seed):
                runs.append(list(self._run(problem, AgentTrial(problem, seed, self.eval_steps))))
        points = np.array(runs)
        return Curves(points[..., 0], bool(points[..., 1].any()))

    def _run(self, problem: Problem, trial: AgentTrial) -> Iterator[tuple[float, bool]]:
        """Each point of the curve, and whether it is the user's own score."""
        where, wanted = f'for "{trial.method}" (seed {trial.seed})', len(self.eval_steps)
        if not isinstance(yields := self.function(trial), Iterator):
            raise InputError(f"agent must be a generator, but it returned {yields!r:.60}. {LOOP}")
        count, env = 0, None
        for count, value in enumerate(yields, 1):
            if count > wanted:
                raise InputError(f"Your agent yielded more than {wanted} times {where}. {LOOP}")
            if callable(value):
                task, env = problem.task, env or problem.make_env()
                episodes = episode_counts(task, self.eval_steps, self.runs)[count - 1]
                policies = [_checked(value, task.action_space)] * episodes
                seeds = [EVAL_SEED + trial.seed * wanted + count]
                yield episode_returns([env], trial._transform, policies, seeds).mean(), False
                for training in trial._envs:
                    training.interrupted = not task.copyable
            elif (score := _finite(value)) is not None:
                yield score, True
            else:
                raise InputError(
                    f"Your agent yielded {value!r:.60} at step {self.eval_steps[count - 1]:,} "
                    f"{where}. Yield a function from a latent to an action, or one finite score."
                )
        if count < wanted:
            raise InputError(f"Your agent yielded {count} of {wanted} times {where}. {LOOP}")

    def describe(self) -> dict[str, Any]:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return {"agent": {"kind": name, "steps": self.eval_steps[-1]}} | super().describe()


@dataclass(frozen=True, kw_only=True)
class EvaluateAgent(Agent):
    """`evaluate(encode, seed)` gives a curve of one point."""

    function: Evaluate
    built_in, local = False, True

    def learn(self, problem: Problem) -> Curves:
        with seeded(problem.seed):
            value = self.function(problem.representation.for_user, problem.seed)
        if (score := _finite(value)) is None:
            raise InputError(
                f'evaluate gave {value!r:.60} for "{problem.method}". '
                "It must give one finite return."
            )
        return Curves(np.array([[score]]), own_scores=True)
