"""jcp approve"""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from jc_pipeline.cli.options import DEFAULT_STUDY, JsonOption, StudyOption, print_json

if TYPE_CHECKING:
    from jc_pipeline.study.folder import Study

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False, "s": None, "skip": None, "": None}


def command(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Choices, as choices.yaml names them.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every choice that is still undecided.")] = False,
    reject: Annotated[bool, typer.Option("--reject", help="Reject them instead.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="Show each choice and its evidence; change nothing.")] = False,
    study: StudyOption = DEFAULT_STUDY,
    as_json: JsonOption = False,
) -> None:
    """Say which choices may be tested. With no ids, asks about each undecided one."""
    from jc_pipeline.choices.review.reviewed import ALL, reviewed_choices, set_approval
    from jc_pipeline.choices.review.terminal_cards import cards
    from jc_pipeline.core.errors import InputError
    from jc_pipeline.core.progress import note
    from jc_pipeline.study.folder import Study

    opened = Study.existing(study)
    named = [*(ids or ()), *([ALL] if every else ())]
    if not reviewed_choices(opened) and not named:
        note(f"{opened.root} has no choices yet. `jcp import PATH` finds them in your traces.")
    if listing:
        if not as_json:
            print("\n\n".join(cards(opened).values()))
    elif named:
        set_approval(opened, named, not reject)
    elif reject:
        raise InputError("Name the choices to reject, or add --all.")
    else:
        _ask(opened)
    if not listing:
        opened.publish()

    choices = reviewed_choices(opened).values()
    states = {
        heading: [choice.id for choice in choices if choice.approved is state]
        for heading, state in (("approved", True), ("rejected", False), ("undecided", None))
    }
    if as_json:
        print_json(states)
    elif not listing:
        for heading, names in states.items():
            if names:
                print(f"{heading.capitalize()}: {' '.join(names)}")
        if states["approved"]:
            note("Next: `jcp run` tests the approved choices.")


def _ask(study: "Study") -> None:
    """Each answer is saved as it is given, so stopping half way loses none."""
    from jc_pipeline.choices.review.reviewed import reviewed_choices, set_approval
    from jc_pipeline.choices.review.terminal_cards import cards
    from jc_pipeline.core.progress import note

    shown = cards(study)
    waiting = [name for name, choice in reviewed_choices(study).items() if choice.approved is None]
    for number, name in enumerate(waiting, 1):
        note(f"\n[{number}/{len(waiting)}] {shown[name]}\n")
        answer = None
        while answer not in _ANSWERS:
            print("Test this choice? [y]es, [n]o, [s]kip, [q]uit: ", end="", file=sys.stderr, flush=True)
            line = sys.stdin.readline()
            answer = line.strip().lower()
            if not line:
                note("\nNo answer was given. To approve without being asked, name the ids or add --all.")
            if not line or answer in ("q", "quit"):
                return
        if _ANSWERS[answer] is not None:
            set_approval(study, [name], _ANSWERS[answer])
