"""A fitted student. It answers faster than a cache could, so it has none."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Request, Response, Usage
from jc_pipeline.models.settings import ModelSettings

if TYPE_CHECKING:
    from jc_pipeline.student.adapter import StudentAdapter

_BATCH = 256


class FittedModel:
    def __init__(self, name: str, settings: ModelSettings, root: Path) -> None:
        self._name = name
        self._folder = root / settings.path if settings.path else None
        self._cost = (settings.hosting_per_1000 or 0.0) / 1000

    @cached_property
    def adapter(self) -> "StudentAdapter":
        if self._folder is None:
            raise InputError(f"{self._name} is a student, which answers only the choices that `jcp run` fitted it on.")
        from jc_pipeline.student.adapter import StudentAdapter

        return StudentAdapter(self._folder)

    def answer(self, requests: Sequence[Request]) -> list[Response]:
        adapter = self.adapter
        started = time.perf_counter()
        responses = adapter.answer(requests)
        usage = Usage(cost_usd=self._cost, latency_ms=(time.perf_counter() - started) * 1000 / len(requests))
        now = time.time()
        return [replace(response, version=adapter.version, usage=usage, answered_at=now) for response in responses]

    def answer_all(self, requests: Iterable[Request]) -> Iterator[Response]:
        source = iter(requests)
        while batch := list(islice(source, _BATCH)):
            yield from self.answer(batch)
