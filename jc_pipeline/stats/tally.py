"""What each task would have routed, and got wrong, at every threshold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


def _fixed_thresholds() -> Floats:
    """Every number with three significant digits in its distance from 1, and finer steps near 0. Ascending."""
    low = [np.arange(1000) / 10**4, np.arange(100, 900) / 10**3]
    high = [(10**digits - np.arange(1000, 100, -1)) / 10**digits for digits in range(4, 16)]
    return np.concatenate([*low, *high, [1.0]])


# Fixed before any data is seen, so each is a hypothesis about traffic and not about the sample.
_THRESHOLDS = _fixed_thresholds()


def cuts_of(confidence: Floats) -> tuple[Floats, Ints]:
    """The thresholds that tell these cases apart, strictest first, and the first of them that routes each case.

    The first threshold routes nothing and the last is 0. A NaN's cut lies past the last.
    """
    routable = ~np.isnan(confidence)
    steps = np.searchsorted(_THRESHOLDS, confidence[routable], side="right") - 1
    used = np.bincount(steps, minlength=len(_THRESHOLDS)) > 0
    used[0] = True
    thresholds = np.concatenate([[np.inf], _THRESHOLDS[used][::-1]])
    cut = np.full(len(confidence), len(thresholds))
    cut[routable] = (len(thresholds) - np.cumsum(used))[steps]
    return thresholds, cut


@dataclass(frozen=True)
class Standings:
    """The distinct states that a task is in at some threshold, as columns that broadcast against bets."""

    wrong: Ints
    routed: Ints
    size: Ints


class Tally:
    """Sums any function of a task's (wrong, routed, size) over tasks, at all thresholds in one pass."""

    def __init__(self, cuts: int, cut: Ints, disagreed: Flags, task: Ints) -> None:
        self.cuts = cuts
        self.cases = len(cut)
        sizes = np.bincount(task)
        self.tasks = int(np.count_nonzero(sizes))
        self.longest = int(sizes.max(initial=1))
        self.longest_tasks = max(1, int(np.count_nonzero(sizes == self.longest)))
        self._sizes = sizes
        routable = cut < cuts
        # One integer key sorts by task, then from the most confident case down.
        keys = np.sort((task[routable] * cuts + cut[routable]) * 2 + disagreed[routable])
        self._task, self._cut = np.divmod(keys >> 1, cuts)
        self._disagreed = keys & 1
        self._firsts = np.flatnonzero(np.diff(self._task, prepend=-1))
        self._counts = np.diff(self._firsts, append=len(keys))
        self.routed: Ints = np.cumsum(np.bincount(self._cut, minlength=cuts))
        self.wrong: Ints = np.cumsum(np.bincount(self._cut[self._disagreed == 1], minlength=cuts))

    @cached_property
    def middle_cuts(self) -> Ints:
        """For each task with a routable case, the cut of its median one. Ascending."""
        return np.sort(self._cut[self._firsts + (self._counts - 1) // 2])

    @property
    def standings(self) -> Standings:
        return self._ledger[0]

    def total(self, values: Floats) -> Floats:
        """Given a row of values for each standing, their sum over tasks at each threshold."""
        sums: Floats = np.cumsum(self._ledger[1] @ values, axis=0)
        return sums

    @cached_property
    def _ledger(self) -> tuple[Standings, csr_array]:
        """The standings, and how many tasks enter (+) or leave (-) each at each cut."""
        base = self.longest + 1
        routed = np.arange(1, len(self._cut) + 1) - np.repeat(self._firsts, self._counts)
        running = np.cumsum(self._disagreed)
        wrong = running - np.repeat((running - self._disagreed)[self._firsts], self._counts)
        lengths, length, tasks = np.unique(self._sizes[self._sizes > 0], return_inverse=True, return_counts=True)
        opening = np.zeros(len(self._sizes), np.int64)
        opening[self._sizes > 0] = length
        # Keys below len(lengths) are the standings with nothing routed, so those keep their index.
        reached = (wrong * base + routed) * len(lengths) + opening[self._task]
        keys = np.union1d(np.arange(len(lengths)), np.unique(reached))
        entered = np.searchsorted(keys, reached)
        left = np.roll(entered, 1)
        left[self._firsts] = opening[self._task[self._firsts]]
        ones = np.ones(len(entered))
        rows = np.concatenate([np.zeros(len(lengths), np.int64), self._cut, self._cut])
        columns = np.concatenate([np.arange(len(lengths)), entered, left])
        moves = csr_array((np.concatenate([tasks, ones, -ones]), (rows, columns)), shape=(self.cuts, len(keys)))
        counts, size = np.divmod(keys[:, None], max(len(lengths), 1))
        return Standings(counts // base, counts % base, lengths[size]), moves
