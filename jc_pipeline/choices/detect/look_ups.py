"""Proposes which tools only read. In doubt a tool writes."""

from jc_pipeline.choices.writing_options import _READS, _WRITES, name_words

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


def is_look_up(name: str, description: str = "", read_only_hint: bool | None = None) -> bool:
    """`read_only_hint` is MCP's `annotations.readOnlyHint`. A name that writes outranks it."""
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
