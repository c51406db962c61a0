"""jcp formats"""

from typing import Annotated

import typer

from jc_pipeline.cli.options import JsonOption, print_json, print_table


def command(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="A format whose options to explain.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the formats that a scan reads. Those that are text may be gzipped."""
    from jc_pipeline.scan.readers.formats import FORMATS, OPTIONS, format_named

    shown = {name.lower(): format_named(name)} if name else FORMATS
    if as_json:
        print_json(
            [{"name": n, "suffixes": f.suffixes, "entry": f.entry, "options": f.options} for n, f in shown.items()]
        )
        return
    rows = [(n, " ".join(f.suffixes), f.entry, " ".join(f.options)) for n, f in shown.items()]
    print_table(("Format", "Names end in", "An entry is", "--format-option"), rows)
    for option in format_named(name).options if name else ():
        print(f"{option}: {OPTIONS[option]}")
