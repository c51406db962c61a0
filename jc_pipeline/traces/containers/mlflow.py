"""MLflow traces, and spans that were taken out of them and saved in an envelope of the user's own."""

from jc_pipeline.core.dialects.usage import read_usage
from jc_pipeline.core.dialects.values import Record, Unreadable, as_text, first, label, listed, mapping, plain_keys
from jc_pipeline.core.digest import digest
from jc_pipeline.traces.containers.otel import read_span
from jc_pipeline.traces.sketching import set_usage
from jc_pipeline.traces.span import Harvest, Reader, Span

FORMAT = "mlflow"
_TRACE_ID = ("traceid", "requestid")
# Properties of a span in Python, and the attributes that they stand for.
_PROPERTIES = {"spantype": "mlflow.spanType", "inputs": "mlflow.spanInputs", "outputs": "mlflow.spanOutputs"}


def read_trace(record: Record, harvest: Harvest) -> None:
    _read_spans(mapping(record["info"]), listed(mapping(record["data"]).get("spans")), harvest)


def read_info(info: Record, harvest: Harvest) -> None:
    """What a search says of a trace."""
    trace_id = str(info["trace_id"])
    start = harvest.time(info.get("request_time"))
    harvest.spans.append(
        Span(FORMAT, trace_id, trace_id, start=start, session_id=_noted(info, "session"), user_id=_noted(info, "user"))
    )


def read_own_shape(otherwise: Reader, record: Record, harvest: Harvest) -> None:
    """A span with its inputs and outputs beside its type, or a record that lists some. Either can look like a call."""
    fields = plain_keys(record)
    spans = listed(fields.get("spans"))
    if all(type(span) is dict for span in spans) and any(_is_typed(plain_keys(span)) for span in spans):
        _read_spans({**record, **mapping(fields.get("info") or fields.get("traceinfo"))}, spans, harvest)
    elif "spans" not in fields and _is_typed(fields):
        _read_span(record, harvest, None, "")
    else:
        otherwise(record, harvest)


def _is_typed(fields: Record) -> bool:
    """MLflow's types are in capitals."""
    return as_text(fields.get("spantype")).isupper() or "mlflow.spanType" in mapping(fields.get("attributes"))


def _noted(info: Record, what: str) -> str | None:
    return label(mapping(info.get("trace_metadata") or info.get("request_metadata")).get(f"mlflow.trace.{what}"))


def _read_spans(info: Record, spans: list[Record], harvest: Harvest) -> None:
    if not spans:
        raise Unreadable("the MLflow trace has no spans")
    start, trace_id = len(harvest.spans), label(first(plain_keys(info), _TRACE_ID)) or digest(info)
    for place, span in enumerate(spans):
        _read_span(mapping(span), harvest, trace_id, f"{trace_id}/{place}")
    root = harvest.spans[start]
    root.session_id, root.user_id = _noted(info, "session") or root.session_id, _noted(info, "user") or root.user_id
    root.take_labels(info)
    for assessment in map(mapping, listed(info.get("assessments"))):
        name, value = first(assessment, ("assessment_name", "name")), mapping(assessment.get("feedback")).get("value")
        harvest.add_score(root.trace_id, label(assessment.get("span_id")), name, value, assessment.get("assessment_id"))


def _read_span(record: Record, harvest: Harvest, trace_id: str | None, unnamed_id: str) -> None:
    fields = plain_keys(record)
    beside = {key: fields[name] for name, key in _PROPERTIES.items() if fields.get(name) is not None}
    if beside and not fields.keys() & {"spanid", "id", "context"}:
        record = {**record, "id": unnamed_id or digest(record)}
    read_span(record, harvest, beside)
    span = harvest.spans[-1]
    span.format, span.trace_id = FORMAT, span.trace_id or trace_id or label(fields.get("requestid"))
    if beside:
        span.take_labels(record)
        span.model = span.model or label(fields.get("model"))
        set_usage(span, read_usage(mapping(first(fields, ("usage", "tokenusage"))) or record))
