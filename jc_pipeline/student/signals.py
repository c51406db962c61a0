"""The evidence for each option and the probabilities that follow, computed one way for fitting and for answering."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.student.terms import Floats, Integers

Flags = NDArray[np.bool_]
Doubles = NDArray[np.float64]

_NOT_OFFERED = -1e4
_SUREST = 30.0  # log odds


def centred(embeddings: Floats, centre: Floats) -> Floats:
    """What all of a choice's inputs have in common says nothing about any one of them."""
    moved: Floats = embeddings - centre
    moved /= np.linalg.norm(moved, axis=-1, keepdims=True)
    return moved


def closeness(cosines: Floats, sharpness: float) -> Floats:
    """The Gaussian kernel, for unit vectors."""
    kernel: Floats = np.exp(np.float32(sharpness) * (cosines - 1))
    return kernel


class Exemplars:
    """Embeddings in order of option, each option's name first. Those past the last bound belong to no option."""

    def __init__(self, embeddings: Floats, bounds: Integers) -> None:
        self.embeddings = embeddings
        self._starts, self._end = bounds[:-1], bounds[-1]
        self.counts: Floats = np.diff(bounds).astype(np.float32)
        self.sums: Floats = np.add.reduceat(embeddings[: self._end], self._starts)
        self.lengths: Floats = np.linalg.norm(self.sums, axis=1)

    def likeness(self, cosines: Floats, lengths: Floats, counts: Floats) -> list[Floats]:
        """An input's cosine to each option's nearest exemplar, its name and its centre; then what that centre is worth.

        `lengths` and `counts` are those of the options' sums, with a row for each row of `cosines`.
        """
        nearest = np.maximum.reduceat(cosines[:, : self._end], self._starts, axis=1)
        to_centre = np.add.reduceat(cosines[:, : self._end], self._starts, axis=1) / lengths
        return [nearest, cosines[:, self._starts], to_centre, to_centre / np.sqrt(counts), lengths / counts]


def stacked(scores: Floats, likeness: list[Floats]) -> Floats:
    """Cases by options by signals. The root lets a weak second option count for more than ridge scores give it."""
    return np.stack([scores, np.sqrt(np.maximum(scores, 0) + 0.01), *likeness], axis=-1)


def logits_of(signals: Floats, blend: Floats, offered: Flags) -> Doubles:
    return np.where(offered, signals @ blend, _NOT_OFFERED).astype(np.float64)


def softmax(logits: Doubles) -> tuple[Doubles, Doubles]:
    """Each row's probabilities, and the log of its normaliser."""
    most = logits.max(axis=1)
    odds = np.exp(logits - most[:, None])
    total = odds.sum(axis=1)
    return odds / total[:, None], most + np.log(total)


@dataclass(frozen=True)
class Contest:
    """Each case's best option against the rest."""

    best: NDArray[np.intp]
    log_odds: Doubles
    rest: Doubles  # how the other options share what the best one leaves
    clues: Doubles  # to whether the best is right: its own signals, and its lead in each

    @classmethod
    def of(cls, signals: Floats, blend: Floats, offered: Flags) -> "Contest":
        logits = logits_of(signals, blend, offered)
        cases, best = np.arange(len(logits)), logits.argmax(axis=1)
        rivals = offered.copy()
        rivals[cases, best] = False
        rest, against = softmax(np.where(rivals, logits, _NOT_OFFERED))
        log_odds = np.minimum(logits[cases, best] - against, _SUREST)
        own = signals[cases, best]
        lead = own - signals.max(axis=1, where=rivals[:, :, None], initial=-1)
        return cls(best, log_odds, rest * rivals, np.column_stack([np.ones(len(best)), log_odds, own, lead]))

    def probabilities(self, correction: Doubles) -> Doubles:
        """The correction moves the best option's probability, but never below that of another."""
        chance = 1 / (1 + np.exp(-np.clip(self.log_odds + self.clues @ correction, -_SUREST, _SUREST)))
        runner_up = self.rest.max(axis=1)
        chance = np.where(runner_up > 0, np.maximum(chance, runner_up / (1 + runner_up) + 1e-9), 1.0)
        probabilities: Doubles = self.rest * (1 - chance[:, None])
        probabilities[np.arange(len(chance)), self.best] = chance
        return probabilities
