"""Kernel ridge regression. One factorisation gives the fit and what it would say of each task left out."""

import numpy as np
from scipy import linalg, optimize, sparse, special

from jc_pipeline.student.signals import Contest, Doubles, Flags, logits_of, softmax
from jc_pipeline.student.terms import Floats, Integers

_BLOCK = 512
_BLEND_PENALTY = 0.02
_CORRECTION_PENALTY = 5.0


def gram(terms: sparse.csr_array) -> Floats:
    """Every row's product with every other. Common columns go through BLAS, which is far faster on them."""
    by_column = terms.tocsc()
    common = np.diff(by_column.indptr) > terms.shape[0] / 25
    products = np.empty((terms.shape[0],) * 2, dtype=np.float32)
    rare = by_column[:, ~common].tocsr()
    rare_transposed = rare.T.tocsr()
    for start in range(0, len(products), _BLOCK):
        products[start : start + _BLOCK] = (rare[start : start + _BLOCK] @ rare_transposed).toarray()
    for columns in np.array_split(np.flatnonzero(common), common.sum() // (2 * _BLOCK) + 1):
        dense = by_column[:, columns].toarray()
        for start in range(0, len(products), _BLOCK):
            products[start : start + _BLOCK] += dense[start : start + _BLOCK] @ dense.T
    return products


def solve(kernel: Floats, ridge: float, targets: Floats, tasks: list[Integers]) -> tuple[Floats, Floats]:
    """The rows' weights, and each row's scores with its whole task left out. `kernel` is overwritten."""
    kernel[np.diag_indices_from(kernel)] += ridge
    factor = linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    weights = np.ascontiguousarray(linalg.cho_solve((factor, True), targets, check_finite=False))
    root, _ = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)  # the inverse kernel is root.T @ root
    scores = targets - weights / np.einsum("ij,ij->j", root, root)[:, None]
    for rows in tasks:
        if len(rows) > 1:
            scores[rows] = targets[rows] - np.linalg.solve(root[:, rows].T @ root[:, rows], weights[rows])
    return weights, scores


def fit_blend(signals: Floats, labels: Integers, offered: Flags) -> tuple[Floats, float]:
    """The weights that turn signals into calibrated probabilities, and the log loss per case with them."""
    cases = np.arange(len(labels))
    flat = signals.reshape(-1, signals.shape[-1])
    observed = signals[cases, labels].sum(axis=0, dtype=np.float64)

    def loss(blend: Doubles) -> tuple[float, Doubles]:
        logits = logits_of(signals, blend.astype(np.float32), offered)
        chances, normalisers = softmax(logits)
        surprise = (normalisers - logits[cases, labels]).sum()
        slope = chances.ravel().astype(np.float32) @ flat - observed
        return surprise + _BLEND_PENALTY * (blend @ blend) / 2, slope + _BLEND_PENALTY * blend

    best = optimize.minimize(loss, np.zeros(flat.shape[1]), jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return best.x.astype(np.float32), best.fun / len(labels)


def fit_correction(contest: Contest, right: Flags) -> Doubles:
    """A logistic regression of being right on a contest's clues, which starts from the contest's own odds."""
    middle, spread = contest.clues.mean(axis=0), np.maximum(contest.clues.std(axis=0), 0.02)
    middle[0], spread[0] = 0, 1
    clues = (contest.clues - middle) / spread

    def loss(weights: Doubles) -> tuple[float, Doubles]:
        log_odds = contest.log_odds + clues @ weights
        surprise = np.logaddexp(0, np.where(right, -log_odds, log_odds)).sum()
        slope = (special.expit(log_odds) - right) @ clues
        return surprise + _CORRECTION_PENALTY * (weights @ weights) / 2, slope + _CORRECTION_PENALTY * weights

    correction: Doubles = optimize.minimize(loss, np.zeros(len(middle)), jac=True, method="L-BFGS-B").x / spread
    correction[0] -= correction @ middle
    return correction
