"""Several decisions on choices at once, all made or none. The page and the job approve_choices share this."""

from collections.abc import Sequence

from jc_pipeline.choices.review.file import read_entries
from jc_pipeline.choices.review.reviewed import ALL, write_approval
from jc_pipeline.core.errors import InputError
from jc_pipeline.study.folder import Study


def decide(study: Study, approve: Sequence[str], reject: Sequence[str], undecide: Sequence[str] = ()) -> None:
    """Writes choices.yaml alone. `all` stands for the undecided choices that no other list names."""
    with study.locked("choices"):
        entries = read_entries(study)
        named = [name for names in (approve, reject, undecide) for name in dict.fromkeys(names)]
        if unknown := [name for name in named if name != ALL and name not in entries]:
            ids = f"The ids are: {', '.join(entries)}." if entries else "Import some traces first."
            raise InputError(f"Nothing was changed: there is no choice {', '.join(map(repr, unknown))}. {ids}")
        if twice := [name for name in named if named.count(name) > 1]:
            raise InputError(f"Nothing was changed: {twice[0]} is in two lists. Keep it in one.")
        rest = [name for name, entry in entries.items() if entry.approve is None and name not in named]
        # Approvals go last, so that a sensor that reads the file meanwhile starts nothing early.
        for names, approved in ((reject, False), (undecide, None), (approve, True)):
            if ids_meant := [each for name in names for each in (rest if name == ALL else [name])]:
                write_approval(study, ids_meant, approved)
