"""Arize Phoenix."""

from collections.abc import Iterator
from urllib.parse import quote, unquote

from jc_pipeline.core.dialects.values import Record, mapping
from jc_pipeline.traces.containers.langsmith import read_feedback
from jc_pipeline.traces.containers.otel import read_span
from jc_pipeline.traces.services.client import Client, Query, Unanswered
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


def _annotations(client: Client, project: str, trace_of: dict[str, str]) -> Iterator[Record]:
    """As score records. Phoenix gives them only by the ids of what they are about."""
    for kind, ids in (("span", list(trace_of)), ("trace", list(dict.fromkeys(trace_of.values())))):
        query = Query(f"/v1/projects/{quote(project, safe='')}/{kind}_annotations", {f"{kind}_ids": ids}, 1000)
        try:
            for each in client.records(query):
                result, span = mapping(each.get("result")), each.get("span_id")
                value = result.get("label") if result.get("score") is None else result["score"]
                trace = trace_of[span] if span else each["trace_id"]
                yield {"id": each["id"], "trace_id": trace, "run_id": span, "key": each["name"], "score": value}
        except Unanswered as error:
            if error.status not in (404, 405):  # the spans were deleted, or the server has no such route
                raise


SERVICE = Service(
    _connect,
    _project_id,
    (
        Feed("spans", _spans, _read_labels, _fetch, _trace_of, listed_whole=True, latest_arrival_first=True),
        Feed("annotations", None, read_feedback, listed_whole=True, follows_traces=True, about_spans=_annotations),
    ),
)
