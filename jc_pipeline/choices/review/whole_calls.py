"""What is proposed for a reply that holds more than options, and what follows from the reviewer's word on it."""

from collections.abc import Collection, Iterable

from jc_pipeline.choices.inventory import Found, WholeCall
from jc_pipeline.choices.review.file import Entry
from jc_pipeline.core.replies.reading import is_named
from jc_pipeline.stats.promise import WORTHWHILE

Proposals = dict[str, bool | tuple[str, ...]]
NO_SCHEMAS = "the log has no tool schemas, so a chat model can only be asked which tool. Log `tools` with each request"


def proposals(found: Found | None) -> Proposals:
    """By their keys in choices.yaml."""
    if not (found and (whole := found.whole)):
        return {"whole_call": False, "look_ups": (), "prose": ()}
    return {"whole_call": True, "look_ups": whole.look_ups, "prose": whole.prose}


def written_by(entry: Entry, site: Collection[Entry], whole: WholeCall | None) -> tuple[str, ...]:
    """The kinds of candidate that could spare enough more calls by writing the whole reply than by picking options."""
    marks = [other.rest_unused for other in site]
    if not (entry.whole_call and whole) or True in marks:
        return ()
    unused = {name for mark in marks if isinstance(mark, tuple) for name in mark}
    prose = {name for other in site for name in other.prose}
    free = {*entry.look_ups, *entry.writes_allowed}
    needed = fillable = 0.0
    for rest in whole.rests:
        if fields := [field for field in rest.fields if not is_named(field, unused)]:
            needed += rest.share
            if rest.plain and free.issuperset(rest.tools) and not any(is_named(field, prose) for field in fields):
                fillable += rest.share
    shares = {"chat": 0 if whole.lacks_schemas else needed, "student": fillable}
    return tuple(api for api, share in shares.items() if share >= WORTHWHILE)


def remarks(entry: Entry, site: Collection[Entry], whole: WholeCall | None) -> dict[str, str]:
    """What an approval would confirm, and what else the reviewer could allow, by heading."""
    if not whole:
        return {}
    lines = {"whole": "candidates only pick an option. With whole_call: true they write the whole reply"}
    if entry.whole_call:
        names = {"chat": "a chat model", "student": "the student"}
        writers = " or ".join(names[api] for api in written_by(entry, site, whole))
        lines["whole"] = f"{writers} writes the whole reply, so its call can be saved" if writers else ""
    others = {tool for rest in whole.rests for tool in rest.tools} - {*entry.look_ups, *entry.writes_allowed}
    unlisted = [name for name in whole.look_ups if name not in (*entry.look_ups, *entry.writes_allowed)]
    return lines | {
        "look-ups": _said(entry.look_ups, "are taken only to read. Take any that writes out of look_ups"),
        "unlisted": _said(unlisted, "also seem only to read, and could go under look_ups"),
        "allowed": _said(entry.writes_allowed, "may write, with arguments that the student fills"),
        "not allowed": _said(
            sorted(others - {*unlisted}), "get no arguments from the student, unless under writes_allowed"
        ),
        "prose": _said(entry.prose, "are free text. A chat model's wording there is not judged"),
        "schemas": NO_SCHEMAS if whole.lacks_schemas else "",
    }


def _said(names: Iterable[str], text: str) -> str:
    listed = ", ".join(names)
    return listed and f"{listed}: these {text}"
