"""How a model is reached and what it costs."""

import re
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from pydantic import ConfigDict, Field, PositiveFloat, field_validator, model_validator
from typing_extensions import Self

from jc_pipeline.core.digest import digest
from jc_pipeline.models.settings_section import Section

CHAT_APIS = ("chat", "responses", "messages")

_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
# These change no answer. Any other setting is taken to, so a new one errs on the safe side.
_DELIVERY = {"key_env", "timeout_s", "retries", "concurrency", "requests_per_minute", "tokens_per_minute"}
_PRICES = {"price_in", "price_out", "price_cached", "hosting_per_1000"}
_KEYED_ELSEWHERE = {"revision", "watch", "encoder", "whole_call", "batch_tokens"}  # by the version, or the request


def _checked_url(url: str) -> str:
    """The URL, if it can be stored and printed. The complaint never repeats it, since it may hold a key."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("the URL must look like http://127.0.0.1:8000/v1.")
    if "@" in parts.netloc or any(name != "api-version" for name, _ in parse_qsl(parts.query, keep_blank_values=True)):
        raise ValueError(
            "the URL holds a login or a query, which could be a key. Remove it, and put the key in an environment "
            "variable: JCP_KEY_NAME for a model called NAME, or the one that key_env names."
        )
    return parts._replace(fragment="").geturl()


class ModelSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    api: Literal["student", "chat", "responses", "messages", "systemone", "decisions", "python", "local"]
    """How it is asked."""
    url: str | None = None
    """The endpoint's base URL. For a gateway, the whole address up to /v1/evaluate or /v1/decide."""
    model: str | None = None
    """The name that the endpoint or Hugging Face knows it by."""
    revision: str | None = None
    """A local model's branch, tag or commit on Hugging Face."""
    path: str | None = None
    """A file or folder, relative to the study: Python code, an ONNX model or a fitted student."""
    watch: str | None = None
    """The weights behind an endpoint or a Python file. When they change, so does the model's version."""
    key_env: str | None = None
    """The environment variable that holds the key. The default is JCP_KEY_NAME, if that is set."""
    headers: dict[str, str] = {}
    """More request headers. ${NAME} in a value is read from the environment."""
    extra_body: dict[str, Any] = {}
    """More fields for every request. A null removes a field."""
    price_in: float | None = Field(None, ge=0)
    """USD per million input tokens. The default is the published price, where there is one."""
    price_out: float | None = Field(None, ge=0)
    """USD per million output tokens."""
    price_cached: float | None = Field(None, ge=0)
    """USD per million input tokens read from the provider's cache. The default is price_in."""
    hosting_per_1000: float | None = Field(None, ge=0)
    """USD that your own hardware costs per 1,000 requests. It lowers the saving and is not counted in max_cost."""
    encoder: str = "Xenova/all-MiniLM-L6-v2"
    """The student's sentence encoder: a Hugging Face name, a folder, or none."""
    whole_call: bool = False
    """Give a chat model the original request, tools included, in place of a menu."""
    logprobs: bool = True
    """Ask a chat model for logprobs. Without them its answers have no confidence."""
    temperature: PositiveFloat = 1.0
    """Above 1 flattens the probabilities and below 1 sharpens them. It never changes the answer."""
    temperatures: dict[Literal["choice", "score", "noul"], PositiveFloat] = {}
    """The temperature for a type of question."""
    abstain: str | None = None
    """The wording of one more option, such as "none of these". A case where it wins is never routed."""
    prompt: str | None = None
    """A chat model's own Jinja template for the user message. It replaces both of the built-in messages."""
    system_prompt: str | None = None
    """A Jinja template for the system message."""
    max_tokens: int | None = Field(None, gt=0)
    """The longest reply of a chat model that writes or thinks. The default is 1,024 for a menu."""
    max_options: int | None = Field(None, ge=2)
    """A longer menu is asked in groups, and then their winners. The default is 25 for chat and otherwise 255."""
    batch_tokens: int = Field(48_000, gt=0)
    """Questions about one state share a request up to about this many tokens."""
    max_state_chars: int | None = Field(None, ge=200)
    """Shorten a longer state before it is sent."""
    too_long: Literal["shorten", "fail"] = "shorten"
    """What happens to a state that does not fit. Shortening keeps the latest turns and is recorded."""
    timeout_s: PositiveFloat = 60.0
    """Seconds to wait for one reply."""
    retries: int = Field(3, ge=0, le=20)
    """Further attempts after a failure that may pass."""
    concurrency: int | None = Field(None, gt=0)
    """The most calls in flight. An endpoint is given as many as it keeps up with, up to 128; Python code, 1."""
    requests_per_minute: PositiveFloat | None = None
    """The endpoint's rate limit, shared by every process that works on the study."""
    tokens_per_minute: PositiveFloat | None = None
    """Its limit on input tokens, shared in the same way."""

    def answer_key(self, client: tuple[str, Any] | Literal[False] = False) -> str:
        """The model has changed when this or its version has. `client` names an object that stands in for its file."""
        stated = self.model_dump(exclude=_DELIVERY | _PRICES | _KEYED_ELSEWHERE, exclude_defaults=True)
        if self.api == "messages" and (self.model or "").startswith("claude-"):
            stated["api"] = "chat"  # it gives the same on both routes, so what was paid for on one serves the other
        return digest(stated, client)

    @property
    def result_settings(self) -> dict[str, Any]:
        """What stored results depend on: all that is behind `answer_key` and the version, and the prices."""
        return self.model_dump(exclude=_DELIVERY, exclude_defaults=True)

    @property
    def fitted(self) -> bool:
        """Whether a study fits it, for each choice apart, so that it can answer nothing else."""
        return self.api == "student"

    @field_validator("url")
    @classmethod
    def _url_holds_no_key(cls, url: str | None) -> str | None:
        return url and _checked_url(url)

    @field_validator("key_env")
    @classmethod
    def _names_a_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("give the name of an environment variable, not the key itself.")
        return name

    @field_validator("headers")
    @classmethod
    def _headers_hold_no_key(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if _SECRET_HEADER.search(name) and "${" not in value:
                raise ValueError(f"{name} looks like a key. Write ${{NAME}} to read it from the environment.")
        return headers

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.api in CHAT_APIS and not self.url:
            raise ValueError(f"api: {self.api} needs a url, such as http://127.0.0.1:8000/v1.")
        if self.api in ("responses", "messages") and self.price_in and self.price_out is None:
            raise ValueError(f"api: {self.api} needs price_out beside price_in.")
        if self.api == "local" and not (self.model or self.path):
            raise ValueError("api: local needs a model (a Hugging Face name) or a path (a folder).")
        return self
