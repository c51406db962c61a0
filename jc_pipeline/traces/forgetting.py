"""Removes traces from a study for good."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.importing import import_exports
from jc_pipeline.traces.inbox import discard_drafts, waiting
from jc_pipeline.traces.joining.loading import identified_spans
from jc_pipeline.traces.joining.tables import rebuild_steps
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.traces.services.ledger import LOCK, forget_listed
from jc_pipeline.traces.span_store import ERASED


@contextmanager
def all_taken_in(study: Study) -> Iterator[None]:
    """Locks the study and holds back pulls, with the inbox emptied into the tables, where traces can be found."""
    with study.locked(LOCK), study.locked():
        discard_drafts(study)
        if waiting(study):
            import_exports(study, [])
        yield


def forget_traces(study: Study, trace_ids: Collection[str]) -> int:
    """Returns how many of them the study had. Digests of the ids stay, so that no import brings them back."""
    with all_taken_in(study):
        forget_listed(study, trace_ids)
        manifest = Manifest.of(study)
        spans = identified_spans(study.tables, manifest)
        found = spans.filter(pl.col("trace_id").is_in(list(trace_ids)), pl.col("kind").ne_missing(ERASED))[
            "trace_id"
        ].unique()
        if len(found):
            manifest.forgotten = sorted({*manifest.forgotten, *map(digest, found)})
            manifest.joined = None
            manifest.save(study)
            rebuild_steps(study, manifest)
        return len(found)
