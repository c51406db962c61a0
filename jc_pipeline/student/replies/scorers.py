"""The two kinds of fitted model, as plain arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.student.replies.context import Hashes

Floats = NDArray[np.floating[Any]]


def sigmoid(scores: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(scores, -30, 30))))


def columns_of(known: Hashes, features: Hashes) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    columns = np.searchsorted(known, features).clip(max=len(known) - 1)
    return columns, known[columns] == features


class Linear(NamedTuple):
    features: Hashes  # sorted, and never empty
    weights: Floats  # a row for each feature

    def rows(self, features: Hashes) -> Floats:
        columns, known = columns_of(self.features, features)
        return self.weights[columns] * known[:, None]


class Forest(NamedTuple):
    """Trees whose nodes stand in one list. A leaf is its own child."""

    roots: NDArray[np.int32]
    feature: NDArray[np.int32]
    threshold: Floats
    children: NDArray[np.int32]
    value: Floats

    def predict(self, rows: Floats) -> Floats:
        at, each = np.tile(self.roots, (len(rows), 1)), np.arange(len(rows))[:, None]
        while True:
            below = self.children[at, (rows[each, self.feature[at]] > self.threshold[at]).astype(np.intp)]
            if np.array_equal(below, at):
                return self.value[at].mean(axis=1)  # type: ignore[no-any-return]
            at = below
