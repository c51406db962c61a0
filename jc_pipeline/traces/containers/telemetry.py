"""Tells by their keys the records of tracing systems that would otherwise pass for calls or for plain spans."""

from functools import partial

from jc_pipeline.traces.containers import langfuse, mlflow, otel, otel_logs
from jc_pipeline.traces.span import Reader


def reader_for(names: set[str], otherwise: Reader) -> Reader:
    """`otherwise` reads a record whose keys or values show that it is none of these."""
    if "logrecords" in names:
        return otel_logs.read_scope
    if {"body", "attributes"} <= names and names & {"severitynumber", "eventname"}:
        return otel_logs.read_log_record
    if {"spanid", "spanname", "spanattributes"} <= names:
        return otel.read_span
    if {"name", "value", "datatype"} <= names:
        return langfuse.read_score
    may_be_typed = {"name", "spantype"} <= names or {"spanid", "attributes"} <= names
    if "spans" in names or (may_be_typed and names & {"inputs", "outputs"}):
        return partial(mlflow.read_own_shape, otherwise)
    return otherwise
