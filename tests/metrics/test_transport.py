import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit
from numpy.testing import assert_allclose

from statemetric.metrics import transport
from statemetric.metrics.simplex import simplex


@njit
def solve(w, costs, m, n, enough, basis):
    if transport.has_closed_form(w, m, n):
        return transport.closed_form(w, costs, m, n)
    return simplex(w, costs, m, n, enough, basis, False)


def solved(p, q, cost, enough=-1.0, basis=None):
    m, n = cost.shape
    w = transport.workspace(max(m, n))
    w.at["source"][:m], w.at["sink"][:n] = np.arange(m) * n, np.arange(n)
    w.at["mass"][: m + n] = np.concatenate([p, q])
    basis = np.zeros(0, np.uint16) if basis is None else basis
    value, length = solve(w, cost.ravel(), m, n, enough, basis)
    coupling, arcs = np.zeros((m, n)), w.at[:length]
    np.add.at(coupling, (arcs["row"], arcs["column"]), arcs["flow"])
    return value, coupling, length


MASSES = {
    "uniform": lambda rng, n: np.ones(n),
    "tied": lambda rng, n: rng.integers(1, 4, n),
    "random": lambda rng, n: rng.random(n) + 1e-3,
    "lopsided": lambda rng, n: 10.0 ** rng.integers(-13, 1, n),
}
COSTS = {
    "zero": lambda rng, shape: np.zeros(shape),
    "tied": lambda rng, shape: rng.integers(0, 3, shape) / 2,
    "random": lambda rng, shape: rng.random(shape),
    "nearly tied": lambda rng, shape: 0.5 + 1e-11 * rng.random(shape),
}


@pytest.mark.parametrize("masses", MASSES)
@pytest.mark.parametrize("costs", COSTS)
@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 3, 3, 4, 7, 25]),
    st.sampled_from([1, 2, 3, 3, 5, 25]),
)
def test_the_coupling_is_feasible_and_as_cheap_as_pots(masses, costs, seed, m, n):
    rng = np.random.default_rng(seed)
    p, q = (w / w.sum() for w in (MASSES[masses](rng, m), MASSES[masses](rng, n)))
    basis = np.zeros(m + n, np.uint16)
    for _ in range(3):  # afresh, then from the basis of other costs
        cost = COSTS[costs](rng, (m, n))
        value, coupling, length = solved(p, q, cost, basis=basis)
        assert value == pytest.approx(ot.emd2(p, q, cost), abs=1e-12)
        assert length <= m + n - 1
        assert coupling.min() >= 0
        assert_allclose(np.r_[coupling.sum(1), coupling.sum(0)], np.r_[p, q], atol=1e-14)
        assert (coupling * cost).sum() == pytest.approx(value, abs=1e-14)


@given(st.integers(0, 10**6), st.floats(0, 0.5))
def test_stopping_early_never_goes_below_the_optimum(seed, enough):
    rng = np.random.default_rng(seed)
    p, q, cost = rng.dirichlet(np.ones(9)), rng.dirichlet(np.ones(9)), rng.random((9, 9))
    best = ot.emd2(p, q, cost)
    assert best - 1e-13 <= solved(p, q, cost, enough)[0] <= max(best, enough) + 1e-13
