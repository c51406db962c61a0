"""Tells from their names which tools only read, and which options seem to change something outside the agent."""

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
_READ_VERBS = _READS - {"load", "validate", "verify"} | {"browse", "can", "compute", "has", "inspect"}
# Said of a read, these can only be things: nobody gets an "email" done as they get a refund.
_THINGS = frozenset(("email", "issue", "schedule", "post", "commit", "book", "place"))
_CHANGES = (_WRITES - _THINGS) | frozenset(
    """
    acquire allocate append assume claim clear confirm connect consume dequeue destroy disconnect enable erase flush
    forward generate increment lock log make mark new next patch pop purge put redeem release reply resume run start
    stop store sync toggle trigger unlock wipe
    """.split()  # noqa: SIM905
)
_JOINS = frozenset(("and", "or", "then"))
_PARTICLES = frozenset(("in", "out", "off", "into"))
_DESCRIBED_READS = _READ_VERBS - {"can", "has", "is"}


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


def is_look_up(name: str, description: str = "", read_only_hint: bool | None = None) -> bool:
    """In doubt a tool writes. `read_only_hint` is MCP's `annotations.readOnlyHint`. A name that writes outranks it."""
    words = name_words(name)
    if read_only_hint is False or _CHANGES.intersection(words) or _JOINS.intersection(words):
        return False
    # A verb may follow the name of its service, as in calendar_search_events.
    at = next((at for at, word in enumerate(words) if word in _READ_VERBS), None)
    if at is not None and words[at] == "check" and _PARTICLES.intersection((*words[at + 1 : at + 2], words[-1])):
        return False
    if read_only_hint:
        return True
    said = [_stems(word) for word in name_words(description)]
    if any(stems & _CHANGES for stems in said):
        return False
    if at is None:
        return bool(said and said[0] & _DESCRIBED_READS) and not _THINGS.intersection(words[:1])
    # At the end of a name the word may be a thing (share_list, cash_check), unless the name is a figure's.
    is_last = 0 < at == len(words) - 1 and words[at] not in ("count", "search", "lookup", "get")
    return not is_last and not (at and words[0] in _THINGS and words[at] in ("list", "check", "view", "preview"))


def _stems(word: str) -> set[str]:
    return {word, word.removesuffix("s"), word.removesuffix("es")}
