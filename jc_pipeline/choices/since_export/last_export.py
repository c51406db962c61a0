"""What a study keeps of its last export: a copy of the policy, and which steps it had then."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec
import polars as pl

from jc_pipeline.core.atomic import replacing, write_atomically
from jc_pipeline.core.digest import file_stamp
from jc_pipeline.router.policy import POLICY_FILE
from jc_pipeline.study.folder import Study
from jc_pipeline.study.row_digests import row_digests
from jc_pipeline.study.schemas.traces import STEPS

UNCHECKED = "unchecked"
_SETTLED = pl.Schema({"step": pl.Int64, "since_export": pl.String})
_SAMPLE = pl.Schema({"task": pl.Int64, "sampled": pl.Boolean})
_FOUND = ("like", "routable", "not_ours", "differs", "placeholder")
TRIED = pl.Schema({"step": pl.Int64, **dict.fromkeys(_FOUND, pl.Boolean)})


class LastExport:
    def __init__(self, study: Study) -> None:
        self._study, folder = study, study.state / "exported"
        self.policy_folder = folder / "policy"
        self._first_file = folder / "known-until.json"
        self._settled_file, self._tried_file = folder / "settled.parquet", folder / "tried.parquet"
        self._sample_file = folder / "sample.parquet"

    @property
    def exists(self) -> bool:
        return self._first_file.exists() and (self.policy_folder / POLICY_FILE).exists()

    @property
    def stamp(self) -> str:
        return file_stamp([self._tried_file]) if self._tried_file.exists() else ""

    @property
    def known_until(self) -> datetime | None:
        """The newest step at the first export. Nothing before it can have been routed."""
        time: datetime | None = msgspec.json.decode(self._first_file.read_bytes(), type=datetime | None)
        return time

    def note(self) -> None:
        """What was decided of the study's steps stands from now on, since the new policy has learnt from them."""
        steps = self._study.tables.scan(STEPS).select("step_id", "since_export", "started_at").collect()
        newest = steps.select(pl.col("started_at").max()).item()
        steps = steps.filter(pl.col("since_export").ne_missing(UNCHECKED))
        _write(self._settled_file, steps.select(row_digests(steps.select("step_id")).alias("step"), "since_export"))
        for file in (self._tried_file, self._sample_file):
            file.unlink(missing_ok=True)
        if not self._first_file.exists():
            now = datetime.now(UTC).replace(tzinfo=None)
            write_atomically(self._first_file, msgspec.json.encode(newest and min(newest, now)))

    def settled(self) -> pl.DataFrame:
        return _read(self._settled_file, _SETTLED)

    def sample(self) -> pl.DataFrame:
        """For each later task, whether its calls are to be tried."""
        return _read(self._sample_file, _SAMPLE)

    def add_to_sample(self, rows: pl.DataFrame) -> None:
        if len(rows):
            _write(self._sample_file, pl.concat([self.sample(), rows]))

    def tried(self) -> pl.DataFrame:
        """What the policy made of later calls."""
        return _read(self._tried_file, TRIED)

    def add_tried(self, rows: pl.DataFrame) -> None:
        if len(rows):
            _write(self._tried_file, pl.concat([self.tried(), rows]))


def _read(file: Path, schema: pl.Schema) -> pl.DataFrame:
    return pl.read_parquet(file, glob=False) if file.exists() else pl.DataFrame(schema=schema)


def _write(file: Path, rows: pl.DataFrame) -> None:
    with replacing(file) as draft:
        rows.write_parquet(draft)
