"""The failures that a user is told about in a sentence, with no traceback."""

from pathlib import Path


class JcpError(Exception):
    """A run failed. The message gives the cause and the next step, and never a key or a response body."""

    exit_code = 1


class InputError(JcpError):
    """Bad usage or bad input."""

    exit_code = 2

    @classmethod
    def at(cls, source: Path | str, line: int | None, cause: str) -> "InputError":
        place = source if line is None else f"{source}, line {line}"
        return cls(f"{place}: {cause}")
