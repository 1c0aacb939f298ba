"""The whole DQN loop on a tabular MDP, compiled. It checks nothing and holds no lock.

All weights are rows of one matrix, as wide as the hidden layer: one row per input feature, one for
the hidden bias, one per action, and one that holds the output biases. Inputs are sparse, so a
one-hot costs a row look-up. Padding columns start at 0, get no gradient and stay 0.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from statemetric.agents.settings import UNITS, DQNSettings
from statemetric.compiling import kernel

Floats = NDArray[np.float32]
Whole = NDArray[np.int64]
f32, u64 = np.float32, np.uint64
BETA_1, BETA_2, ADAM_EPSILON = 0.9, 0.999, 1e-8
RELU, TANH = UNITS.index("relu"), UNITS.index("tanh")
# A learner's counters. AGE is this episode's steps; GIVEN were in the replay before the first.
STEPS, UPDATES, STATE, AGE, EPISODES, GIVEN = range(6)

compiled = kernel(fastmath=True)
inlined = kernel(fastmath=True, _nrt=False, forceinline=True)


class Tables(NamedTuple):
    offsets: Whole  # of each choice's outcomes
    probabilities: NDArray[np.float64]
    next_states: Whole
    rewards: Floats
    terminated: NDArray[np.bool_]
    starts: Whole  # the states that an episode can start in
    start_cdf: NDArray[np.float64]
    episode_steps: int
    n_actions: int
    input_offsets: Whole  # of each state's non-zero inputs
    input_features: Whole
    input_values: Floats


class Learner(NamedTuple):
    weights: Floats
    gradient: Floats
    momentum: Floats
    variance: Floats
    target_values: Floats  # per state, tabulated whenever the target network is updated
    replay: NDArray[np.int32]  # rows of (state, action, outcome)
    counters: Whole
    returns: Floats  # of the first episodes
    random: NDArray[np.uint64]
    hidden: Floats  # scratch
    error: Floats  # scratch
    units: int  # in UNITS
    clock: int  # the counter that schedules follow


class Auxiliary(NamedTuple):
    distances: Floats
    weight: float
    until: float
    order: Whole  # a permutation of the states, whose first `size` are in the loss
    size: int


@inlined
def uniform(random: NDArray[np.uint64]) -> float:
    """SplitMix64."""
    random[0] += u64(0x9E3779B97F4A7C15)
    x = random[0]
    x = (x ^ (x >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> u64(27))) * u64(0x94D049BB133111EB)
    return np.int64((x ^ (x >> u64(31))) >> u64(11)) * 2.0**-53


@inlined
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction at x / 2, then doubled. Unlike libm's, it vectorises."""
    y = f32(0.5) * min(max(x, f32(-9)), f32(9))
    q = y * y
    over = y * (f32(135135) + q * (f32(17325) + q * (f32(378) + q)))
    under = f32(135135) + q * (f32(62370) + q * (f32(3150) + q * f32(28)))
    return f32(2) * over * under / (over * over + under * under)


@inlined
def _derivative(units: int, output: np.float32) -> np.float32:
    if units == TANH:
        return f32(1) - output * output
    return f32(units != RELU or output > 0)


@inlined
def _forward(mdp: Tables, learner: Learner, state: int, hidden: Floats) -> None:
    """The hidden layer, but for `_output`: ReLU in a pass of its own costs a fifth of the speed."""
    w = learner.weights
    width, bias = u64(w.shape[1]), u64(len(w) - mdp.n_actions - 2)
    for h in range(width):
        hidden[h] = w[bias, h]
    for k in range(u64(mdp.input_offsets[state]), u64(mdp.input_offsets[state + 1])):
        row, x = u64(mdp.input_features[k]), mdp.input_values[k]
        for h in range(width):
            hidden[h] += x * w[row, h]
    if learner.units == TANH:
        for h in range(width):
            hidden[h] = _tanh(hidden[h])


@inlined
def _output(learner: Learner, x: np.float32) -> np.float32:
    return max(x, f32(0) if learner.units == RELU else f32(-3e38))


@inlined
def _value(mdp: Tables, learner: Learner, hidden: Floats, action: int) -> np.float32:
    w = learner.weights
    row, total = u64(len(w) - 1 - mdp.n_actions + action), w[len(w) - 1, action]
    for h in range(u64(w.shape[1])):
        total += _output(learner, hidden[h]) * w[row, h]
    return total


@inlined
def _greedy(mdp: Tables, learner: Learner, state: int) -> tuple[int, np.float32]:
    _forward(mdp, learner, state, learner.hidden)
    best, highest = 0, _value(mdp, learner, learner.hidden, 0)
    for action in range(1, mdp.n_actions):
        value = _value(mdp, learner, learner.hidden, action)
        if value > highest:
            best, highest = action, value
    return best, highest


@inlined
def _backward(mdp: Tables, gradient: Floats, state: int, error: Floats) -> None:
    """Add the first layer's gradient, given the one at its output."""
    width, bias = u64(gradient.shape[1]), u64(len(gradient) - mdp.n_actions - 2)
    for h in range(width):
        gradient[bias, h] += error[h]
    for k in range(u64(mdp.input_offsets[state]), u64(mdp.input_offsets[state + 1])):
        row, x = u64(mdp.input_features[k]), mdp.input_values[k]
        for h in range(width):
            gradient[row, h] += x * error[h]


@inlined
def add_td_gradient(
    mdp: Tables, learner: Learner, s: DQNSettings, state: int, action: int, outcome: int
) -> None:
    w, gradient, hidden, error = learner.weights, learner.gradient, learner.hidden, learner.error
    future = f32(0) if mdp.terminated[outcome] else learner.target_values[mdp.next_states[outcome]]
    _forward(mdp, learner, state, hidden)
    td_error = _value(mdp, learner, hidden, action) - mdp.rewards[outcome] - f32(s.gamma) * future
    slope, row = f32(2 / s.batch) * td_error, u64(len(w) - 1 - mdp.n_actions + action)
    gradient[len(w) - 1, action] += slope
    for h in range(u64(w.shape[1])):
        gradient[row, h] += slope * _output(learner, hidden[h])
    if not s.frozen:
        for h in range(u64(w.shape[1])):
            error[h] = slope * w[row, h] * _derivative(learner.units, hidden[h])
        _backward(mdp, gradient, state, error)


@compiled
def add_bisimulation_gradient(
    mdp: Tables, learner: Learner, s: DQNSettings, aux: Auxiliary, weight: float
) -> None:
    """Eq. 4 in Gram-matrix form: two matrix products, and no (n, n, hidden) array."""
    n, width, total = aux.size, learner.weights.shape[1], len(aux.order)
    if n < total:
        for i in range(n):
            j = i + int(uniform(learner.random) * (total - i))
            aux.order[i], aux.order[j] = aux.order[j], aux.order[i]
    layer, z = np.empty((n, width), f32), np.empty((n, width), f32)
    for i in range(n):
        _forward(mdp, learner, aux.order[i], layer[i])
        for h in range(width):  # measured from the first state, so that little cancels below
            z[i, h] = _output(learner, layer[i, h]) - _output(learner, layer[0, h])
    pull = z @ z.T
    squares, sums, gathered = np.diag(pull).copy(), np.empty(n, f32), np.empty(n, f32)
    for i in range(n):
        wanted, row = aux.distances[aux.order[i]], pull[i]
        if n < total:
            for j in range(n):
                gathered[j] = wanted[aux.order[j]]
            wanted = gathered
        own, added = squares[i], f32(0)
        for j in range(n):
            found = own + squares[j] - f32(2) * row[j]
            # Latents that coincide have no direction to be pushed apart in.
            apart = f32(found > f32(1e-6) * (own + squares[j]))
            row[j] = apart * wanted[j] / np.sqrt(max(found, f32(1e-30))) - f32(1)
            added += row[j]
        sums[i] = added
    pulled, scale = pull @ z, f32(weight / (n * n * s.hidden))
    for i in range(n):
        for h in range(width):
            slope = _derivative(learner.units, layer[i, h])
            learner.error[h] = scale * (pulled[i, h] - sums[i] * z[i, h]) * slope
        _backward(mdp, learner.gradient, aux.order[i], learner.error)


@compiled
def adam(w: Floats, g: Floats, m: Floats, v: Floats, count: int, rate: float) -> None:
    """The `count`-th update of flat weights by their gradient, which is cleared."""
    updates = float(min(count, 30_000))  # by then both corrections are 1
    size = f32(rate / (1 - np.exp(updates * np.log(BETA_1))))
    unbias = f32(1 / np.sqrt(1 - np.exp(updates * np.log(BETA_2))))
    for k in range(len(w)):
        mean = f32(BETA_1) * m[k] + f32(1 - BETA_1) * g[k]
        square = f32(BETA_2) * v[k] + f32(1 - BETA_2) * g[k] * g[k]
        # Unused weights' moments would decay into subnormal numbers, which are very slow.
        m[k] = mean if abs(mean) > f32(1e-25) else f32(0)
        v[k] = max(square, f32(1e-30))
        w[k] -= size * mean / (np.sqrt(square) * unbias + f32(ADAM_EPSILON))
        g[k] = 0


@compiled
def adam_step(mdp: Tables, learner: Learner, s: DQNSettings, rate: float) -> None:
    learner.counters[UPDATES] += 1
    first = len(learner.weights) - mdp.n_actions - 1 if s.frozen else 0
    w, g = learner.weights[first:].ravel(), learner.gradient[first:].ravel()
    m, v = learner.momentum[first:].ravel(), learner.variance[first:].ravel()
    adam(w, g, m, v, learner.counters[UPDATES], rate)


@inlined
def epsilon_at(s: DQNSettings, step: int) -> float:
    falling = 1 - (1 - s.final_epsilon) * (step / s.steps) / s.exploration
    return 1.0 if step < s.warmup else max(s.final_epsilon, falling)


@compiled
def update_target(mdp: Tables, learner: Learner) -> None:
    for state in range(len(learner.target_values)):
        learner.target_values[state] = _greedy(mdp, learner, state)[1]


@kernel(fastmath=True, _nrt=False)
def _act(mdp: Tables, learner: Learner, epsilon: float) -> None:
    """Take one step, and store it."""
    count = learner.counters
    state, age = count[STATE], count[AGE]
    if age == 0:
        drawn = uniform(learner.random) * mdp.start_cdf[-1]
        state = mdp.starts[np.searchsorted(mdp.start_cdf, drawn)]
    if uniform(learner.random) < epsilon:
        action = int(uniform(learner.random) * mdp.n_actions)
    else:
        action = _greedy(mdp, learner, state)[0]
    choice = state * mdp.n_actions + action
    outcome, left = mdp.offsets[choice], uniform(learner.random)
    while left >= mdp.probabilities[outcome] and outcome + 1 < mdp.offsets[choice + 1]:
        left -= mdp.probabilities[outcome]
        outcome += 1
    slot = learner.replay[(count[GIVEN] + count[STEPS]) % len(learner.replay)]
    slot[0], slot[1], slot[2] = state, action, outcome
    over = mdp.terminated[outcome] or age + 1 == mdp.episode_steps
    count[STEPS] += 1
    count[STATE], count[AGE] = mdp.next_states[outcome], 0 if over else age + 1
    if count[EPISODES] < len(learner.returns):
        learner.returns[count[EPISODES]] += mdp.rewards[outcome]
    count[EPISODES] += over


@kernel(fastmath=True, _nrt=False)
def _replay(mdp: Tables, learner: Learner, s: DQNSettings) -> None:
    replay = learner.replay
    stored = min(learner.counters[GIVEN] + learner.counters[STEPS], len(replay))
    for _ in range(s.batch):
        slot = int(uniform(learner.random) * stored)
        add_td_gradient(mdp, learner, s, replay[slot, 0], replay[slot, 1], replay[slot, 2])


@compiled
def run(mdp: Tables, learner: Learner, s: DQNSettings, aux: Auxiliary, until: int) -> None:
    while learner.counters[learner.clock] < until:
        step, time = learner.counters[STEPS], learner.counters[learner.clock]
        done = time / s.steps
        if time % s.target_every == 0 and (learner.clock == STEPS or learner.counters[AGE] == 0):
            update_target(mdp, learner)
        _act(mdp, learner, epsilon_at(s, time))
        if time >= s.warmup and step % s.update_every == 0:
            _replay(mdp, learner, s)
            if aux.size and done < aux.until:
                weight = aux.weight * (1 - done / aux.until)
                add_bisimulation_gradient(mdp, learner, s, aux, weight)
            adam_step(mdp, learner, s, s.rate + (s.final_rate - s.rate) * done)
