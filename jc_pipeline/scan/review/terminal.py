"""Going through the queue in a terminal, a key at a time."""

import sys
from collections.abc import Iterator, Sequence

import typer
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from jc_pipeline.core.progress import note, printable
from jc_pipeline.scan.entries import as_text
from jc_pipeline.scan.pointers import keys_of
from jc_pipeline.scan.review.queue import Item, rule_on
from jc_pipeline.scan.review.rulings import Decision, Ruling
from jc_pipeline.study.folder import Study

_DECISIONS: dict[str, Decision] = {"c": "confirmed-error", "v": "valid-exception", "d": "deferred"}
_KEYS = "[c]onfirm the error  [v]alid as it is  [d]efer  [n]ote first  [s]kip  [b]ack  [q]uit"
_LONGEST_VALUE = 600


def review(study: Study, items: Sequence[Item]) -> Iterator[Ruling]:
    """Yield each ruling once it is on disk."""
    place = 0
    while place < len(items):
        item = items[place]
        _show(item, f"{place + 1:,} of {len(items):,}")
        key, remark = _answer()
        if key == "q":
            return
        if key in _DECISIONS:
            item.review = rule_on(study, item, _DECISIONS[key], remark)
            item.status = item.review.decision
            yield item.review
        place = max(0, place - 1) if key == "b" else place + 1


def _answer() -> tuple[str, str]:
    """A key and a note. From a pipe, an answer is a line: the key, then perhaps a space and the note."""
    remark = ""
    while True:
        note(_KEYS)
        try:
            line = typer.getchar() if sys.stdin.isatty() else input()
            key, _, rest = line.strip().partition(" ")
            key, remark = key.lower(), rest.strip() or remark
            if key == "n" and not rest:
                print("Note: ", end="", file=sys.stderr, flush=True)
                remark = input().strip()
        except (EOFError, KeyboardInterrupt):
            return "q", ""
        if key in (*_DECISIONS, "s", "b", "q"):
            return key, remark


def _show(item: Item, position: str) -> None:
    def text(value: object, style: str = "", longest: int | None = None) -> Text:
        whole = printable(as_text(value) or ("null" if value is None else ""))
        return Text(whole if longest is None or len(whole) <= longest else f"{whole[:longest]}…", style)

    table = Table(Column(width=1), Column(overflow="fold"), Column(overflow="fold"), box=None, show_header=False)
    keys = keys_of(item.field_path)
    for key, value in item.entry.items() if isinstance(item.entry, dict) else ():
        if (key,) != keys:
            table.add_row("", text(key, "dim"), text(value, longest=_LONGEST_VALUE))
        else:
            table.add_row(">", text(key, "bold yellow"), text(value, "bold yellow"))
    if len(keys) != 1 or not isinstance(item.entry, dict):
        table.add_row(">", text(item.field_path, "bold yellow"), text(item.value, "bold yellow"))
    score = "no score" if item.score is None else f"score {item.score:.2f}"
    console = Console(stderr=True)
    console.print(text(f"\n{position}  {item.entry_id}  ({item.source or item.scan})", "bold"), table, sep="\n")
    console.print(text(f"{item.field_path}: {item.label or 'no answer'}, {score}, from {item.model or 'the model'}"))
    if earlier := item.review:
        changed = f" The entry has changed since; the value was {as_text(earlier.value)}."
        remark = f" ({earlier.note})" if earlier.note else ""
        said = f"Ruled {earlier.decision}{remark} on {earlier.reviewed_at[:10]}."
        console.print(text(said + (changed if item.status == "reconsider" else ""), "cyan"))
