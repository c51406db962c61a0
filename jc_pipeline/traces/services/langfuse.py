"""Langfuse: version 2 of its observations, and version 3 of its scores."""

from collections.abc import Iterator

from jc_pipeline.core.dialects.values import Record, as_text
from jc_pipeline.traces.containers.langfuse import read_observation, read_score
from jc_pipeline.traces.services.client import Client, Query
from jc_pipeline.traces.services.service import Feed, Period, Service, basic, iso, required, variable

_CURSOR = ("meta", "cursor")


def _connect() -> Client:
    login = basic(required("LANGFUSE_PUBLIC_KEY"), required("LANGFUSE_SECRET_KEY"))
    url = variable("LANGFUSE_BASE_URL", "LANGFUSE_HOST") or "https://cloud.langfuse.com"
    keys = "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, and that LANGFUSE_BASE_URL is their region"
    return Client(url, {"Authorization": login}, "LANGFUSE_BASE_URL", keys)


def _project_id(client: Client, name: str) -> str | None:
    """A pair of keys opens one project."""
    projects = client.ask("/api/public/projects", {})["data"]
    return next((project["id"] for project in projects if name in ("", project["id"], project["name"])), None)


def _observations(period: Period, size: int, **fields: str) -> Query:
    times = {"fromStartTime": iso(period[0]), "toStartTime": iso(period[1])}
    return Query("/api/public/v2/observations", times | fields, size, cursor_at=_CURSOR)


def _listing(_project: str, period: Period) -> Query:
    return _observations(period, 1000, fields="core,basic,time,metadata")


def _fetch(client: Client, _project: str, period: Period, traces: list[str]) -> Iterator[Record]:
    among = [{"type": "stringOptions", "column": "traceId", "operator": "any of", "value": traces}]
    fields = "core,basic,io,model,usage,metadata,prompt"
    return client.records(_observations(period, 500, fields=fields, expandMetadata="attributes", filter=as_text(among)))


def _scores(_project: str, period: Period) -> Query:
    fields = {"fromTimestamp": iso(period[0]), "toTimestamp": iso(period[1]), "fields": "subject"}
    return Query("/api/public/v3/scores", fields, 100, cursor_at=_CURSOR)


SERVICE = Service(
    _connect,
    _project_id,
    (
        Feed("observations", _listing, read_observation, _fetch, lambda record: record["traceId"]),
        Feed("scores", _scores, read_score, listed_whole=True, follows_traces=True),
    ),
)
