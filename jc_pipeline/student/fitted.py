"""A fitted student as a `Model`."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from jc_pipeline.core.calls import ChatRequest
from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import Request, Response, Usage
from jc_pipeline.models.model import Keyed, Known, Model, Setup, Work
from jc_pipeline.student.replies.files import writes_replies

_BATCH = 256


def saved_version(folder: Path) -> str | None:
    """Of either kind of student. None if its files are damaged."""
    from jc_pipeline.student.model import stored_version
    from jc_pipeline.student.replies.student import ReplyStudent

    try:
        return ReplyStudent.load(folder).version if writes_replies(folder) else stored_version(folder)
    except InputError:
        return None


class StudentModel(Model):
    instant = True

    def __init__(self, setup: Setup) -> None:
        from jc_pipeline.student.model import Student
        from jc_pipeline.student.replies.student import ReplyStudent

        super().__init__(setup)
        if not self.settings.path:
            raise InputError(f"{self.name} is a student, which answers only the choices that `jcp run` fitted it on.")
        folder = self.root / self.settings.path
        self._student: Student | ReplyStudent = (ReplyStudent if writes_replies(folder) else Student).load(folder)

    def current_version(self) -> str:
        return self._student.version

    def run_all(self, work: Work, items: Iterable[Keyed], known: Known) -> Iterator[Response]:
        """A run of answers keeps the weights in the processor's cache."""
        source = iter(items)
        while batch := list(islice(source, _BATCH)):
            yield from [self.run(work, item) for item in batch]

    async def answer(self, request: Request) -> Response:
        from jc_pipeline.student.model import Student

        if not isinstance(self._student, Student):
            raise InputError(f"{self.name} writes whole replies here, so it needs the request itself.")
        started = time.perf_counter()
        answers = {name: self._student.answer(request.state, asked) for name, asked in request.questions.items()}
        usage = Usage(cost_usd=0.0, latency_ms=(time.perf_counter() - started) * 1000)
        return Response(answers, self._student.version, usage, answered_at=time.time())

    async def write(self, request: ChatRequest) -> Response:
        from jc_pipeline.student.replies.student import ReplyStudent

        if not isinstance(self._student, ReplyStudent):
            return await super().write(request)
        started = time.perf_counter()
        reply, confidence, held_back = self._student.reply(request)
        usage = Usage(cost_usd=0.0, latency_ms=(time.perf_counter() - started) * 1000)
        sure = confidence if reply else None
        return Response({}, self._student.version, usage, message=reply, confidence=sure, held_back=held_back)
