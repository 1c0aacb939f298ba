"""The kernel as a guest in somebody else's process."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core import caching
from numpy.testing import assert_array_equal

import statemetric as sm
from statemetric.compiling import kernel
from statemetric.metrics import lanes


@pytest.fixture(autouse=True)
def threaded(monkeypatch):
    monkeypatch.setattr(lanes, "LEAST_SHARED_WORK", 0)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)


def solved(successors=5):
    mdp = sm.MDP.from_arrays(*oracles.random_arrays(1, 60, 2, successors))
    return sm.bisimulation_metric(mdp).distances


@given(st.lists(st.integers(0, 10**9), min_size=1, max_size=80), st.booleans())
def test_blocks_cover_each_row_once_and_their_copies_never_overlap(work, in_order):
    cut, n = lanes.Lanes.of(np.array(work), 0, in_order), len(work)
    rows = [row for stage in cut.stages for b in stage for row in range(b.first, b.last)]
    assert sorted(rows) == list(range(n))
    for stage in cut.stages:
        copies = [row + b.shift for b in stage for row in range(b.first, b.last)]
        assert len(set(copies)) == len(copies)
        assert n <= min(copies) <= max(copies) < cut.shape[0]


@pytest.mark.parametrize("successors", [1, 5])
def test_the_result_is_the_same_to_the_bit_on_any_number_of_threads(successors, monkeypatch):
    usual = solved(successors)
    for threads in (1, 8):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        assert_array_equal(solved(successors), usual)


def test_callers_may_be_threads_and_nothing_is_left_running():
    before, alone = threading.active_count(), solved()
    with ThreadPoolExecutor(3) as pool:
        for together in pool.map(solved, [5] * 3):
            assert_array_equal(together, alone)
    assert threading.active_count() == before
    with pytest.raises(ValueError, match="not initialized"):  # it would set torch's thread count
        numba.threading_layer()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_solves_too():
    parent = solved()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(solved(), parent), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_kernel_compiles_where_no_folder_is_writable(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    with pytest.raises(RuntimeError, match="no locator"):
        numba.njit(cache=True)(lambda x: x + 1)
    assert kernel()(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize(("first", "last"), [(0, 70), (5, 40), (16, 32), (37, 70), (67, 70)])
def test_a_block_is_stored_with_its_mirror_image_and_nothing_else(precision, first, last):
    d = np.random.default_rng(0).random((140, 70)).astype(precision)
    expected = d.copy()
    for i in range(first, last):
        expected[i, :i] = expected[:i, i] = d[70 + i - first, :i]
    lanes._commit(d, lanes.Block(first, last, 70 - first, 0))
    assert_array_equal(d, expected)
