"""Made-up spans and log records in OTLP's JSON."""

START = 1_760_000_000 * 10**9


def trace_id(number):
    return f"ab{number + 1:030x}"


def value(plain):
    if isinstance(plain, dict):
        return {"kvlistValue": {"values": pairs(plain)}}
    if isinstance(plain, list):
        return {"arrayValue": {"values": list(map(value, plain))}}
    return {"intValue": str(plain)} if isinstance(plain, int) else {"stringValue": plain}


def pairs(fields):
    return [{"key": key, "value": value(each)} for key, each in fields.items()]


def _ids(number):
    return {"traceId": trace_id(number), "spanId": f"cd{number + 1:014x}"}


def chat_span(number, **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", "gen_ai.usage.input_tokens": 30}
    times = {"startTimeUnixNano": str(START), "endTimeUnixNano": START + 10**9}
    return {**_ids(number), **times, "name": "chat gpt-4o", "kind": 3, "attributes": pairs(attributes), **fields}


def log_record(number, name, body, at=0, **fields):
    return {**_ids(number), "observedTimeUnixNano": str(START + at), "eventName": name, "body": value(body), **fields}


def logged_call(number, turns, reply, tick=10_000):
    said = [(f"gen_ai.{role}.message", {"content": text}) for role, text in turns]
    said.append(("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": reply}}))
    return [log_record(number, name, body, place * tick) for place, (name, body) in enumerate(said)]


def span_batch(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(spans)}]}]}


def log_batch(*records):
    return {"resourceLogs": [{"resource": {}, "scopeLogs": [{"logRecords": list(records)}]}]}
