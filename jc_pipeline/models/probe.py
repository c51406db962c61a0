"""Finding out which API an address speaks and how well, with questions that hold nothing of the user's."""

import os
import re
import statistics
from contextlib import aclosing
from typing import Any

import msgspec
from pydantic import ValidationError

from jc_pipeline.core.errors import InputError
from jc_pipeline.core.questions import NOUL_OPTIONS, Question, Request, Response
from jc_pipeline.models.adapters.chat import ChatModel
from jc_pipeline.models.adapters.typed import TypedModel
from jc_pipeline.models.blocking import run_alone
from jc_pipeline.models.cost.meter import Meter
from jc_pipeline.models.failures import CallFailed, ModelStopped
from jc_pipeline.models.http.endpoint import key_variable
from jc_pipeline.models.http.hosted import beside, call_url, completed, named_route, on_this_machine
from jc_pipeline.models.http.transport import Lost
from jc_pipeline.models.model import Setup
from jc_pipeline.models.remote import CANARY, RemoteModel
from jc_pipeline.models.settings import CHAT_APIS, ModelSettings
from jc_pipeline.models.settings_section import cause_of
from jc_pipeline.models.versions import listed_models
from jc_pipeline.models.wire.validation import NO_ANSWER, NO_REPLY

_API_OF_ROUTE = {"chat/completions": "chat", **{api: api for api in ("decisions", "responses", "messages")}}
_OWN_SERVERS = ("llamacpp", "vllm", "library")  # `owned_by` in llama.cpp, vLLM and Ollama
_TEAM = Question("choice", "Which team should take this message?", ("billing", "shipping", "passwords"))
_THANKS = Question("noul", "The writer is saying thank you.", NOUL_OPTIONS)
_MOOD = Question("score", "How happy is the writer?", ("unhappy", "neutral", "happy"))
_EASY = (
    ("My parcel has not arrived.", _TEAM, "shipping"),
    ("I was charged twice.", _TEAM, "billing"),
    ("Thanks so much for your help!", _THANKS, "true"),
    ("Where is the station?", _THANKS, "false"),
    ("This is wonderful. I love it!", _MOOD, "happy"),
)


class Probe(msgspec.Struct):
    """`label_mass` and `top_logprobs` are None except for a chat model that gives logprobs."""

    api: str
    version: str | None
    logprobs: bool
    top_logprobs: int | None
    label_mass: float | None
    wordy: bool
    latency_ms: float | None
    asked: int
    readable: int
    right: int
    price_in: float | None
    price_out: float | None
    settings: dict[str, Any]


def discover(
    name: str,
    url: str,
    model: str | None,
    *,
    api: str | None = None,
    key_env: str | None = None,
) -> ModelSettings:
    """The settings of the first API that answers. Typed APIs come first: their server knows the model's own prompt."""
    given = {"url": url, "model": model} | ({"key_env": key_env} if key_env else own_key(name))
    return run_alone(_discover(name, checked_address(name, **given), api))


def probe(name: str, settings: ModelSettings) -> Probe:
    return run_alone(_probe(name, settings))


def checked_address(name: str, **given: Any) -> dict[str, Any]:
    try:
        return given | {"url": ModelSettings(api="chat", **given).url}
    except ValidationError as error:
        raise InputError(f"{name}: {cause_of(error)}") from None


def own_key(name: str) -> dict[str, Any]:
    return {"key_env": key_variable(name)} if os.environ.get(key_variable(name)) else {}


def _remote(name: str, settings: ModelSettings) -> RemoteModel:
    settings = completed(settings)
    adapter = ChatModel if settings.api in CHAT_APIS else TypedModel
    return adapter(Setup(name, settings, Meter(name, settings, None)))


async def _discover(name: str, given: dict[str, Any], api: str | None) -> ModelSettings:
    url = given["url"]
    listed = await _listing(_remote(name, ModelSettings(api="chat", **given)), url)
    given["model"] = given["model"] or ("jev-latest" if "jev-latest" in listed else None)
    names = {re.sub(r"@[0-9a-f]{12}$", "", name) for name in listed}  # `jcp models serve` adds the version
    if given["model"] is None and len(names) == 1:
        given["model"] = names.pop()
    if on_this_machine(url) and any(entry.get("owned_by") in _OWN_SERVERS for entry in listed.values()):
        given |= {"price_in": 0, "price_out": 0}
    outcomes: list[str] = []
    stop: ModelStopped | None = None
    for kind, address in guesses_at(url, api):
        settings = ModelSettings(**given | {"api": kind, "url": address})
        remote = _remote(name, settings.model_copy(update={"retries": 2}))
        try:
            answer = (await remote.ask_first(CANARY)).answers["colour"]
            if answer.error not in (NO_REPLY, NO_ANSWER):
                spoken = remote.quirks.api if isinstance(remote, ChatModel) and not api else kind
                return settings if named_route(address) else settings.model_copy(update={"api": spoken})
            outcome = "no answer"
        except ModelStopped as error:  # some gateways refuse the key on any route that they lack
            stop = error
            continue
        except CallFailed as failure:
            if isinstance(failure, Lost) and (failure.timed_out or not failure.sent):
                raise remote.dead(failure) from None
            outcome = str(failure)
        finally:
            await remote.aclose()
        outcomes.append(f"{named_route(remote.endpoint.url)}: {outcome}")
    if stop:
        raise stop
    advice = "Check the URL and the model's name." if given["model"] else "Check the URL, and name a model."
    raise ModelStopped(f"{name}: no API answered at {url} ({'; '.join(outcomes)}). {advice}")


async def _listing(remote: RemoteModel, url: str) -> dict[str, dict[str, Any]]:
    try:
        return listed_models(await remote.endpoint.get(beside(url, "models")))
    except CallFailed:
        return {}
    finally:
        await remote.aclose()


def guesses_at(url: str, api: str | None) -> list[tuple[str, str]]:
    if route := named_route(url):
        # OpenRouter's /api/alpha/decisions takes System One's shape, despite its name.
        kinds = [_API_OF_ROUTE.get(route, "systemone"), *(["systemone"] if route == "decisions" else [])]
        guesses = [(kind, url) for kind in kinds]
    else:
        gateways = [("systemone", beside(call_url(url, "systemone"), route)) for route in ("evaluate", "decide")]
        guesses = [("systemone", url), ("decisions", url), *((kind, url) for kind in CHAT_APIS), *gateways]
    return [guess for guess in guesses if api in (None, guess[0])] or [(str(api), url)]


async def _probe(name: str, settings: ModelSettings) -> Probe:
    remote = _remote(name, settings)
    chat = remote if isinstance(remote, ChatModel) else None
    responses, masses = [], []
    async with aclosing(remote):
        for state, question, _ in _EASY:
            try:
                responses.append(await remote.answer(Request(state, {"easy": question})))
                masses += [chat.label_mass] if chat and chat.label_mass is not None else []
            except CallFailed:
                responses.append(Response())
    answers = [response.answers.get("easy") for response in responses]
    latencies = [response.usage.latency_ms for response in responses if response.usage.latency_ms is not None]
    price = remote.meter.price
    return Probe(
        api=settings.api,
        version=next((response.version for response in responses if response.version), None),
        logprobs=bool(masses) or any(answer and answer.probabilities for answer in answers),
        top_logprobs=chat.quirks.top_logprobs if chat and masses else None,
        label_mass=statistics.mean(masses) if masses else None,
        wordy=bool(chat and chat.wordy),
        latency_ms=statistics.median(latencies) if latencies else None,
        asked=len(_EASY),
        readable=sum(bool(answer and answer.answer) for answer in answers),
        right=sum(bool(answer and answer.answer == easy[2]) for answer, easy in zip(answers, _EASY, strict=True)),
        price_in=price.input if price else None,
        price_out=price.output if price else None,
        settings=settings.model_dump(exclude_defaults=True),
    )
