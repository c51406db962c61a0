"""Where requests go: the hosted decision models, and the routes under a base URL."""

import ipaddress
import os
import re
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from jc_pipeline.core.errors import InputError
from jc_pipeline.models.settings import ModelSettings


class _Host(NamedTuple):
    names: str
    api: Literal["systemone", "decisions", "chat", "messages"]
    url: str
    maker: str


_HOSTS = (
    _Host(r"jev-(latest|preview|\d[\d.]*)", "systemone", "https://api.typesafe.ai/v1", "TYPESAFE"),
    _Host(r"gpt-6-luna[\w.-]*", "decisions", "https://api.openai.com/v1", "OPENAI"),
    _Host(r"gpt-[\w.-]+", "chat", "https://api.openai.com/v1", "OPENAI"),
    _Host(r"claude-[\w.-]+", "messages", "https://api.anthropic.com/v1", "ANTHROPIC"),
    _Host(r"gemini-[\w.-]+", "chat", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI"),
)
_USUAL_MODELS = {"systemone": "jev-latest", "decisions": "gpt-6-luna"}
_ANY_ROUTE = re.compile(r"/(chat/completions|responses|messages|systemone|evaluate|decide|decisions)$")
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_PRIVATE_HOST = re.compile(r"^[^.]*$|^[\d.]+$|:|\.(local|localhost|localdomain|internal|lan|home|arpa|svc|ts\.net)$")


def hosted_settings(model: str) -> ModelSettings | None:
    """Settings for a hosted model's name, such as jev-1.13.0. Its maker's variables give the key and another URL."""
    host = next((host for host in _HOSTS if re.fullmatch(host.names, model)), None)
    if host is None:
        return None
    variable = f"{host.maker}_BASE_URL"
    try:
        url = os.environ.get(variable) or host.url
        return ModelSettings(api=host.api, url=url, model=model, key_env=f"{host.maker}_API_KEY")
    except ValueError:
        raise InputError(f"{variable} is not a plain URL. Correct it or unset it.") from None


def completed(settings: ModelSettings) -> ModelSettings:
    """Fill in a typed API's defaults. Its usual key is used only where no other URL is given."""
    home = hosted_settings(_USUAL_MODELS[settings.api]) if settings.api in _USUAL_MODELS else None
    if home is None:
        return settings
    wanted = ["model"] if settings.url else ["model", "url", "key_env"]
    return settings.model_copy(update={name: getattr(settings, name) or getattr(home, name) for name in wanted})


def api_spoken(settings: ModelSettings) -> str:
    """Anthropic's own chat completions route ignores a schema and caches nothing, so Messages is used in its place."""
    at_anthropic = settings.api == "chat" and urlsplit(settings.url or "").hostname == "api.anthropic.com"
    return "messages" if at_anthropic else settings.api


def named_route(url: str) -> str | None:
    found = _ANY_ROUTE.search(urlsplit(url).path.rstrip("/"))
    return found[1] if found else None


def beside(url: str, route: str) -> str:
    """The address of a route, given the server's root, its base URL or another of its routes."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    base = _ANY_ROUTE.sub("", path) if path else "/v1"
    if path in ("", "/openai") and (parts.hostname or "").endswith(_AZURE_HOSTS):
        base = "/openai/v1"
    return parts._replace(path=f"{base}/{route}".rstrip("/")).geturl()


def call_url(url: str, api: str) -> str:
    route = named_route(url)
    if not route and api not in ("chat", "responses") and not urlsplit(url).path.rstrip("/").endswith("/v1"):
        url = beside(url, "v1") if urlsplit(url).path.strip("/") else url  # these SDKs take the root, without /v1
    return beside(url, route or ("chat/completions" if api == "chat" else api))


def is_self_hosted(url: str) -> bool:
    """No provider is reached by a bare address, or by a name that only a private network resolves."""
    return bool(_PRIVATE_HOST.search((urlsplit(url).hostname or "").rstrip(".")))


def on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
