"""A fitted student behind the contract that every model meets."""

from collections.abc import Sequence
from pathlib import Path

from jc_pipeline.core.questions import Request, Response
from jc_pipeline.student.model import Student


class StudentAdapter:
    def __init__(self, folder: Path) -> None:
        self._student = Student.load(folder)
        self.version = self._student.version

    def answer(self, requests: Sequence[Request]) -> list[Response]:
        """One at a time, so that a study's answers are exactly those that the router will give."""
        return [
            Response({name: self._student.answer(request.state, asked) for name, asked in request.questions.items()})
            for request in requests
        ]
