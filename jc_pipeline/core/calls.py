"""A chat call in one neutral shape, whichever dialect it was logged in or is sent in."""

from typing import Any

import msgspec


class ToolCall(msgspec.Struct, omit_defaults=True, gc=False):
    name: str
    arguments: Any = None  # parsed JSON, or the raw text where it does not parse
    id: str | None = None


class Message(msgspec.Struct, omit_defaults=True, gc=False):
    role: str  # system, user, assistant or tool
    content: str = ""
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    name: str | None = None


class Tool(msgspec.Struct, omit_defaults=True, gc=False):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None  # JSON Schema
    read_only: bool | None = None  # MCP's hint, which no model is sent


class ChatRequest(msgspec.Struct, omit_defaults=True, gc=False):
    messages: list[Message] = []
    tools: list[Tool] = []
    tool_choice: str | None = None  # auto, required, none, or the name of a forced tool
    response_schema: dict[str, Any] | None = None  # JSON Schema; {} asks for any JSON object
    temperature: float | None = None
    max_tokens: int | None = None
    model: str | None = None
    lost: str | None = None  # why the messages are not all that the model was shown, such as an attachment
    extras: dict[str, Any] = {}  # more of the original body, such as `stop`, in the form of chat completions

    def as_sent(self) -> "ChatRequest":
        """Only what a model is sent, so that what the parser notes about a request never changes its cache key."""
        tools = [Tool(tool.name, tool.description, tool.parameters) for tool in self.tools]
        return ChatRequest(
            *(self.messages, tools, self.tool_choice, self.response_schema, self.temperature, self.max_tokens),
            extras=self.extras,
        )
