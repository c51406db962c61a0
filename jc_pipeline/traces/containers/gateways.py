"""Call logs that keep a request inside an envelope: Bedrock's invocation logs and LiteLLM's spend logs."""

from jc_pipeline.core.dialects.usage import read_usage
from jc_pipeline.core.dialects.values import Record, as_text, first, label, mapping
from jc_pipeline.traces.containers.call_log import read_call
from jc_pipeline.traces.sketching import set_usage
from jc_pipeline.traces.span import Harvest


def read_bedrock(record: Record, harvest: Harvest) -> None:
    """A body over 100 KB is not in the log, but in a file of its own."""
    given, returned = mapping(record.get("input")), mapping(record.get("output"))
    model = as_text(record["modelId"])
    call = {
        "id": record.get("requestId"),
        "timestamp": record.get("timestamp"),
        "model": model.rpartition("/")[2] if model.startswith("arn:") else model,
        "request": given.get("inputBodyJson"),
        "response": returned.get("outputBodyJson"),
        "error": record.get("errorCode"),
        "metadata": record.get("requestMetadata"),
    }
    counts = {
        key.replace("TokenCount", "Tokens"): value
        for key, value in {**given, **returned}.items()
        if "TokenCount" in key
    }
    set_usage(read_call(call, harvest), read_usage(counts))


def read_spend_log(row: Record, harvest: Harvest) -> None:
    """Its `user` owns the key, and `end_user` is the one whom the agent served."""
    logged = mapping(row.get("proxy_server_request"))
    call = {**row, "user": None, "messages": mapping(logged.get("body")) or logged or first(row, ("messages",))}
    for key in ("messages", "response"):
        call[key] = None if call.get(key) in ({}, "{}") else call.get(key)
    if label(row.get("status")) == "failure":
        failure = mapping(mapping(row.get("metadata")).get("error_information"))
        call["error"] = first(failure, ("error_message", "error_class")) or "error"
    read_call(call, harvest)
