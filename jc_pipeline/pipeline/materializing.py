"""How an asset ends: with a data version and, if it is the run's last, with results.duckdb up to date."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from jc_pipeline.core.digest import digest
from jc_pipeline.pipeline.metadata import contents_of
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.table import Table

Result = dg.MaterializeResult[None]


def version_of(*stamps: object) -> dg.DataVersion:
    return dg.DataVersion(digest(*stamps))


def in_this_run(*keys: dg.AssetKey) -> bool:
    return set(keys) <= dg.OpExecutionContext.get().job_def.asset_layer.selected_asset_keys


def publish_if_last(study: Study) -> None:
    context = dg.OpExecutionContext.get()
    graph, own = context.job_def.asset_layer.asset_graph, context.selected_asset_keys
    if not any(in_this_run(child) for key in own for child in graph.get(key).child_keys - own):
        study.publish()


def materialized(
    study: Study, table: Table, metadata: Mapping[str, Any] | None = None, also: Sequence[Table] = ()
) -> Result:
    """A table that comes out the same is not rewritten, so its version stays and nothing downstream turns stale.

    `also` are the asset's other tables.
    """
    publish_if_last(study)
    return dg.MaterializeResult(
        metadata={**contents_of(study, table), **(metadata or {})},
        data_version=version_of(study.tables.stamp(table, *also)),
    )
