"""Counts of what a scan did, and word of each entry that it could not check."""

from dataclasses import dataclass

from jc_pipeline.core.figures import usd
from jc_pipeline.core.progress import note
from jc_pipeline.scan.results import Result
from jc_pipeline.scan.selection import place_of

_MOST_NOTED = 20


@dataclass
class Tally:
    entries: int = 0
    cached: int = 0
    warnings: int = 0
    failed: int = 0
    cost_usd: float | None = None

    def add(self, result: Result) -> None:
        self.warnings += bool(result.warning)
        if result.error is None:
            self.entries += 1
            self.cached += result.cached
            return
        self.failed += 1
        if self.failed <= _MOST_NOTED:
            cause = f"no answer for {result.id}: {result.error}" if result.fields else result.error
            note(f"{place_of(result.source or result.id, result.line)}: {cause}")

    def __str__(self) -> str:
        cost = f" It cost {usd(self.cost_usd)}." if self.cost_usd else ""
        return f"Entries checked: {self.entries:,} ({self.cached:,} cached). With a warning: {self.warnings:,}.{cost}"

    @property
    def shortfall(self) -> str:
        rest = f" The first {_MOST_NOTED} are above; the problems and findings tables have all."
        return (
            f"INCOMPLETE: entries not checked: {self.failed:,}.{rest if self.failed > _MOST_NOTED else ''} "
            "Scanning again sends only what is missing."
        )
