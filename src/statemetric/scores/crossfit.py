"""Cheap regressions that predict no sample from a fit that saw it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import solve
from scipy.optimize import nnls

from statemetric.scores.features import Matrix
from statemetric.scores.references import Indices

FOLDS = 3
PENALTIES = (1e-5, 1e-3, 0.03, 1.0, 30.0)  # in units of a sample's mean squared length


@dataclass(frozen=True)
class CrossFit:
    """A training sample is predicted from the other folds, and any other from all of them."""

    train: Indices

    def _folds(self) -> list[Indices]:
        return np.array_split(self.train, FOLDS)

    def ridge(self, x: Matrix, y: Matrix) -> Matrix:
        """Each column gets the penalty that does best on the training samples."""
        level = y[self.train].mean(0)
        x, y = x - x[self.train].mean(0), y - level
        parts = [(own := x[rows]).T @ np.c_[own, y[rows]] for rows in self._folds()]
        whole, width = np.sum(parts, 0), x.shape[1]
        ridge = np.eye(width) * (np.trace(whole) / len(self.train) + 1e-12)

        def predicted(moments: Matrix, inputs: Matrix) -> Matrix:
            gram, right = np.hsplit(moments, [width])
            weights = (solve(gram + p * ridge, right, assume_a="pos") for p in PENALTIES)
            return np.array([inputs @ own for own in weights])

        fits = predicted(whole, x)
        for rows, part in zip(self._folds(), parts, strict=True):
            fits[:, rows] = predicted(whole - part, x[rows])
        best = np.square(fits[:, self.train] - y[self.train]).sum(1).argmin(0)
        return fits[best, :, np.arange(len(best))].T + level

    def table(self, cells: Indices, y: Matrix, prior: float = 1e-9) -> Matrix:
        """The mean in each sample's cell, as if the cell also held `prior` zeros."""

        def predicted(known: Indices, rows: Indices) -> Matrix:
            members = np.ones(len(known)), (cells[known], known)
            own = sparse.csr_array(members, (cells.max() + 1, len(y)))
            return ((own @ y) / (own.sum(1)[:, None] + prior))[cells[rows]]

        fit = predicted(self.train, np.arange(len(y)))
        for rows in self._folds():
            fit[rows] = predicted(np.setdiff1d(self.train, rows), rows)
        return fit

    def blend(self, fits: list[Matrix], y: Matrix) -> Matrix:
        """The best sum of several predictions, with no weight below 0."""
        columns, wanted = (np.column_stack([a[self.train].ravel() for a in x]) for x in (fits, [y]))
        penalty = 0.01 * np.linalg.norm(wanted) * np.eye(len(fits))
        weights = nnls(np.r_[columns, penalty], np.append(wanted, np.zeros(len(fits))))[0]
        return np.tensordot(weights, fits, 1)
