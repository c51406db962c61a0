"""Tells from their names which options seem to change something outside the agent."""

import re

from jc_pipeline.core.options import JOINER
from jc_pipeline.core.replies.fields import name_of

_WRITES = frozenset(
    """
    add apply approve archive assign ban block book buy cancel charge checkout close commit create delete deploy
    disable drop edit email execute grant insert install issue kill merge modify move notify pay place post publish
    purchase push reboot refund register reimburse remove rename replace replacement reschedule reserve reset
    restart revoke rollback save schedule sell send set submit subscribe suspend terminate transfer unsubscribe
    update upgrade upload upsert withdraw write
    """.split()  # noqa: SIM905
)
_READS = frozenset(
    """
    calculate check count describe estimate fetch find get is list load look lookup preview query read retrieve
    search show validate verify view
    """.split()  # noqa: SIM905
)
_HARMLESS = re.compile(r"transfer (back )?to\b|.*\b(numbers?|chart|plot|agents?|status|policy|question|info|history)$")


def name_words(name: str) -> list[str]:
    """The words of an identifier, in lower case: bookFlight and book_flight alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name).lower())


def writing_options(field: str, options: tuple[str, ...]) -> tuple[str, ...]:
    if field.startswith("argument:") and _writes(name_of(field).partition(".")[0]):
        return options
    return tuple(option for option in options if any(map(_writes, option.split(JOINER))))


def _writes(name: str) -> bool:
    words = name_words(name)
    verb = next((word for word in words if word in _WRITES or word in _READS), None)
    if words in (["add"], ["issue"]) or (verb == "issue" and words[0] != "issue"):
        return False
    return verb in _WRITES and not _HARMLESS.match(" ".join(words))
