"""Checks a way of reading a field against the replies. One that fails is a problem to report, and never a choice."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from jc_pipeline.choices.inventory import Found, Inventory
from jc_pipeline.choices.sites.sample import Call
from jc_pipeline.core.options import ABSENT, JOINER, REPLY, folded, matcher
from jc_pipeline.core.replies.fields import FIRST, LAST, TEXT, TEXT_FIELDS
from jc_pipeline.core.replies.reading import Reading, read_field

MISREAD = "it may be misread"  # opens the doubt about each
_FEWEST_CALLS = 5
_MOST_WORDS = 8
_CLAUSE_BREAK = re.compile(r"[.,;:!?](?:\s+|$)|\n|\s[-\u2013\u2014]\s")
_CALL = re.compile(r"[\w.-]+[\[(]")

Read = list[tuple[Call, Reading]]


def misreading(field: str, offered: Sequence[tuple[Call, tuple[str, ...]]], wording: str) -> str | None:
    """What is wrong with reading this field of each call, among that call's options."""
    read = [(call, reading) for call, options in offered if (reading := read_field(field, call.parts, options))]
    if len(read) < _FEWEST_CALLS:
        return None
    missed = sum(not reading.known and reading.said not in (ABSENT, REPLY) for _call, reading in read)
    if missed > len(read) / 2:
        return f"{missed} of {len(read)} replies are none of its options"
    known = [(call, reading) for call, reading in read if reading.known]
    if field in TEXT_FIELDS and (contradicted := _contradicted(field, known, offered[0][1])):
        return f"{contradicted} of {len(read)} replies have another option alone on a line"
    in_prose = field in TEXT_FIELDS or field.startswith(("line:", "tag:"))
    single = [(call, reading) for call, reading in known if JOINER not in reading.said]
    return _collapse(field, single, wording) if in_prose else None


def _collapse(field: str, known: Read, wording: str) -> str | None:
    """Different answers that are read as one label, because the words that tell them apart are taken for comment."""
    clauses: dict[str, Counter[str]] = defaultdict(Counter)
    for call, reading in known:
        clause = _clause(field, call)
        clauses[reading.said][folded(reading.said) if matcher((reading.said,)).whole(clause) else clause] += 1
    asked = folded(wording) if any(len(counts) > 1 for counts in clauses.values()) else ""
    for label, counts in clauses.items():
        common = [clause for clause, count in counts.most_common() if clause and count >= max(2, counts.total() / 10)]
        if len(common) < 2 or sum(counts[clause] for clause in common) < 0.8 * counts.total():
            continue
        if len(clauses) == 1 or sum(clause in asked and clause != folded(label) for clause in common) > 1:
            return f"different replies would all be read as {label!r}"
    return None


def _clause(field: str, call: Call) -> str:
    """The words that the label stands among, if they are few enough to be an answer themselves."""
    text = call.parts.text if field in TEXT_FIELDS else str(next(iter(call.parts.values.get(field, ())), ""))
    if field not in TEXT_FIELDS and _CALL.match(text):
        return ""
    clauses = [clause for clause in _CLAUSE_BREAK.split(text) if clause.strip()] or [""]
    clause = clauses[-1 if field == LAST else 0]
    return folded(clause) if clause.count(" ") < _MOST_WORDS else ""


def _contradicted(field: str, known: Read, options: tuple[str, ...]) -> int:
    """Prose may open with "Yes," and still end on a verdict of its own."""
    match, count = matcher(options), 0
    for call, reading in known:
        if reading.more:
            lines = call.parts.text.splitlines()
            near, far = (lines[0], lines[-1]) if field in (TEXT, FIRST) else (lines[-1], lines[0])
            count += match.whole(near) is None and match.whole(far) not in (None, reading.said)
    return count if count >= max(2, len(known) / 10) else 0


def is_misread(found: Found) -> bool:
    return bool(found.doubt and found.doubt.startswith(MISREAD))


def misread_notes(inventory: Inventory) -> list[str]:
    return [
        f"`{found.choice.field}` at the site {found.choice.site!r} is not proposed, because {found.doubt}. "
        "If it is a choice, add it to choices.yaml with its field and options."
        for found in inventory.found
        if is_misread(found)
    ]
