"""TF-IDF over hashed terms. Hashing keeps one decision under a millisecond and keeps trace text out of the model."""

import re
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from jc_pipeline.student.view import View

Floats = NDArray[np.float32]
Integers = NDArray[np.int32]

_BITS = 20
BUCKETS = 1 << _BITS
# A bucket's two top bits name its family. Each family is scaled to unit length, so that none drowns the others.
_FAMILY_SHIFT = _BITS - 2
_MIX = np.uint64(0x9E3779B97F4A7C15)
_WORD = re.compile(r"\w+|[?!]")


class Terms(NamedTuple):
    buckets: Integers  # ascending, each once
    weights: Floats  # 1 + log(count)


def terms_of(view: View) -> Terms:
    families = (
        _word_hashes("", view.main),
        _character_hashes(view.main),
        [hashes for name, text in view.sides.items() for hashes in _word_hashes(name, text)],
        [np.array([crc32(_bytes(mark)) for mark in view.marks], dtype=np.uint64)],
    )
    found = [
        (np.concatenate(hashes) * _MIX >> np.uint64(64 - _FAMILY_SHIFT)).astype(np.int32) | family << _FAMILY_SHIFT
        for family, hashes in enumerate(families)
        if hashes
    ]
    buckets, counts = np.unique(np.concatenate(found), return_counts=True)
    return Terms(buckets, 1 + np.log(counts, dtype=np.float32))


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _word_hashes(salt: str, text: str) -> list[NDArray[np.uint64]]:
    """Words, and pairs of words."""
    start = crc32(_bytes(salt))
    words = np.array([crc32(word.encode(), start) for word in _WORD.findall(text.lower())], dtype=np.uint64)
    return [words, words[:-1] * _MIX + words[1:]]


def _character_hashes(text: str) -> list[NDArray[np.uint64]]:
    """Runs of three, four and five characters."""
    spaced = f" {' '.join(text.lower().split())} "
    codes = np.frombuffer(spaced.encode("utf-32-le", errors="replace"), dtype="<u4").astype(np.uint64)
    runs = [codes]
    for extra in range(1, 5):
        runs.append(runs[-1][:-1] * _MIX + codes[extra:])
    return runs[2:]


class Lexicon:
    """The terms that a student knows, and how rare each is."""

    def __init__(self, buckets: Integers, rarity: Floats) -> None:
        self.buckets = buckets
        self.rarity = rarity
        self._row_of = np.full(BUCKETS, -1, dtype=np.int32)
        self._row_of[buckets] = np.arange(len(buckets))
        self._rarity_of_row = np.append(rarity, rarity.max(initial=1))  # row -1 is an unknown term

    def weigh(self, terms: Terms) -> tuple[Integers, Floats]:
        """The known terms' rows and values. Their squares sum to the share of the input that is known."""
        rows = self._row_of[terms.buckets]
        values = terms.weights * self._rarity_of_row[rows]
        families = terms.buckets >> _FAMILY_SHIFT
        lengths = np.bincount(families, values * values)
        values /= np.sqrt(lengths[families] * np.count_nonzero(lengths))
        known = rows >= 0
        return rows[known], values[known]
