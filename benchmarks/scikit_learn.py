"""Where scores/ does not make the plainest library call, and why: python benchmarks/scikit_learn.py

Each figure is the library's CPU time over ours, on the same input in this run.
"""

import time

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import Ridge
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import GridSearchCV

from statemetric.scores import disentanglement, probing
from statemetric.scores.agreement import tied_ranks
from statemetric.scores.splits import Groups


def ratio(theirs, ours):
    def seconds(work):
        began = time.process_time()
        work()
        return time.process_time() - began

    return min(map(seconds, [theirs] * 2)) / min(map(seconds, [ours] * 2))


def compare(rows, units):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, units)), rng.integers(8, size=(rows, 3))
    bins = [disentanglement._binned(unit) for unit in x.T]
    information = ratio(
        lambda: [mutual_info_score(unit, factor) for unit in bins for factor in y.T],
        lambda: disentanglement.mutual_information(x, y),
    )
    groups = Groups.unordered(np.arange(rows) // 50)
    splits = list(groups.splits(probing.TUNING_FOLDS, rng))
    search = GridSearchCV(Ridge(), {"alpha": rows * probing.PENALTIES}, cv=splits)
    ridge = ratio(
        lambda: search.fit(x, y).predict(x[:500]),
        lambda: probing.tuned_ridge(x, 1.0 * y, groups, x[:500], rng),
    )
    print(f"{rows:,} x {units:,}: mutual_info_score {information:.0f}, GridSearchCV {ridge:.1f}")


compare(5000, 64)
compare(3000, 1024)
values = np.random.default_rng(0).normal(size=10**6)
print(f"rankdata {ratio(lambda: rankdata(values), lambda: tied_ranks(values, 1e-12)):.1f}")
