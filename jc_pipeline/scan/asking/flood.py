"""Stopping a scan whose model warns about nearly everything, before the rest of the file is paid for."""

from dataclasses import dataclass

from jc_pipeline.core.errors import JcpError
from jc_pipeline.scan.results import Result

_ENTRIES, _FIELDS = 30, 100  # that are seen before deciding, once
_MOST_WARNED = 0.9


@dataclass
class FloodWatch:
    model: str
    entries: int = 0
    fields: int = 0
    warned: int = 0

    @property
    def _has_seen_enough(self) -> bool:
        return self.entries >= _ENTRIES and self.fields >= _FIELDS

    def see(self, result: Result) -> None:
        if self._has_seen_enough or result.error:
            return
        self.entries += 1
        self.fields += len(result.fields)
        self.warned += sum(bool(field.warning) for field in result.fields)
        if self._has_seen_enough and self.warned >= _MOST_WARNED * self.fields:
            raise JcpError(
                f"{self.model} warned on {self.warned:,} of the first {self.fields:,} fields, so its warnings single "
                "nothing out, and the scan was stopped. Try another model, clearer --guidance or a higher --threshold. "
                "If that many values really are wrong, add --keep-going."
            )
