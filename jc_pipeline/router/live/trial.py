"""What routers and their study tell each other through a folder: the live trial's calls, outcomes and alarms.

None of it holds a prompt or a reply.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from jc_pipeline.core.atomic import write_atomically
from jc_pipeline.core.errors import JcpError
from jc_pipeline.core.journal import Journal
from jc_pipeline.router.live.stored_responses import forget_replies
from jc_pipeline.router.policy import Promise
from jc_pipeline.stats.audit import USUAL_RATE

TRIAL_FOLDER = ".trial"  # hidden, so that `jcp import` passes over it
USUAL_HOLDOUT = 0.05
LIVE_SHARE = (1 - USUAL_HOLDOUT) * (1 - USUAL_RATE)  # of the calls that could be spared, after the trial and the audit
_ARM_SEED = 7  # sampling and splits also hash a task's id, and must not agree with this

Note = TypeVar("Note", "Trial", "Drift")


class Trial(msgspec.Struct, frozen=True):
    """One policy at one share of held-out tasks."""

    id: str
    policy: str  # its key
    holdout: float
    budgets: dict[str, float]  # by the choices that it routes
    promise: Promise | None


class Drift(msgspec.Struct, frozen=True):
    """The audit's alarm."""

    id: str  # the rule's key
    site: str | None
    at: float
    audited: int
    disagreed: int


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """A line of the ledger: one answered call or, with a `score`, a task's outcome."""

    task_id: str
    at: float
    score: float | None = None
    trial: str | None = None
    held_out: bool = False
    site: str | None = None
    reason: str | None = None
    ms: float | None = None
    candidate_usd: float | None = None
    reply_id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_usd: float | None = None
    estimated: bool = False  # the reply stated no tokens


def is_held_out(task_id: str, holdout: float) -> bool:
    """The same on every worker."""
    return xxh3_64_intdigest(task_id.encode(), _ARM_SEED) < holdout * 2**64


def outcome_entry(task_id: object, score: object) -> Entry:
    if task_id is None or task_id == "" or not (isinstance(score, int | float) and 0 <= score <= 1):
        raise ValueError("An outcome needs a task_id, and a score from 0 to 1 or true or false.")
    return Entry(str(task_id), time.time(), float(score))


class TrialFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.ledger = path / "ledger"

    def note(self, note: Trial | Drift) -> None:
        """The first of each stands."""
        if not (file := self.path / f"{type(note).__name__.lower()}-{note.id}.json").exists():
            write_atomically(file, msgspec.json.encode(note))

    def files_of(self, kind: type[Note]) -> list[Path]:
        return sorted(self.path.glob(f"{kind.__name__.lower()}-*.json"))

    def notes(self, kind: type[Note]) -> Iterator[Note]:
        for file in self.files_of(kind):
            try:
                yield msgspec.json.decode(file.read_bytes(), type=kind)
            except msgspec.DecodeError:
                raise JcpError(f"{file} is damaged. Restore it, or delete it and do without what it noted.") from None

    def stop(self, policy_key: str) -> None:
        write_atomically(self.path / f"worse-{policy_key}", "The routed tasks did worse, so nothing is routed.\n")

    def is_stopped(self, policy_key: str) -> bool:
        with suppress(OSError):
            return (self.path / f"worse-{policy_key}").exists()
        return False

    def forget(self, task_ids: Collection[str]) -> None:
        Journal(self.ledger).keep_only(lambda line: msgspec.json.decode(line)["task_id"] not in task_ids)
        forget_replies(self.path, task_ids)
