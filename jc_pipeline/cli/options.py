"""Options and output that commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

StudyOption = Annotated[
    Path,
    typer.Option("--study", envvar="JCP_STUDY", metavar="DIR", help="The study folder; created if need be."),
]
DEFAULT_STUDY = Path("study")

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

CandidatesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--candidate",
        metavar="NAME=URL[,MODEL]",
        help="A model to test; repeatable. Its API is found by probing, and its key is read from JCP_KEY_NAME.",
    ),
]


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.write(msgspec.json.encode(value, enc_hook=str).decode() + "\n")
