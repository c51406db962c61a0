"""An MLflow 3 tracking server. A search gives what each trace is about, and no spans."""

from collections.abc import Iterator
from urllib.parse import quote

from jc_pipeline.core.dialects.values import Record, mapping
from jc_pipeline.traces.containers.mlflow import read_info
from jc_pipeline.traces.services.client import Client, Query
from jc_pipeline.traces.services.service import Feed, Period, Service, basic, required, variable

_TRACES = "/api/3.0/mlflow/traces"
_APART = "artifact "  # marks a trace whose spans are outside the database. One of these fails a whole batch


def _connect() -> Client:
    user, password, token = (variable(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN"))
    headers = {
        "Authorization": basic(user, password) if user and password else token and f"Bearer {token}",
        "X-MLFLOW-WORKSPACE": variable("MLFLOW_WORKSPACE"),
    }
    keys = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
    return Client(required("MLFLOW_TRACKING_URI"), headers, "MLFLOW_TRACKING_URI", keys)


def _project_id(client: Client, name: str) -> str | None:
    found = client.find("/api/2.0/mlflow/experiments/get-by-name", experiment_name=name)
    if not found and name.isdecimal():
        found = client.find("/api/2.0/mlflow/experiments/get", experiment_id=name)
    return found["experiment"]["experiment_id"] if found else None


def _listing(experiment: str, period: Period) -> Query:
    fields = {
        "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment}}],
        "filter": f"timestamp_ms >= {period[0] // 1000} AND timestamp_ms <= {period[1] // 1000}",
        "order_by": ["timestamp_ms ASC"],  # a page's token is an offset, which new traces must not shift
    }
    paging = ("max_results", "page_token", "traces", ("next_page_token",))
    return Query(f"{_TRACES}/search", fields, 500, True, *paging, omits_empty=True)


def _reference(info: Record) -> str:
    in_database = mapping(info.get("tags")).get("mlflow.trace.spansLocation") == "TRACKING_STORE"
    return ("" if in_database else _APART) + str(info["trace_id"])


def _fetch(client: Client, _experiment: str, _period: Period, references: list[str]) -> Iterator[Record]:
    if together := [reference for reference in references if not reference.startswith(_APART)]:
        for trace in client.ask(f"{_TRACES}/batchGet", {"trace_ids": together}).get("traces", ()):
            if trace.get("spans"):
                yield {"info": trace["trace_info"], "data": {"spans": trace["spans"]}}
    for trace_id in (reference.removeprefix(_APART) for reference in references if reference.startswith(_APART)):
        found = client.find(f"{_TRACES}/{quote(trace_id, safe='')}")
        if found and found["trace"]["trace_info"].get("state") != "IN_PROGRESS":
            data = client.find("/ajax-api/2.0/mlflow/get-trace-artifact", request_id=trace_id)
            if data and data.get("spans"):
                yield {"info": found["trace"]["trace_info"], "data": data}


SERVICE = Service(_connect, _project_id, (Feed("traces", _listing, read_info, _fetch, _reference, at_once=25),))
