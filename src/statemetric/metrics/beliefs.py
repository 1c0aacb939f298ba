"""The distance between two beliefs: the cost of transporting one to the other under a metric."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from statemetric.errors import InputError
from statemetric.limits import check_memory
from statemetric.metrics.metric import Metric


def _distributions(beliefs: Any, n_states: int) -> NDArray[np.float64]:
    table = np.asarray(beliefs)
    if table.dtype.kind not in "biuf" or table.shape[1:] != (n_states,) or not len(table):
        raise InputError(
            f"The beliefs are {table.dtype} of shape {table.shape}. Give a row of probabilities "
            f"for each, with a column for each of the metric's {n_states} states."
        )
    totals = table.sum(1, float)
    if not (valid := (table.min(1) >= 0) & (abs(totals - 1) < 1e-5)).all():
        raise InputError(
            f"The probabilities in row {valid.argmin()} must be at least 0 and sum to 1."
        )
    return table / totals[:, None]


def belief_distances(metric: Metric, beliefs: Any) -> NDArray[np.float64]:
    """Compute the Kantorovich distance between every two beliefs, under a metric on states.

    Args:
        metric: From `bisimulation_metric`, of any kind but "mico".
        beliefs: (n, states) probabilities, such as rows of `beliefs(mdp, buffer)`.

    Returns:
        The (n, n) distances, each within the metric's `error_bound` of the exact one.
    """
    from statemetric.metrics.kantorovich import kantorovich  # loads Numba
    from statemetric.metrics.partition import Quotient

    if not isinstance(metric, Metric) or metric.kind == "mico":
        raise InputError('Give a metric from bisimulation_metric, of any kind but "mico".')
    table = _distributions(beliefs, metric.mdp.n_states)
    distinct, index = np.unique(table, axis=0, return_inverse=True)
    used = np.flatnonzero(distinct.any(0))
    k, n = len(used), len(used) + len(distinct)
    needed = 8 * (2 * n**2 + len(table) ** 2)
    check_memory(needed, f"Comparing {len(table):,} beliefs", "Give fewer of them.")
    # In a chain whose states stay where they are, and where each belief is one more state that
    # leads to them, one sweep of the metric's operator solves all the transport problems.
    chain = sparse.vstack([sparse.eye_array(k), sparse.csr_array(distinct[:, used])], "csr")
    chain.resize(n, n)
    model = Quotient(chain, np.zeros((n, 1)), np.arange(n), 0.0, 0.0)
    operator = kantorovich(model, c_t=1.0, c_r=1.0, lax=False, spare_bytes=0)
    d = np.zeros(operator.shape)
    d[:k, :k] = metric.distances[np.ix_(used, used)]
    operator.exact(d)
    return d[np.ix_(k + index, k + index)]
