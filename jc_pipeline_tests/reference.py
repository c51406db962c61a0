"""Writes the reference pages from the code: python -m jc_pipeline_tests.reference"""

import json
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

from jc_pipeline.choices.review.file import Entry
from jc_pipeline.cli.main import build_app
from jc_pipeline.study.database import SQL_TYPES
from jc_pipeline.study.schemas import TABLES
from jc_pipeline.study.settings.study import Settings

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GENERATED = "<!-- Written by `python -m jc_pipeline_tests.reference`. Edit the source, not this page. -->"


def table(headings, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def commands(command, name):
    if children := getattr(command, "commands", None):
        for child_name, child in children.items():
            yield from commands(child, f"{name} {child_name}")
        return
    context = typer.Context(command)
    records = [record for parameter in command.params if (record := parameter.get_help_record(context))]
    yield f"## {name}\n\n{' '.join(command.help.split())}"
    if rows := [
        (f"`{usage.split(' <list')[0]}`", about)
        for usage, about in records
        if not usage.startswith(("--study", "--json"))
    ]:
        yield table(("Argument", "Meaning"), rows)
    if shared := [f"`{usage.split()[0]}`" for usage, _ in records if usage.startswith(("--study", "--json"))]:
        yield f"It also takes {' and '.join(shared)}."


def sections_in(annotation):
    if isinstance(annotation, type) and not typing.get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from sections_in(argument)


def settings(model, heading, seen):
    seen.add(model)
    rows = []
    for name, field in model.model_fields.items():
        default = field.get_default(call_default_factory=True)
        shown = "required" if field.is_required() else ""
        if isinstance(default, bool | int | float | str) and not shown:
            shown = f"`{json.dumps(default)}`"
        options = typing.get_args(field.annotation) if typing.get_origin(field.annotation) is typing.Literal else ()
        about = (field.description or "") + (f" One of: {', '.join(map(str, options))}." if options else "")
        rows.append((f"`{name}`", shown, about))
    yield f"## {heading}\n\n" + table(("Setting", "Default", "Meaning"), rows)
    for name, field in model.model_fields.items():
        for section in sections_in(field.annotation):
            if section not in seen:
                place = name if model is Settings else f"{heading}.{name}"
                yield from settings(section, "A model: candidates, baseline" if name == "candidates" else place, seen)


def tables():
    for each in TABLES.values():
        if each.published:
            rows = [(f"`{name}`", SQL_TYPES[kind], about) for name, (kind, about) in each.columns.items()]
            yield f"## {each.name}\n\n{each.about}\n\n" + table(("Column", "Type", "Meaning"), rows)


def pages():
    about_commands = (
        "`--study DIR` is the study folder: by default `$JCP_STUDY`, else `./study`. `--json` gives machine output. "
        "Results go to stdout, progress and notes to stderr. The exit status is 0 on success (waiting for approval "
        "included), 1 on a failed run and 2 on bad usage or input. `jcp --install-completion` sets up your shell."
    )
    contents = {
        "commands.md": ["# Commands", about_commands, *commands(typer.main.get_command(build_app()), "jcp")],
        "settings.md": [
            "# Settings",
            *settings(Settings, "study.yaml", set()),
            *settings(Entry, "A choice in choices.yaml", set()),
        ],
        "tables.md": ["# Tables", "Each is in `results.duckdb`, empty if need be. Unknown is null.", *tables()],
    }
    return {FOLDER / name: "\n\n".join([GENERATED, *parts]) + "\n" for name, parts in contents.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
