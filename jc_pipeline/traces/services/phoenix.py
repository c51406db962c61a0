"""Arize Phoenix."""

from collections.abc import Iterator
from urllib.parse import quote, unquote

from jc_pipeline.core.dialects.values import Record
from jc_pipeline.traces.containers.otel import read_span
from jc_pipeline.traces.services.client import Client, Query
from jc_pipeline.traces.services.service import Feed, Period, Service, iso, variable
from jc_pipeline.traces.span import LABELS, Harvest


def _connect() -> Client:
    key = variable("PHOENIX_API_KEY")
    headers = {"authorization": key and f"Bearer {key}"}
    for pair in variable("PHOENIX_CLIENT_HEADERS").split(","):
        name, equals, value = pair.partition("=")
        if equals:
            headers[unquote(name).strip().lower()] = unquote(value).strip()
    url = variable("PHOENIX_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT", "PHOENIX_BASE_URL") or "http://127.0.0.1:6006"
    return Client(url.rstrip("/").removesuffix("/v1/traces"), headers, "PHOENIX_ENDPOINT", "PHOENIX_API_KEY")


def _project_id(client: Client, name: str) -> str | None:
    """From the list, because a name that holds a slash cannot stand in a path."""
    projects = client.records(Query("/v1/projects", {"include_experiment_projects": "true"}, 100))
    return next((project["id"] for project in projects if name in (project["id"], project["name"])), None)


def _spans(project: str, period: Period, **fields: object) -> Query:
    times = {"start_time": iso(period[0]), "end_time": iso(period[1])}
    return Query(f"/v1/projects/{quote(project, safe='')}/spans", times | fields, 250)


def _fetch(client: Client, project: str, period: Period, traces: list[str]) -> Iterator[Record]:
    return client.records(_spans(project, period, trace_id=traces))


def _read_labels(span: Record, harvest: Harvest) -> None:
    """Its content is left to the import, which reports a span that it cannot read and goes on."""
    labels = {key: value for key, value in span["attributes"].items() if key.removeprefix("metadata.") in LABELS}
    read_span({**span, "attributes": labels, "events": None}, harvest)


def _trace_of(span: Record) -> str:
    return str(span["context"]["trace_id"])


SERVICE = Service(
    _connect,
    _project_id,
    (Feed("spans", _spans, _read_labels, _fetch, _trace_of, listed_whole=True, latest_arrival_first=True),),
)
