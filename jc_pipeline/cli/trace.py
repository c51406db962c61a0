"""jcp trace"""

from pathlib import Path
from typing import Annotated

import typer

from jc_pipeline.cli.options import JsonOption, print_json, print_table

_SITES_SHOWN = 30


def command(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="Call logs or trace exports; - is stdin.")],
    price_in: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1e6,
            metavar="USD",
            help="Per million input tokens. The default is the log's own costs, or list prices.",
        ),
    ] = None,
    price_out: Annotated[
        float | None, typer.Option(min=0, max=1e6, metavar="USD", help="Per million output tokens.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate from a log the most that a smaller model could save. Needs no model and makes no study."""
    from jc_pipeline.choices.projection import project
    from jc_pipeline.core.errors import InputError
    from jc_pipeline.core.figures import counted
    from jc_pipeline.core.progress import note
    from jc_pipeline.report.trace_projection import remarks, site_rows, total_rows

    prices = [price for price in (price_in, price_out) if price is not None]
    if len(prices) == 1 or not all(price >= 0 for price in prices):
        raise InputError("Give both --price-in and --price-out, as USD per million tokens, or neither.")
    projection = project(paths, price_in, price_out)
    for remark in projection.notes:
        note(remark)
    if projection.problems:
        note(f"{counted(projection.problems, 'problem')} met while reading. `jcp import` lists them.")
    if as_json:
        print_json(projection)
        return
    print(f"{counted(projection.tasks, 'task')}, {counted(projection.calls, 'model call')}.\n")
    print_table(("Per 1,000 tasks", "Now", "At best", "Saved"), total_rows(projection))
    print()
    print_table(("Site", "Choices", "Calls", "Cost", "Calls saved", "Cost saved"), site_rows(projection)[:_SITES_SHOWN])
    if len(projection.sites) > _SITES_SHOWN:
        print(f"and {counted(len(projection.sites) - _SITES_SHOWN, 'more site')}: see --json.")
    print("\n" + "\n".join(remarks(projection)))
