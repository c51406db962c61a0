"""A fitted student as a `Model`."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Request, Response, Usage
from jc_pipeline.models.model import Keyed, Known, Model, Setup, Work

_BATCH = 256


class StudentModel(Model):
    instant = True

    def __init__(self, setup: Setup) -> None:
        from jc_pipeline.student.model import Student

        super().__init__(setup)
        if not self.settings.path:
            raise InputError(f"{self.name} is a student, which answers only the choices that `jcp run` fitted it on.")
        self._student = Student.load(self.root / self.settings.path)

    def current_version(self) -> str:
        return self._student.version

    def run_all(self, work: Work, items: Iterable[Keyed], known: Known) -> Iterator[Response]:
        """A run of answers keeps the weights in the processor's cache."""
        source = iter(items)
        while batch := list(islice(source, _BATCH)):
            yield from [self.run(work, item) for item in batch]

    async def answer(self, request: Request) -> Response:
        started = time.perf_counter()
        answers = {name: self._student.answer(request.state, asked) for name, asked in request.questions.items()}
        usage = Usage(cost_usd=0.0, latency_ms=(time.perf_counter() - started) * 1000)
        return Response(answers, self._student.version, usage, answered_at=time.time())
