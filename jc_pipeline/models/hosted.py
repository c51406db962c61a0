"""Where requests go: the hosted decision models, and the routes under a base URL."""

import ipaddress
import re
from urllib.parse import urlsplit

from jc_pipeline.study.settings.models import ModelSettings

_HOMES = {
    "systemone": {"url": "https://api.typesafe.ai/v1", "model": "jev-latest", "key_env": "TYPESAFE_API_KEY"},
    "decisions": {"url": "https://api.openai.com/v1", "model": "gpt-6-luna", "key_env": "OPENAI_API_KEY"},
}
_ROUTES = {"chat": "chat/completions", "systemone": "systemone", "decisions": "decisions"}
_ANY_ROUTE = re.compile(r"/(chat/completions|systemone|evaluate|decide|decisions)$")


def hosted_settings(model: str) -> ModelSettings | None:
    """Settings for a hosted decision model's name, such as jev-1.13.0 or gpt-6-luna."""
    if re.fullmatch(r"jev-(latest|preview|\d[\d.]*)", model):
        return completed(ModelSettings(api="systemone", model=model))
    if re.fullmatch(r"gpt-[\w.-]+", model):
        return completed(ModelSettings(api="decisions", model=model))
    return None


def completed(settings: ModelSettings) -> ModelSettings:
    """Fill in a typed API's defaults. Its usual key is used only where no other URL is given."""
    home = _HOMES.get(settings.api, {})
    wanted = ["model"] if settings.url else list(home)
    return settings.model_copy(update={name: getattr(settings, name) or home.get(name) for name in wanted})


def named_route(url: str) -> str | None:
    found = _ANY_ROUTE.search(urlsplit(url).path.rstrip("/"))
    return found[1] if found else None


def beside(url: str, route: str) -> str:
    """The address of a route, given the server's root, its base URL or another of its routes."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    base = _ANY_ROUTE.sub("", path) if path else "/v1"
    return parts._replace(path=f"{base}/{route}".rstrip("/")).geturl()


def call_url(url: str, api: str) -> str:
    route = named_route(url)
    if not route and api != "chat" and not urlsplit(url).path.rstrip("/").endswith("/v1"):
        url = beside(url, "v1") if urlsplit(url).path.strip("/") else url  # these SDKs take the root, without /v1
    return beside(url, route or _ROUTES[api])


def on_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
