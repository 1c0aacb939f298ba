"""The definitions, written as plainly as possible on POT, and models to try them on."""

import itertools

import numpy as np
import ot
from hypothesis import strategies as st


def arrays_of(table):
    """Dense P and R from a Gymnasium table, with an absorbing last state for endings."""
    n, n_actions = len(table), len(table[0])
    P, R = np.zeros((n + 1, n_actions, n + 1)), np.zeros((n + 1, n_actions))
    P[n, :, n] = 1
    for s, a in itertools.product(range(n), range(n_actions)):
        for probability, ahead, reward, terminated in table[s][a]:
            P[s, a, n if terminated else ahead] += probability
            R[s, a] += probability * reward
    return P, R


def kantorovich(p, q, d):
    i, j = np.flatnonzero(p), np.flatnonzero(q)
    if len(i) == 1 or len(j) == 1:
        return p[i] @ d[np.ix_(i, j)] @ q[j]
    return ot.emd2(p[i], q[j], d[np.ix_(i, j)])


def pot_operator(P, R, d, s, t, c_t, c_r, lax=False):
    def delta(a, b):
        return c_r * abs(R[s, a] - R[t, b]) + c_t * kantorovich(P[s, a], P[t, b], d)

    if not lax:
        return max(delta(a, a) for a in range(R.shape[1]))
    mine, theirs = np.flatnonzero(P[s].sum(1)), np.flatnonzero(P[t].sum(1))
    table = np.array([[delta(a, b) for b in theirs] for a in mine])
    return max(table.min(1).max(), table.min(0).max())


def pot_sweep(P, R, d, c_t, c_r, lax=False):
    new = np.zeros_like(d)
    for s, t in itertools.combinations(range(len(d)), 2):
        new[s, t] = new[t, s] = pot_operator(P, R, d, s, t, c_t, c_r, lax)
    return new


def pot_metric(P, R, c_t, tol, lax=False):
    d = np.zeros((len(R), len(R)))
    while True:
        previous, d = d, pot_sweep(P, R, d, c_t, 1 - c_t, lax)
        if c_t * np.abs(d - previous).max() <= tol * (1 - c_t):
            return d


def optimal_values(P, R, gamma):
    values = np.zeros(len(R))
    for _ in range(600):
        values = np.where(P.sum(2) > 0, R + gamma * P @ values, -np.inf).max(1)
    return values


def random_arrays(seed, states, actions, successors, coarse=False):
    """`coarse` draws from few values, which makes ties and bisimilar states."""
    rng = np.random.default_rng(seed)
    P = np.zeros((states, actions, states))
    for row in P.reshape(-1, states):
        targets = rng.choice(states, rng.integers(1, min(successors, states) + 1), replace=False)
        row[targets] = 1 / len(targets) if coarse else rng.dirichlet(np.ones(len(targets)))
    size = (states, actions)
    return P, (rng.random(size) < 0.3).astype(float) if coarse else rng.normal(size=size)


small_models = st.builds(
    random_arrays,
    st.integers(0, 10**6),
    st.integers(4, 8),
    st.integers(1, 3),
    st.integers(1, 6),
    st.booleans(),
)
