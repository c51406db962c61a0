"""What changes outside any run, as external assets with data versions, so that the UI marks what is stale.

The versions are the stamps by which `jcp run` and the sensors tell that there is work, so all three agree.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

import dagster as dg

from jc_pipeline.core.digest import digest
from jc_pipeline.core.errors import JcpError
from jc_pipeline.pipeline.freshness import exports_stamp, tests_stamp
from jc_pipeline.scan.saved import scans_stamp
from jc_pipeline.study.folder import Study
from jc_pipeline.study.schemas.answers import ANSWERS
from jc_pipeline.study.schemas.runs import RUNS

_VERSION_TAG = "dagster/data_version"

watched_files = dg.AssetSpec(
    "watched_files", group_name="import", description="exports/, inbox/, records/ and the sources in study.yaml."
)
test_inputs = dg.AssetSpec(
    "test_inputs", group_name="review", description="study.yaml, choices.yaml, the harness and all that is imported."
)
scanned_files = dg.AssetSpec("scanned_files", group_name="scan", description="The files under `scans` in study.yaml.")
# Dagster follows no versions across an edge of 100 partitions or more.
answers = dg.AssetSpec(
    "answers", deps=["test_runs"], group_name="test", description="All partitions as one: it changes when any does."
)

OUTSIDE_ASSETS = [watched_files, test_inputs, scanned_files, answers]

_STAMPS: dict[dg.AssetKey, Callable[[Study], str]] = {
    watched_files.key: exports_stamp,
    test_inputs.key: tests_stamp,
    scanned_files.key: scans_stamp,
}


def record_inputs(study: Study, instance: dg.DagsterInstance) -> list[str]:
    """Returns the names of those that have changed."""
    versions = {}
    for key, stamp in _STAMPS.items():
        with suppress(JcpError):  # the asset that reads it says what is wrong
            versions[key] = stamp(study)
    return _record(instance, versions)


def record_answers(study: Study, instance: dg.DagsterInstance) -> None:
    _record(instance, {answers.key: digest(study.tables.stamp(ANSWERS, RUNS))})


def _record(instance: dg.DagsterInstance, versions: Mapping[dg.AssetKey, str]) -> list[str]:
    events = instance.get_latest_materialization_events(list(versions))
    known = {
        key: (event.asset_materialization.tags or {}).get(_VERSION_TAG)
        for key, event in events.items()
        if event and event.asset_materialization
    }
    changed = [key for key, version in versions.items() if known.get(key) != version]
    for key in changed:
        instance.report_runless_asset_event(dg.AssetMaterialization(key, tags={_VERSION_TAG: versions[key]}))
    return [key.to_user_string() for key in changed]
