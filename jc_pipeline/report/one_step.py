"""Where nothing is a swap: the choice that is closest to one, and the one command to try."""

import re
from collections.abc import Sequence

import msgspec

from jc_pipeline.study.schemas.table import Row

# A next step may offer several remedies. The one that it names first is the likeliest to help.
_REMEDIES = re.compile(
    r"(?P<own>`jcp )|(?P<data>\b(import|add|record)\b|in full)|(?P<candidate>--candidate)|\.yaml|run again", re.I
)


class OneStep(msgspec.Struct):
    choice_id: str
    obstacle: str
    remedy: str  # with the command


def one_step(verdicts: Sequence[Row], findings: Sequence[str], steps: Sequence[str]) -> OneStep | None:
    if not verdicts or any(row["verdict"] == "swap" for row in verdicts):
        return None

    def distance(place: int) -> tuple[bool, bool, bool, float]:
        row, is_dead_end = verdicts[place], not _REMEDIES.search(steps[place])
        return is_dead_end, row["verdict"] == "keep", row["reason"] == "likely_over_budget", -(row["agreement"] or 0)

    place = min(range(len(verdicts)), key=distance)
    return OneStep(verdicts[place]["choice_id"], findings[place], _with_command(steps[place], verdicts[place]))


def _with_command(step: str, verdict: Row) -> str:
    if not (remedy := _REMEDIES.search(step)) or remedy["own"]:
        return step
    if remedy["candidate"]:
        return step.replace("`--candidate", "`jcp run --candidate", 1)
    # Other origins have their tasks in a place that each run reads.
    paths = " MORE_TRACES" if remedy["data"] and verdict["origin"] == "traces" else ""
    return f"{step} {'To import, run' if paths else 'Then run'} `jcp run{paths}`"
