"""The returns that give an agent's own a meaning."""

from typing import Any

import numpy as np

from statemetric.agents.senses import episode_returns
from statemetric.comparison.task import Task
from statemetric.mdp.model import MDP
from statemetric.mdp.values import optimal_return, policy_return
from statemetric.scores.intervals import mean_interval

EPISODES, FEWEST_EPISODES, MOST_STEPS = 40, 6, 40_000


def model_yardsticks(mdp: MDP, steps: int) -> tuple[float, float]:
    """The exact returns of a uniformly random policy and of the best."""
    return policy_return(mdp, mdp.available / mdp.n_actions, steps), optimal_return(mdp, steps)


def yardsticks(task: Task, effort: float, seed: int) -> dict[str, Any]:
    """A uniformly random policy's return; and, from a finite model, the best possible."""
    found = {}
    if (mdp := task.model) is not None:
        *returns, found["optimal_policy"] = model_yardsticks(mdp, task.episode_steps)
    else:
        (env := task.make()).action_space.seed(seed)
        count = min(round(EPISODES * min(effort, 1)), MOST_STEPS // task.episode_steps)
        policies = [lambda _: env.action_space.sample()] * max(FEWEST_EPISODES, count)
        returns = episode_returns(
            [env], lambda _: np.zeros((1, 0), np.float32), policies, [2**30 + seed]
        ).tolist()
    mean, *interval = mean_interval(returns)
    return {"random_policy": mean, "random_policy_interval": interval} | found
