"""Fits the scorers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from jc_pipeline.student.replies.context import Hashes
from jc_pipeline.student.replies.drafting import Draft
from jc_pipeline.student.replies.scorers import Floats, Forest, columns_of, sigmoid
from jc_pipeline.student.replies.student import Gate

STEPS = 70


def design(rows: list[Hashes], tasks: list[int], weights: list[Floats] | None, most: int) -> tuple[Hashes, Any]:
    """The features that several tasks have, commonest first if there are too many, and the rows as a sparse matrix."""
    sizes = np.array([len(row) for row in rows], np.intp)
    features = np.concatenate([np.zeros(0, np.uint32), *rows])
    owners = np.repeat(np.array(tasks, np.uint32), sizes)
    pairs = np.unique(features.astype(np.uint64) << np.uint64(32) | owners)
    known, counts = np.unique((pairs >> np.uint64(32)).astype(np.uint32), return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    known = np.union1d(known[order[counts[order] > 1]], np.zeros(1, np.uint32))
    columns, is_known = columns_of(known, features)
    cells = is_known.astype(np.float32) * (np.concatenate(weights) if weights else np.float32(1))
    matrix = sparse.csr_array((cells, columns, np.append(0, sizes.cumsum())), (len(rows), len(known)))
    matrix.eliminate_zeros()
    return known, matrix


def descend(matrix: Any, errors: Callable[[Floats], Floats], outputs: int, penalty: float) -> Floats:
    """Adam on a ridge-penalised loss, whose gradient in the scores `errors` gives."""
    weights = np.zeros((matrix.shape[1], outputs), np.float32)
    mean, square = weights.copy(), weights.copy()
    for step in range(1, STEPS + 1):
        gradient = matrix.T @ errors(matrix @ weights) + penalty * weights
        mean += 0.2 * (gradient - mean)
        square += 0.1 * (gradient * gradient - square)
        rate = 0.4 * (1 - step / (STEPS + 1)) * (1 - 0.9**step) ** 0.5 / (1 - 0.8**step)
        weights -= rate * mean / (np.sqrt(square) + 0.3)
    return weights


def fit_tools(matrix: Any, targets: Floats) -> Floats:
    return descend(matrix, lambda scores: sigmoid(scores) - targets, targets.shape[1], 0.4)


def fit_values(matrix: Any, targets: Floats, choices: NDArray[np.intp]) -> Floats:
    """`choices` numbers the rows that compete. The first output is a softmax among those, the second stands alone."""
    _, starts, among = np.unique(choices, return_index=True, return_inverse=True)

    def errors(scores: Floats) -> Floats:
        odds = np.exp(scores[:, 0] - np.maximum.reduceat(scores[:, 0], starts)[among])
        return np.stack([odds / np.add.reduceat(odds, starts)[among], sigmoid(scores[:, 1])], axis=1) - targets

    return descend(matrix, errors, 2, 0.3) if len(choices) else np.zeros((matrix.shape[1], 2), np.float32)


def fit_gate(drafts: list[Draft], agreed: Floats) -> Gate:
    from sklearn.ensemble import ExtraTreesRegressor  # type: ignore[import-untyped, unused-ignore]

    signals = np.array([draft.signals for draft in drafts], np.float32)
    grown = ExtraTreesRegressor(
        60, min_samples_leaf=max(5, len(agreed) // 1000), max_features=0.4, max_depth=14, random_state=0
    )
    trees = [tree.tree_ for tree in grown.fit(signals, agreed).estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    pairs = [np.stack([tree.children_left, tree.children_right], axis=1) for tree in trees]
    children = [
        np.where(pair < 0, np.arange(len(pair))[:, None], pair) + root for pair, root in zip(pairs, roots, strict=True)
    ]
    forest = Forest(
        roots.astype(np.int32),
        np.concatenate([tree.feature.clip(0) for tree in trees]).astype(np.int32),
        np.concatenate([tree.threshold for tree in trees]).astype(np.float32),
        np.concatenate(children).astype(np.int32),
        np.concatenate([tree.value[:, 0, 0] for tree in trees]).astype(np.float32),
    )
    rows = np.column_stack([signals, np.ones(len(signals), np.float32)])
    return Gate(forest, descend(rows, lambda scores: sigmoid(scores) - agreed[:, None], 1, 1.0)[:, 0])
