"""The study's ledger of looks. Whatever could turn a verdict spends a share of the allowed error, once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Protocol

import polars as pl

from jc_pipeline.stats.looks import GATE_SPENDS, GROWTH, share_for_gate, share_of_look
from jc_pipeline.stats.promise import Promise
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.table import Row
from jc_pipeline.study.schemas.verdicts import LOOKS
from jc_pipeline.study.store import frame_of
from jc_pipeline.verdicts.trial import Look

_LATEST = 3  # looks whose proofs are tried again, besides the first. Older ones had far less data
_NOTHING = 1e-9  # a share that is within rounding of none
_FEWEST_CASES = 59  # that a look of format 1 could prove anything with


class Trial(Protocol):
    """What the ledger needs of a study's trial, or of a scan's."""

    members: list[Row]
    choice_ids: list[str]
    promise: Promise
    calls: int
    tasks: int
    looks: list[Look]
    next_share: float

    def evidence(self, calls: int) -> str: ...


class Ledger:
    def __init__(self, study: Study) -> None:
        stored = study.tables.read(LOOKS)
        self._rows: defaultdict[tuple[str, bool], list[Row]] = defaultdict(list)
        for row in (*_of_format_1(stored), *stored.drop_nulls("look").iter_rows(named=True)):
            self._rows[row["choice_id"], row["apart"]].append(row)

    def table(self) -> pl.DataFrame:
        return frame_of(LOOKS, (row for _, rows in sorted(self._rows.items()) for row in rows))

    def open(self, trials: Sequence[Trial], apart: bool) -> None:
        """Give each trial the looks whose evidence still stands, and a new one if its evidence is new.

        Candidates that are due together share one look. `apart` is for choices whose call could not be spared.
        """
        due = []
        for trial in trials:
            trial.looks = self._standing(trial, apart)
            number = self._next(trial, apart)
            if trial.members[0]["gate"]:
                self._open_gate(trial, apart, number)
            elif _is_due(trial, share_of_look(number) * (1 - _for_gate(trial))):
                due.append((trial, number))
        rivals = Counter(choice_id for trial, _ in due for choice_id in trial.choice_ids)
        for trial, number in due:
            share = share_of_look(number) / max(rivals[choice_id] for choice_id in trial.choice_ids)
            self._spend(trial, apart, number, share * (1 - _for_gate(trial)), set_aside=share * _for_gate(trial))
        for trial in trials:
            if not trial.members[0]["gate"]:
                trial.next_share = share_of_look(self._next(trial, apart)) * (1 - _for_gate(trial))

    def _open_gate(self, trial: Trial, apart: bool, number: int) -> None:
        """A gate spends only what its candidate's looks set aside.

        Whether there is one depends on the fitting side, which also judges the candidate's own confidence. So it
        must never change a share of that, or of any other candidate's.
        """
        model = trial.members[0]["model"]
        accounts = [[row for row in self._rows[name, apart] if row["model"] == model] for name in trial.choice_ids]
        left = min(sum(-row["share"] if row["gated"] else row["set_aside"] or 0 for row in rows) for rows in accounts)
        if left > _NOTHING and _is_due(trial, GATE_SPENDS * left):
            self._spend(trial, apart, number - 1, GATE_SPENDS * left, set_aside=0)
        trial.next_share = GATE_SPENDS * share_of_look(number) * share_for_gate(has_probabilities=False)

    def _spend(self, trial: Trial, apart: bool, number: int, share: float, set_aside: float) -> None:
        trial.looks.append(Look(number, share, trial.calls, trial.tasks))
        facts = {"apart": apart, "look": number, "share": share, "set_aside": set_aside}
        facts |= {"cases": trial.calls, "tasks": trial.tasks}
        for member in trial.members:
            names = {name: member[name] for name in ("choice_id", "model", "model_version")}
            marks = {"gated": bool(member["gate"]), "evidence": trial.evidence(trial.calls)}
            self._rows[member["choice_id"], apart].append(names | facts | marks)

    def _next(self, trial: Trial, apart: bool) -> int:
        return 1 + max((row["look"] for name in trial.choice_ids for row in self._rows[name, apart]), default=0)

    def _standing(self, trial: Trial, apart: bool) -> list[Look]:
        first = trial.members[0]
        own = [
            row
            for row in self._rows[first["choice_id"], apart]
            if (row["model"], row["model_version"]) == (first["model"], first["model_version"])
            and row["cases"] <= trial.calls
        ]
        looks = [
            Look(row["look"], row["share"], row["cases"], row["tasks"])
            for row in own
            if row["evidence"] == trial.evidence(row["cases"])
        ]
        return looks[:1] + looks[1:][-_LATEST:]


def _is_due(trial: Trial, share: float) -> bool:
    grown = trial.tasks >= GROWTH * max((look.tasks for look in trial.looks), default=0)
    return grown and trial.tasks >= trial.promise.sharing(share).fewest_tasks


def _for_gate(trial: Trial) -> float:
    """It goes by the kind of candidate and the size of the choice, never by an outcome."""
    if not any(member["may_gate"] for member in trial.members):
        return 0.0
    return share_for_gate(not all(member["all_or_nothing"] for member in trial.members))


def _of_format_1(stored: pl.DataFrame) -> list[Row]:
    """Those studies noted only how many cases each verdict had. All but each model's last are spent."""
    earlier = stored.filter(pl.col("look").is_null(), pl.col("cases") >= _FEWEST_CASES)
    spent = earlier.filter(~pl.struct("choice_id", "model").is_last_distinct())
    return spent.with_columns(look=pl.int_range(1, pl.len() + 1).over("choice_id"), apart=False).to_dicts()
