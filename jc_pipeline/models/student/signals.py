"""The evidence for each option, computed one way for fitting and for answering."""

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.models.student.terms import Floats, Integers


def closeness(cosines: Floats, sharpness: float) -> Floats:
    """The Gaussian kernel, for unit vectors."""
    return np.exp(np.float32(sharpness) * (cosines - 1))


class Exemplars:
    """Embeddings in order of option, each option's name first. Those past the last bound belong to no option."""

    def __init__(self, embeddings: Floats, bounds: Integers) -> None:
        self.embeddings = embeddings
        self._starts, self._end = bounds[:-1], bounds[-1]
        self.sums: Floats = np.add.reduceat(embeddings[: self._end], self._starts)
        self.sum_lengths: Floats = np.linalg.norm(self.sums, axis=1)

    def likeness(self, cosines: Floats, sum_lengths: Floats) -> list[Floats]:
        """An input's cosine to each option's nearest exemplar, its centre and its name."""
        return [
            np.maximum.reduceat(cosines[..., : self._end], self._starts, axis=-1),
            np.add.reduceat(cosines[..., : self._end], self._starts, axis=-1) / sum_lengths,
            cosines[..., self._starts],
        ]


def stacked(scores: Floats, likeness: list[Floats]) -> Floats:
    """Options by signals. The root lets a weak second option count for more than ridge scores give it."""
    return np.stack([scores, np.sqrt(np.maximum(scores, 0) + 0.01), *likeness], axis=-1)


def probabilities_from(signals: Floats, blend: Floats, offered: NDArray[np.bool_]) -> NDArray[np.float64]:
    logits = np.where(offered, signals @ blend, -np.inf).astype(np.float64)
    odds: NDArray[np.float64] = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
