"""A random sample of a file's entries that hardly changes when rows are edited or moved, so it stays cached."""

import heapq
from collections import Counter
from collections.abc import Iterable

from jc_pipeline.core.digest import digest
from jc_pipeline.scan.selection import Entry


def sample_of(entries: Iterable[Entry], size: int) -> list[Entry]:
    copies: Counter[int] = Counter()

    def lot(entry: Entry) -> str:
        content = int(digest(entry.data)[:15], 16)
        copies[content] += 1  # identical rows each get a draw of their own
        return digest(content, copies[content])

    return heapq.nsmallest(size, (entry for entry in entries if entry.error is None), key=lot)
