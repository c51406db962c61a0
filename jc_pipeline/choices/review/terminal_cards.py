"""A choice and its evidence as a few lines for a terminal."""

import textwrap

from jc_pipeline.choices.inventory import load_inventory, place
from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.choices.review.reviewed import reviewed_choices
from jc_pipeline.choices.review.whole_calls import remarks
from jc_pipeline.core.progress import printable
from jc_pipeline.study.folder import Study

STATUS = {True: "approved", False: "rejected", None: "undecided"}

_WIDTH = 110
_MARGIN = 12


def cards(study: Study) -> dict[str, str]:
    entries = read_entries(study)
    wholes = {key: found.whole for key, found in load_inventory(study).proposed().items()}
    shown = {}
    for name, choice in reviewed_choices(study).items():
        options = choice.question.options
        more = f" and {len(options) - 20} more" if len(options) > 20 else ""
        wording = " ".join(choice.question.instructions.split())
        site = [entry for entry in entries.values() if entry.site == choice.site]
        lines = {
            "notice": entries[name].notice,
            "site": f"{choice.site} ({choice.field})",
            "question": wording if len(wording) <= 380 else f"{wording[:220]} [...] {wording[-150:]}",
            "options": f"{', '.join(options[:20])}{more} ({choice.options_from})",
            **{heading: str(text) for heading, text in entries[name].evidence.items()},
            **remarks(entries[name], site, wholes.get(place(choice.site, choice.field))),
        }
        body = (
            textwrap.fill(
                text, _WIDTH, initial_indent=f"  {heading} ".ljust(_MARGIN + 2), subsequent_indent=" " * (_MARGIN + 2)
            )
            for heading, text in lines.items()
            if text
        )
        shown[name] = printable("\n".join((f"{name}: {STATUS[choice.approved]}", *body)))
    return shown
