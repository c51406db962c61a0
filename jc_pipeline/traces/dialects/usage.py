"""Token counts, such that input includes cached tokens and output includes reasoning, each once."""

from typing import Any

from jc_pipeline.traces.values import Record, count, mapping, plain_key, plain_keys

# input, output, read from the cache, written to the cache
Usage = tuple[int | None, int | None, int | None, int | None]
UNKNOWN: Usage = (None, None, None, None)


def read_usage(logged: Record) -> Usage:
    """From the usage object of OpenAI, Anthropic, Gemini, Bedrock, LangChain, Vercel or MLflow."""
    if type(logged.get("prompt_tokens")) is int and type(details := logged.get("prompt_tokens_details")) is dict:
        written = count(logged.get("cache_creation_input_tokens"))
        return checked(logged["prompt_tokens"], logged.get("completion_tokens"), details.get("cached_tokens"), written)
    if not logged:
        return UNKNOWN
    usage = plain_keys(logged)
    get = usage.get
    if "prompttokencount" in usage:
        sent = _total(get("prompttokencount"), get("tooluseprompttokencount"))
        received = _total(get("candidatestokencount"), get("thoughtstokencount"))
        return checked(sent, received, get("cachedcontenttokencount"), None)
    received = get("completiontokens", get("outputtokens", get("output")))
    details = mapping(get("inputtokendetails") or get("inputtokensdetails") or get("prompttokensdetails"))
    read, written = get("cachereadinputtokens"), get("cachecreationinputtokens", get("cachewriteinputtokens"))
    sent = get("prompttokens", get("inputtokens", get("input")))
    if (read or written) and "prompttokens" not in usage and not _adds_up(sent, received, get("totaltokens")):
        sent = _total(sent, read, written)  # Anthropic and Bedrock leave the cache out of their input count
    if read is None:
        read = details.get("cached_tokens", details.get("cache_read", get("cachedinputtokens", get("cachedtokens"))))
    return checked(sent, received, read, written or details.get("cache_creation"))


def read_buckets(buckets: Record) -> Usage:
    """From Langfuse's usage details, where every key with `input` or `output` in it is a separate share."""
    sent = received = read = written = None
    for key, value in buckets.items():
        if (tokens := count(value)) is None:
            continue
        if "input" in key:
            sent = (sent or 0) + tokens
        elif "output" in key:
            received = (received or 0) + tokens
        if "cache" in key:
            if "creat" in key or "write" in key:
                written = (written or 0) + tokens
            elif "miss" not in key:
                read = (read or 0) + tokens
    if sent is None and received is None:
        return read_usage({plain_key(key): value for key, value in buckets.items()})
    return checked(sent, received, read, written)


def checked(sent: Any, received: Any, read: Any, written: Any) -> Usage:
    """No call has no input, so zero there is an exporter's way to say unknown."""
    sent, received = count(sent), count(received)
    if not sent:
        return None, received or None, None, None
    read, written = read and count(read), written and count(written)
    cached = (read or 0) + (written or 0)
    return sent + cached if cached > sent else sent, received, count(read), written or None


def _total(*parts: Any) -> int | None:
    counts = [tokens for part in parts if (tokens := count(part)) is not None]
    return sum(counts) if counts else None


def _adds_up(sent: Any, received: Any, total: Any) -> bool:
    return total is not None and _total(sent, received) == count(total)
