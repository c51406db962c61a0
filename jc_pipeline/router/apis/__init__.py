"""Replies in each chat API's own form."""

from typing import Literal, Protocol

from jc_pipeline.core.calls import Message
from jc_pipeline.core.dialects.values import Record
from jc_pipeline.router.apis import chat, messages, responses

ChatApi = Literal["chat", "responses", "messages"]


class Writer(Protocol):
    def can_take(self, request: Record, reply: Message | None) -> bool:
        """Whether the reply, or with None any reply, would meet the request and leave the next turn working."""

    def body(self, request: Record, reply: Message, model: str, token: str) -> Record:
        """Its ids are made from `token`. It reports no tokens, since nobody bills any."""

    def stream(self, request: Record, body: Record) -> bytes: ...


WRITERS: dict[ChatApi, Writer] = {"chat": chat, "responses": responses, "messages": messages}
_PATH_ENDS: dict[str, ChatApi] = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}


def may_name_replies(path: str) -> bool:
    """Whether it is another endpoint of the Responses API that takes a history."""
    return path.rstrip("/").endswith(("/responses/compact", "/responses/input_tokens"))


def chat_api_of(path: str) -> ChatApi | None:
    path = path.rstrip("/")
    found = next((api for end, api in _PATH_ENDS.items() if path.endswith(end)), None)
    return None if "/threads/" in path else found
