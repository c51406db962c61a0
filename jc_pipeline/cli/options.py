"""Options and output that commands share."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.core.progress import printable

StudyOption = Annotated[
    Path,
    typer.Option(
        "--study", envvar="JCP_STUDY", metavar="DIR", help="The study folder. Commands that add to a study create it."
    ),
]
DEFAULT_STUDY = Path("study")

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

CandidatesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--candidate",
        "--double",
        metavar="NAME=URL[,MODEL]",
        help="A model to test; repeatable. Its API is found by probing, and its key is read from JCP_KEY_NAME.",
    ),
]

BudgetOption = Annotated[
    float | None, typer.Option(help="The share of routed cases that may differ, such as 0.05. It is saved.")
]

ActionsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The app's decide(state, answers), in Python or JavaScript. It is saved."),
]

StuntdoubleOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A stuntdouble.json: its `star` is the main model, and its `doubles` are candidates."
    ),
]


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.write(msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(value).decode() + "\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are text, never markup. They wrap to fit a terminal, and stay whole in a pipe."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cell(value: object) -> Text:
        return Text("null", style="dim") if value is None else Text(printable(str(value)))

    columns = (Column(cell(heading), overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(cell, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
