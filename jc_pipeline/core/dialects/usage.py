"""Token counts, such that input includes cached tokens and output includes reasoning, each once."""

import re
from functools import lru_cache
from typing import Any

from jc_pipeline.core.dialects.values import MOST_TOKENS, Record, count, number, plain_key
from jc_pipeline.core.questions import Usage as CallUsage

# input, output, read from the cache, written to the cache
Usage = tuple[int | None, int | None, int | None, int | None]
UNKNOWN: Usage = (None, None, None, None)
_SHARES = (
    r"(?:cacheread|cached)(?:input)?(?:tokens)?$",
    r"cache(?:creation|write)(?:input)?(?:tokens)?$",
    r"ephemeral",
)


class _Form:
    """Which key of a usage object holds each count, worked out once for all objects with the same keys."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        named = {plain_key(key): key for key in keys}

        def key(words: str) -> str:
            return next((named[word] for word in words.split() if word in named), "")

        self.sent = key("prompttokens inputtokens prompttokencount input")
        self.received = key("completiontokens outputtokens candidatestokencount output")
        read_apart = key("cachereadinputtokens inputtokenscacheread cacheread")
        written_apart = key("cachecreationinputtokens cachewriteinputtokens inputtokenscachewrite cachewrite")
        self.read = read_apart or key(
            "cachedcontenttokencount cachedinputtokens cachedtokens cachereadtokens promptcachehittokens "
            "promptcachedtokens cached"
        )
        self.written = written_apart or key(
            "cachewritetokens cachecreationtokens promptcachecreationtokens promptcachewritetokens"
        )
        self.details = key("prompttokensdetails inputtokendetails inputtokensdetails")
        self.total = key("totaltokens total")
        # Gemini leaves these out of its input and output counts, and Anthropic and Bedrock the cache.
        self.more_sent, self.more_received = key("tooluseprompttokencount"), key("thoughtstokencount")
        self.cache_apart = bool(read_apart or written_apart) and not key("prompttokens cachedinputtokens")


_form_of = lru_cache(maxsize=1024)(_Form)


@lru_cache(maxsize=1024)
def _shares_of(keys: tuple[str, ...]) -> tuple[list[str], ...]:
    """The details that are cache reads, writes, and writes again by their lifetime. LangChain puts a tier first."""
    return tuple([key for key in keys if re.search(pattern, plain_key(key))] for pattern in _SHARES)


def read_usage(logged: Record) -> Usage:
    """From the usage object of OpenAI, Anthropic, Gemini, Bedrock, LangChain, Vercel or MLflow."""
    if not logged:
        return UNKNOWN
    form, get = _form_of(tuple(logged)), logged.get
    sent, received, read, written = get(form.sent), get(form.received), get(form.read), get(form.written)
    if form.more_sent or form.more_received:
        sent, received = _total(sent, get(form.more_sent)), _total(received, get(form.more_received))
    if form.cache_apart and (read or written) and _total(sent, received) != count(get(form.total)):
        sent = _total(sent, read, written)
    if not (read and written) and type(details := get(form.details)) is dict:
        reads, writes, by_lifetime = _shares_of(tuple(details))
        read = read or (details[reads[0]] if len(reads) == 1 else _total(read, *map(details.get, reads)))
        if not written and (writes or by_lifetime):
            written = _total(*map(details.get, writes)) or _total(*map(details.get, by_lifetime))
    usage = sent, received, read, written = checked(sent, received, read, written)
    if (
        sent
        and received is not None
        and type(total := get(form.total)) is int
        and sent + received < total < MOST_TOKENS
    ):
        return sent, total - sent, read, written  # some providers count thinking in the total alone
    return usage


def usage_of(reply: Any, latency_ms: float | None = None) -> CallUsage:
    """What a model's reply says that it took, read as a logged one is, with the cost where the provider states it."""
    usage = reply.get("usage") if type(reply) is dict else None
    if type(usage) is not dict:
        return CallUsage(latency_ms=latency_ms)
    cost = number(usage.get("cost"))
    sent, received, read, written = read_usage(usage)
    return CallUsage(sent, received, read, cost if cost is not None and cost >= 0 else None, latency_ms, written)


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
        if "cache" in key or "ephemeral" in key:
            if "creat" in key or "write" in key or "ephemeral" in key:
                written = (written or 0) + tokens
            elif "miss" not in key:
                read = (read or 0) + tokens
    if sent is None and received is None:
        return read_usage(buckets)
    return checked(sent, received, read, written)


def checked(sent: Any, received: Any, read: Any, written: Any) -> Usage:
    """No call has no input, so zero there is an exporter's way to say unknown."""
    if not (type(sent) is type(received) is int and 0 < sent < MOST_TOKENS and 0 <= received < MOST_TOKENS):
        sent, received = count(sent), count(received)
    if not sent:
        return None, received or None, None, None
    if not (read or written):
        return sent, received, 0 if read == 0 else None, None
    read, written = count(read), count(written) or None
    cached = (read or 0) + (written or 0)
    return sent + cached if cached > sent else sent, received, read, written


def _total(*parts: Any) -> int | None:
    counts = [tokens for part in parts if (tokens := count(part)) is not None]
    return sum(counts) if counts else None
