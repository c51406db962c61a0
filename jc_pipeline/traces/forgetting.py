"""Removes traces from a study for good."""

from collections.abc import Collection

import polars as pl

from jc_pipeline.core.digest import digest
from jc_pipeline.study.folder import Study
from jc_pipeline.traces.joining.loading import identified_spans
from jc_pipeline.traces.joining.tables import rebuild_steps
from jc_pipeline.traces.manifest import Manifest
from jc_pipeline.traces.span_store import ERASED


def forget_traces(study: Study, trace_ids: Collection[str]) -> int:
    """Returns how many of them the study had. Digests of the ids stay, so that no import brings them back."""
    with study.locked():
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
