"""Examples as the matrices that a student is fitted on."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from jc_pipeline.student.signals import Exemplars, centred
from jc_pipeline.student.terms import BUCKETS, Floats, Integers, Lexicon, Terms

_MAX_TERM_WEIGHTS = 6_000_000
_MAX_TERMS = 150_000
_CENTRING = 0.8  # short of all the way, which would leave nothing of inputs that are all alike
NO_LABEL = -1


@dataclass(frozen=True, slots=True)
class Row:
    terms: Terms
    gist: str
    label: int  # NO_LABEL where the reference is none of the options
    offered: list[int] | None  # None for all
    task: str | None  # None for an option's own name, which serves as one more example of it


class Design:
    """Rows in order of label, each option's name first."""

    def __init__(self, names: list[Row], cases: Sequence[Row], embed: Callable[[str], Floats] | None) -> None:
        given = [*names, *cases]
        self.options = len(names)
        order = np.argsort([row.label % (self.options + 1) for row in given], kind="stable").astype(np.int32)
        self.rows = [given[position] for position in order]
        places = np.argsort(order).astype(np.int32)
        self.cases = places[self.options :]
        self.labels = np.array([row.label for row in self.rows], dtype=np.int32)
        self.bounds = np.append(places[: self.options], (self.labels != NO_LABEL).sum()).astype(np.int32)
        self.targets = (self.labels[:, None] == np.arange(self.options)).astype(np.float32)
        self.offered = np.ones(self.targets.shape, dtype=np.bool_)
        members = defaultdict(list)
        for place, row in enumerate(self.rows):
            if row.offered is not None:
                self.offered[place] = np.isin(np.arange(self.options), row.offered)
            members[row.task or place].append(place)
        self.tasks: list[Integers] = [np.array(rows, dtype=np.int32) for rows in members.values()]
        self._embed = embed
        self._weigh_terms()

    def _weigh_terms(self) -> None:
        tasks_with = np.zeros(BUCKETS, dtype=np.int32)
        for rows in self.tasks:
            tasks_with[np.concatenate([self.rows[place].terms.buckets for place in rows])] += 1  # a repeat counts once
        seen = np.flatnonzero(tasks_with).astype(np.int32)
        room = min(_MAX_TERMS, _MAX_TERM_WEIGHTS // self.options)
        buckets = np.sort(seen[np.argsort(-tasks_with[seen], kind="stable")[:room]])
        rarity = 1 + np.log((1 + len(self.tasks)) / (1 + tasks_with[buckets]))
        self.lexicon = Lexicon(buckets, rarity.astype(np.float32))
        columns, values = zip(*(self.lexicon.weigh(row.terms) for row in self.rows), strict=True)
        offsets = np.cumsum([0, *map(len, columns)], dtype=np.int32)
        self.terms = sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), offsets), shape=(len(self.rows), len(buckets))
        )
        # The share of a row that would be known had its own task been left out.
        self._shared = (tasks_with[buckets] > 1).astype(np.float32)
        self.known: Floats = self.terms.power(2) @ self._shared

    def known_of(self, terms: Terms) -> float:
        columns, values = self.lexicon.weigh(terms)
        return float(values**2 @ self._shared[columns])

    @cached_property
    def centre(self) -> Floats:
        centre: Floats = _CENTRING * self._raw_embeddings[self.cases].mean(axis=0)
        return centre

    @cached_property
    def embeddings(self) -> Floats:
        return centred(self._raw_embeddings, self.centre)

    @cached_property
    def _raw_embeddings(self) -> Floats:
        assert self._embed is not None
        gists = list({row.gist for row in self.rows})
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            embedded = dict(zip(gists, threads.map(self._embed, gists), strict=True))
        return np.array([embedded[row.gist] for row in self.rows])

    @cached_property
    def likeness(self) -> list[Floats]:
        """Each case's likeness to the options, with its own task left out."""
        exemplars = Exemplars(self.embeddings, self.bounds)
        tasks = [rows for rows in self.tasks if self.rows[rows[0]].task]
        batches = [self._likeness_of(tasks[first : first + 32], exemplars) for first in range(0, len(tasks), 32)]
        found_at = np.empty(len(self.rows), dtype=np.int32)
        found_at[np.concatenate(tasks)] = np.arange(len(self.cases))
        return [np.concatenate(signal)[found_at[self.cases]] for signal in zip(*batches, strict=True)]

    def _likeness_of(self, tasks: list[Integers], exemplars: Exemplars) -> list[Floats]:
        cosines = self.embeddings[np.concatenate(tasks)] @ self.embeddings.T
        lengths, counts = (np.tile(whole, (len(cosines), 1)) for whole in (exemplars.lengths, exemplars.counts))
        start = 0
        for rows in tasks:
            block = slice(start, start + len(rows))
            cosines[block, rows] = 0
            for label in set(self.labels[rows]) - {NO_LABEL}:
                own = self.embeddings[rows[self.labels[rows] == label]]
                lengths[block, label] = np.linalg.norm(exemplars.sums[label] - own.sum(axis=0))
                counts[block, label] -= len(own)
            start = block.stop
        return exemplars.likeness(cosines, lengths, counts)
