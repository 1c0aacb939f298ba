"""The returns of policies: an agent's, and the random and optimal ones that give it a scale."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.task import Env, Task
from statemetric.encoders.networks import seeded
from statemetric.envs.checks import check_step
from statemetric.envs.finite import env_name
from statemetric.mdp.model import MDP
from statemetric.mdp.values import optimal_return, policy_return
from statemetric.scores.intervals import mean_interval

Policy = Callable[[Any], Any]  # from an agent's input to its action
MOST_EPISODES, FINAL_EPISODES = 8, 24  # of one run at one evaluation; of all runs at the last
FEWEST_FINAL_EPISODES = 3  # of one run
RANDOM_EPISODES, FEWEST_RANDOM_EPISODES, MOST_RANDOM_STEPS = 40, 6, 40_000
EVAL_SEED = 2**30  # above every training seed


def checked_step(env: Env, action: Any) -> tuple[Any, float, bool, bool]:
    """The observation, the reward, whether it terminated, and whether the episode is over."""
    observation, reward, terminated, truncated, _ = env.step(action)
    if not isinstance(reward, float | int) or not math.isfinite(reward):
        reward = check_step(env_name(env), None, reward)
    if terminated or truncated:  # a reset may write into the same array
        return copy.deepcopy(observation), reward, bool(terminated), True
    return observation, reward, False, False


def episode_returns(
    envs: Sequence[Env],
    transform: Callable[[Sequence[Any]], Any],
    policies: Sequence[Policy],
    seeds: Sequence[int],
) -> NDArray[np.float64]:
    """One episode's return for each policy. An environment that is free takes the next policy.

    Each environment is seeded once, since that makes some, such as Atari's, load anew.
    """
    returns, waiting = np.zeros(len(policies)), list(range(len(policies)))[::-1]
    running: dict[int, tuple[int, Any]] = {}  # by environment: its episode and observation
    unused = dict(enumerate(seeds))
    while waiting or running:
        for e, env in enumerate(envs):
            if e not in running and waiting:
                running[e] = waiting.pop(), env.reset(seed=unused.pop(e, None))[0]
        inputs = transform([observation for _, observation in running.values()])
        for (e, (number, _)), obs in zip(list(running.items()), inputs, strict=True):
            observation, reward, _, over = checked_step(envs[e], policies[number](obs))
            returns[number] += reward
            running[e] = number, observation
            if over:
                del running[e]
    return returns


def episode_counts(task: Task, eval_steps: Sequence[int], runs: int, least: int = 1) -> list[int]:
    """Per evaluation of a run: as many as fit into a quarter of its steps, and more at the last."""
    fitting = eval_steps[-1] // (4 * task.episode_steps)
    each = min(max(fitting // len(eval_steps), least), MOST_EPISODES)
    final = min(-(-FINAL_EPISODES // max(runs, 2)), max(fitting, FEWEST_FINAL_EPISODES))
    return [each] * (len(eval_steps) - 1) + [max(each, final)]


@dataclass(frozen=True)
class Baselines:
    """The return of a uniformly random policy and, in a tabular MDP, of an optimal one."""

    random_policy: float
    random_policy_interval: list[float]
    optimal_policy: float | None = None

    @staticmethod
    def exact(mdp: MDP, episode_steps: int) -> "Baselines":
        uniform = float(policy_return(mdp, mdp.available / mdp.n_actions, episode_steps))
        return Baselines(uniform, [uniform, uniform], optimal_return(mdp, episode_steps))

    @staticmethod
    def of(task: Task, effort: float, seed: int) -> "Baselines":
        if task.table is not None:
            return Baselines.exact(task.table, task.episode_steps)
        (env := task.make()).action_space.seed(seed)
        wanted = round(RANDOM_EPISODES * min(effort, 1))
        count = max(FEWEST_RANDOM_EPISODES, min(wanted, MOST_RANDOM_STEPS // task.episode_steps))
        policies = [lambda _: env.action_space.sample()] * count
        with seeded(seed):
            returns = episode_returns([env], list, policies, [EVAL_SEED + seed])
        mean, *interval = mean_interval(returns)
        return Baselines(mean, interval)
