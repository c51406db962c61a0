"""LangSmith: version 2 of its runs."""

import re
from collections.abc import Iterator
from datetime import timedelta

from jc_pipeline.core.dialects.values import Record
from jc_pipeline.traces.containers.langsmith import read_run
from jc_pipeline.traces.services.client import Client, Query
from jc_pipeline.traces.services.service import Feed, Period, Service, iso, required, variable

_LISTED = (
    *("ID", "TRACE_ID", "PARENT_RUN_IDS", "THREAD_ID", "RUN_TYPE", "START_TIME", "END_TIME", "METADATA"),
    *("REFERENCE_EXAMPLE_ID", "FEEDBACK_STATS"),
)
_FETCHED = (
    *(*_LISTED, "DOTTED_ORDER", "NAME", "ERROR", "INPUTS", "OUTPUTS", "EXTRA"),
    *("PROMPT_TOKENS", "COMPLETION_TOKENS", "PROMPT_TOKEN_DETAILS", "TOTAL_COST"),
)


def _connect() -> Client:
    headers = {
        "X-API-Key": required("LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"),
        "X-Tenant-Id": variable("LANGSMITH_WORKSPACE_ID", "LANGCHAIN_WORKSPACE_ID"),
    }
    url = variable("LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT") or "https://api.smith.langchain.com"
    root = re.sub(r"(?<!/)/api(/v1)?/*$", "", url)
    return Client(root, headers, "LANGSMITH_ENDPOINT", "LANGSMITH_API_KEY and LANGSMITH_WORKSPACE_ID")


def _project_id(client: Client, name: str) -> str | None:
    found = client.ask("/api/v1/sessions", {"name": name, "limit": 1, "include_stats": "false"})
    if not found and re.fullmatch(r"[0-9a-fA-F-]{36}", name):
        found = [client.find(f"/api/v1/sessions/{name}")]
    return next((project["id"] for project in found if project), None)


def _runs(project: str, period: Period, size: int, **fields: object) -> Query:
    scope = {"project_ids": [project], "min_start_time": iso(period[0]), "max_start_time": iso(period[1])}
    return Query("/api/v2/runs/query", scope | fields, size, posted=True, size_field="page_size", records_at="items")


def _listing(project: str, period: Period) -> Query:
    return _runs(project, period, 1000, selects=_LISTED)


def _fetch(client: Client, project: str, period: Period, runs: list[str]) -> Iterator[Record]:
    return client.records(_runs(project, period, 250, selects=_FETCHED, ids=runs))


SERVICE = Service(_connect, _project_id, (Feed("runs", _listing, read_run, _fetch, at_once=250),), timedelta(days=400))
