"""Between the agent's own objects and ours: its request, its main model's reply, and the log of both."""

from typing import Any

import msgspec

from jc_pipeline.core.calls import ChatRequest, Message
from jc_pipeline.core.choice import Choice
from jc_pipeline.core.dialects.messages import is_message, is_part
from jc_pipeline.core.dialects.replies import read_reply
from jc_pipeline.core.dialects.requests import Prompt
from jc_pipeline.core.options import label_of, matcher
from jc_pipeline.core.questions import Question, State
from jc_pipeline.core.replies.reading import extract
from jc_pipeline.models.wire.chat import encode_request, with_extras
from jc_pipeline.models.wire.validation import as_text

_SCALARS = (str, bool, int, float)
_UNREADABLE = (TypeError, ValueError, AttributeError, RecursionError)


def as_logged(value: Any) -> Any:
    """The value as it would come back from a log, SDK objects included. None if it has no JSON form."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda model: model.model_dump(mode="json")))
    except _UNREADABLE:
        return None


def request_in(request: Any) -> ChatRequest:
    """A request body, a list of messages or a prompt, in any dialect that `jcp import` reads."""
    if isinstance(request, ChatRequest):
        return request
    if isinstance(request, dict):  # an SDK's arguments can hold clients, time-outs and other things that are not JSON
        request = {key: as_logged(value) for key, value in request.items()}
    else:
        request = as_logged(request)
    prompt = Prompt(request)
    return with_extras(prompt.request(), prompt.settings)


def message_in(reply: Any) -> Message | None:
    """None for what cannot be read without using it up, such as a stream, and for the pieces of one."""
    if isinstance(reply, Message):
        return reply
    logged = None if isinstance(reply, bytes) else as_logged(reply)
    if isinstance(logged, list) and not all(is_message(item) or is_part(item) for item in logged):
        return None
    if isinstance(logged, str) and logged.startswith(("data:", "event:")):
        return None
    return read_reply(label_of(logged) if isinstance(logged, bool | int | float) else logged)


def option_in(reply: Any, question: Question | None, choice: Choice | None) -> str | None:
    """What `main` picked, whether it returned the option or the model's whole reply."""
    plain = as_logged(reply)
    if question is None:
        return label_of(plain) if isinstance(plain, _SCALARS) else None
    if isinstance(plain, _SCALARS) and (option := matcher(question.options).whole(plain)) is not None:
        return option
    if (message := message_in(reply)) is None:
        return None
    return extract(choice, message, question.options) if choice else matcher(question.options).whole(message.content)


def wire_message(message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = encode_request(ChatRequest([message]), None)["messages"][0]
    return encoded


def wire_call(request: ChatRequest) -> dict[str, Any]:
    return {key: value for key, value in encode_request(request, None).items() if key != "model"}


def plain_prompt(question: Question) -> str:
    """A question in words that any chat model can answer with the bare option."""
    described = [f"- {name}: {as_text(text)}" for name, text in question.descriptions.items() if text]
    ask = f"Reply with exactly one of: {', '.join(question.options)}"
    return "\n\n".join(filter(None, (as_text(question.instructions), "\n".join(described), ask)))


def plain_call(question: Question, state: State) -> dict[str, Any]:
    return wire_call(ChatRequest([Message("system", plain_prompt(question)), Message("user", as_text(state))]))
