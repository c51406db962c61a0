"""jcp label"""

from pathlib import Path
from typing import Annotated, Any

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json, print_table


def command(
    sheet: Annotated[
        Path | None,
        typer.Argument(
            metavar="SHEET", exists=True, dir_okay=False, help="A filled-in sheet to read. Without it, one is drawn."
        ),
    ] = None,
    study: StudyOption = DEFAULT_STUDY,
    size: Annotated[int, typer.Option(min=4, help="Cases to draw for each choice.")] = 100,
    choice: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Draw from this choice only; repeatable.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the sheet.")] = Path("labels.csv"),
    as_json: JsonOption = False,
) -> None:
    """Draw a random sample of cases for a person to label, then read the rulings to estimate accuracy."""
    from jc_pipeline.core.progress import note
    from jc_pipeline.pipeline.results import staying_outdated, upgrade, write_results
    from jc_pipeline.study.folder import Study
    from jc_pipeline.study.schemas.verdicts import ACCURACY, RULINGS
    from jc_pipeline.verdicts.labels.drawing import draw_sheet
    from jc_pipeline.verdicts.labels.rulings import NO_OPTION, read_rulings

    opened = Study.existing(study)
    if sheet is None:
        with opened.locked():
            drawn = draw_sheet(opened, out, size, choice or ())
        if as_json:
            print_json({"sheet": out, "cases": drawn})
        else:
            print(f"Drew {drawn:,} cases to {out}.")
        note(
            f"In its ruling column write the right option, or {NO_OPTION}, then do `jcp label {out}`. "
            "Work from the top of each choice: skipping the hard cases would bias the estimate."
        )
        return

    with opened.locked():
        upgrade(opened)
        with staying_outdated(opened):
            read = read_rulings(opened, sheet)
            write_results(opened)
        opened.publish()
    estimates = opened.tables.read(ACCURACY).filter(source="rulings").sort("choice_id", "model", maintain_order=True)
    if as_json:
        print_json({"rulings": read, "accuracy": estimates.to_dicts()})
    else:
        print(f"Read {read:,} rulings. `jcp report` brings the page up to date.")
        _print_estimates(estimates.to_dicts())
    for choice_id in sorted(set(opened.tables.read(RULINGS)["choice_id"]) - set(estimates["choice_id"])):
        note(f"{choice_id} has no estimate yet: some kind of case has no ruling. Fill in more of its rows.")


def _print_estimates(estimates: list[dict[str, Any]]) -> None:
    from jc_pipeline.core.figures import percent

    def cells(row: dict[str, Any]) -> tuple[str, ...]:
        accuracy = f"{percent(row['accuracy'])} ({percent(row['low'])} to {percent(row['high'])})"
        gain = ""
        if row["difference"] is not None:
            gain = "{:+.1f} points ({:+.1f} to {:+.1f})".format(
                *(100 * row[name] for name in ("difference", "difference_low", "difference_high"))
            )
        return row["choice_id"], row["model"], row["decider"], f"{row['cases']:,}", accuracy, gain

    if estimates:
        headings = ("Choice", "Candidate", "Decider", "Rulings", "Estimated accuracy", "Against the baseline")
        print_table(headings, map(cells, estimates))
