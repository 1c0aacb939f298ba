"""The DQN's update on dense inputs, compiled, for many agents. It checks nothing.

An agent's weights are rows of one matrix, laid out as in `kernel.py`. Inputs end in a 1, so that
the row of hidden biases is part of the first product.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.kernel import Floats, Whole, adam, compiled, epsilon_at, f32, uniform
from statemetric.agents.settings import DQNSettings, Weights


class BatchedDQNs(NamedTuple):
    """The first axis of every array but the scratch is the agent."""

    weights: Floats  # (agents, inputs + 1 + actions + 1, width)
    targets: Floats
    momentum: Floats
    variance: Floats
    obs: Floats  # the replay: (agents, capacity, inputs + 1)
    next_obs: Floats
    actions: Whole
    rewards: Floats  # discounted, over the steps from `obs` to `next_obs`
    discounts: Floats  # of the value of `next_obs`; 0 after a termination
    growing: Whole  # (agents,): how many of the latest slots the next reward is added to
    random: NDArray[np.uint64]  # (agents, 1)
    gradient: Floats  # scratch: (inputs + 1 + actions + 1, width)
    gathered: Floats  # scratch: (2, batch, inputs + 1)
    hidden: Floats  # scratch: (2, batch, width)
    given: int = 0  # slots that were filled at the start

    @staticmethod
    def of(
        inputs: int, actions: int, s: DQNSettings, seeds: Sequence[int], given: int = 0
    ) -> "BatchedDQNs":
        n, width, capacity = len(seeds), max(s.hidden, actions), min(s.capacity, s.steps + given)
        shape = (n, inputs + actions + 2, width)
        arrays: list[Any] = [
            *(np.zeros(shape, f32) for _ in range(4)),
            *(np.zeros((n, capacity, inputs + 1), f32) for _ in range(2)),
            *(np.zeros((n, capacity), kind) for kind in (np.int64, f32, f32)),
            np.zeros(n, np.int64),
            np.zeros((n, 1), np.uint64),
            np.zeros(shape[1:], f32),
            *(np.zeros((2, s.batch, size), f32) for size in (inputs + 1, width)),
        ]
        dqns = BatchedDQNs(*arrays)._replace(given=given)
        for agent, rng in enumerate(map(np.random.default_rng, seeds)):
            dqns.views(agent, s.hidden).fill(Weights.initial(inputs, s.hidden, actions, rng))
            dqns.random[agent] = rng.integers(2**63)
        return dqns

    def views(self, agent: int, hidden: int) -> Weights:
        return Weights.inside(self.weights[agent], self.obs.shape[2] - 1, hidden)


@compiled
def _best(w: Floats, first: int, hidden: Floats) -> tuple[int, np.float32]:
    """The greedy action and its value, from the hidden layer's pre-activations."""
    best, highest = 0, f32(0)
    for action in range(len(w) - first - 1):
        row, value = w[first + action], w[-1, action]
        for h in range(len(hidden)):
            value += max(hidden[h], f32(0)) * row[h]
        if action == 0 or value > highest:
            best, highest = action, value
    return best, highest


@compiled
def update(
    dqns: BatchedDQNs, s: DQNSettings, agent: int, slots: Whole, count: int, rate: float
) -> None:
    """One agent's `count`-th step of Adam, on the mean squared TD error of these slots."""
    w, target, g = dqns.weights[agent], dqns.targets[agent], dqns.gradient
    x, y, hidden, next_hidden = dqns.gathered[0], dqns.gathered[1], dqns.hidden[0], dqns.hidden[1]
    first, obs, next_obs = x.shape[1], dqns.obs[agent], dqns.next_obs[agent]
    for i, slot in enumerate(slots):
        for k in range(first):
            x[i, k], y[i, k] = obs[slot, k], next_obs[slot, k]
    np.dot(x, w[:first], hidden)
    if s.gamma:
        np.dot(y, target[:first], next_hidden)
    for i, slot in enumerate(slots):
        action, own = dqns.actions[agent, slot], hidden[i]
        row, change, td_error = w[first + action], g[first + action], w[-1, action]
        for h in range(len(own)):
            td_error += max(own[h], f32(0)) * row[h]
        if dqns.discounts[agent, slot]:
            td_error -= dqns.discounts[agent, slot] * _best(target, first, next_hidden[i])[1]
        slope = f32(2 / len(slots)) * (td_error - dqns.rewards[agent, slot])
        g[-1, action] += slope
        for h in range(len(own)):  # the hidden layer makes way for its own gradient
            change[h] += slope * max(own[h], f32(0))
            own[h] = slope * row[h] * f32(own[h] > 0)
    np.dot(x.T, hidden, g[:first])
    m, v = dqns.momentum[agent].ravel(), dqns.variance[agent].ravel()
    adam(w.ravel(), g.ravel(), m, v, count, rate)


@compiled
def replay(dqns: BatchedDQNs, s: DQNSettings, stored: int, counts: Whole) -> None:
    """Each agent's updates of these numbers, on batches from its first `stored` slots."""
    slots = np.empty(s.batch, np.int64)
    for agent in range(len(dqns.weights)):
        for count in counts:
            for i in range(s.batch):
                slots[i] = int(uniform(dqns.random[agent]) * stored)
            done = (s.warmup + (count - 1) * s.update_every) / s.steps
            update(dqns, s, agent, slots, count, s.rate + (s.final_rate - s.rate) * done)


@compiled
def act(dqns: BatchedDQNs, s: DQNSettings, step: int, inputs: Floats) -> Whole:
    """Each agent's action in this step. It opens the step's slot, which `learn` fills."""
    capacity, first = dqns.obs.shape[1], inputs.shape[1] + 1
    slot = (dqns.given + step) % capacity
    for agent in range(len(inputs)):
        w, x, random = dqns.weights[agent], dqns.obs[agent, slot], dqns.random[agent]
        x[:-1], x[-1] = inputs[agent], 1
        action = greedy = _best(w, first, np.dot(x, w[:first]))[0]
        if uniform(random) < epsilon_at(s, step):
            action = int(uniform(random) * (len(w) - first - 1))
        dqns.actions[agent, slot] = action
        # What follows an exploratory action says nothing of the greedy policy (Watkins 1989).
        dqns.growing[agent] = min(dqns.growing[agent] * (action == greedy) + 1, s.n_step, capacity)
    return dqns.actions[:, slot]


@compiled
def learn(
    dqns: BatchedDQNs,
    s: DQNSettings,
    step: int,
    inputs: Floats,
    rewards: Floats,
    terminated: NDArray[np.bool_],
    over: NDArray[np.bool_],
) -> None:
    slot, capacity = (dqns.given + step) % dqns.obs.shape[1], dqns.obs.shape[1]
    for agent in range(len(inputs)):
        next_obs = dqns.next_obs[agent]
        returns, discounts = dqns.rewards[agent], dqns.discounts[agent]
        returns[slot], discounts[slot] = 0, 1
        for own in range(slot, slot - dqns.growing[agent], -1):
            next_obs[own, :-1], next_obs[own, -1] = inputs[agent], 1
            returns[own] += discounts[own] * f32(s.reward_scale) * rewards[agent]
            discounts[own] *= f32(0 if terminated[agent] else s.gamma)
        if over[agent]:
            dqns.growing[agent] = 0
    if step % s.target_every == 0:
        dqns.targets[:] = dqns.weights
    if step >= s.warmup and (step - s.warmup) % s.update_every == 0:
        count = (step - s.warmup) // s.update_every + 1
        replay(dqns, s, min(dqns.given + step + 1, capacity), np.arange(count, count + 1))
