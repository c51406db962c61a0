"""A logged input, in any dialect, as a neutral request."""

import re
from typing import Any

from jc_pipeline.calls import ChatRequest, Message, Tool
from jc_pipeline.traces.dialects.messages import is_message, is_part, read_message
from jc_pipeline.traces.values import NOTHING, Record, as_text, count, first, listed, mapping, number, unpacked

_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction", "system_prompt")
_TURN_KEYS = ("messages", "contents", "input", "prompt", "prompts")
_NESTED_SETTINGS = ("config", "generationConfig", "generation_config", "inferenceConfig", "toolConfig")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_FORMAT_KEYS = ("response_format", "output_format", "response_schema", "responseSchema", "response_json_schema")
_FORMAT_HOLDERS = ("text", "output_config")
_MIME_KEYS = ("response_mime_type", "responseMimeType")
_ANY_FORMAT_KEY = frozenset((*_FORMAT_KEYS, *_FORMAT_HOLDERS, *_MIME_KEYS))
SETTING_KEYS = frozenset(
    (
        *_SYSTEM_KEYS,
        *_NESTED_SETTINGS,
        *_LIMIT_KEYS,
        *_FORMAT_KEYS,
        *("tools", "functions", "tool_choice", "temperature", "previous_response_id"),
    )
)
_PLAIN_PROMPT_KEYS = SETTING_KEYS | {*_TURN_KEYS, "stream", "stop", "top_p", "n"}
_FLAT_TURN = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


class Prompt:
    """A request taken apart but not yet translated, so that a look at its ends is cheap."""

    __slots__ = ("flattened", "settings", "tools", "turns")

    def __init__(self, logged: Any, options: Record | None = None) -> None:
        self.flattened = False
        self.settings: Record = options or NOTHING
        value = unpacked(logged) if type(logged) is str else logged
        turns = self._turns_of_body(value) if type(value) is dict else self._turns_in(value)
        self.turns: list[Any] = [logged] if turns is None else turns
        settings = self.settings
        self.tools: list[Any] = listed(settings.get("tools") or settings.get("functions")) if settings else []
        if "output_tools" in settings:
            self.tools = self.tools + listed(settings["output_tools"])
        if self.turns and _is_tool_schema(self.turns[-1]):  # LangChain appends them to the prompt
            self.tools = [turn["content"] for turn in self.turns if _is_tool_schema(turn)]
            self.turns = [turn for turn in self.turns if not _is_tool_schema(turn)]
        if settings and self.turns and (system := first(settings, _SYSTEM_KEYS)):
            self._add_system(system)

    def _turns_of_body(self, body: Record) -> list[Any] | None:
        for key in _TURN_KEYS:
            if key not in body:
                continue
            value = body[key]
            turns = self._turns_in(value)
            if turns is None and ("model" in body or body.keys() <= _PLAIN_PROMPT_KEYS):
                turns = value if type(value) is list else [value]
            if turns is not None:
                self.settings = {**self.settings, **body} if self.settings else body
                for nested in _NESTED_SETTINGS:
                    if nested in self.settings:
                        self.settings = {**mapping(self.settings[nested]), **self.settings}
                return turns
        return [body] if is_message(body) else None if body else []

    def _turns_in(self, value: Any) -> list[Any] | None:
        if type(value) is list:
            if len(value) == 1 and type(value[0]) is list and not is_message(value[0]):
                value = value[0]
            return value if not value or is_message(value[0]) or is_message(value[-1]) else None
        if type(value) is str and _FLAT_TURN.match(value):
            self.flattened = True
            pieces = _FLAT_TURN.split(value)
            return [{"role": role, "content": text.removesuffix("\n")} for role, text in _pairs(pieces[1:])]
        return [] if value is None or value == "" else None

    def _add_system(self, system: Any) -> None:
        opening = read_message(self.turns[0])
        if opening and opening[0].role == "system":
            return
        system = unpacked(system) if type(system) is str and any(map(is_part, listed(system))) else system
        self.turns = [{"role": "system", "content": mapping(system).get("parts") or system}, *self.turns]

    def tool_fields(self) -> list[Record]:
        found = []
        for tool in self.tools:
            fields = mapping(tool)
            if "name" in fields:
                found.append(fields)
            elif inner := fields.get("function") or fields.get("toolSpec"):
                found.append(mapping(inner))
            elif declared := fields.get("function_declarations") or fields.get("functionDeclarations"):
                found += map(mapping, listed(declared))
            elif name := fields.get("type") or (type(tool) is str and not fields and tool):
                found.append({"name": name})
        return found

    def schema(self) -> Record | None:
        settings = self.settings
        if _ANY_FORMAT_KEY.isdisjoint(settings):
            return None
        holder = mapping(first(settings, _FORMAT_HOLDERS))
        wanted = mapping(first(settings, _FORMAT_KEYS) or holder.get("format"))
        wanted = mapping(wanted.get("json_schema")) or wanted
        if schema := mapping(wanted.get("schema")):
            return schema
        if wanted.get("type") in ("json_object", "json"):
            return {}
        if wanted and wanted.get("type") != "text":
            return wanted
        return {} if first(settings, _MIME_KEYS) == "application/json" else None

    def request(self) -> ChatRequest:
        return ChatRequest(
            messages=_joined([message for turn in self.turns for message in read_message(turn)]),
            tools=[_tool(fields) for fields in self.tool_fields()],
            tool_choice=_tool_choice(first(self.settings, ("tool_choice", "toolChoice", "function_call"))),
            response_schema=self.schema(),
            temperature=number(self.settings.get("temperature")),
            max_tokens=count(first(self.settings, _LIMIT_KEYS)),
        )


def settings_in(record: Record) -> Record:
    """Only what shapes a reply. Logged parameters can also hold headers and keys."""
    return {key: record[key] for key in sorted(SETTING_KEYS.intersection(record)) if record[key] is not None}


def _pairs(pieces: list[str]) -> list[tuple[str, str]]:
    return list(zip(pieces[::2], pieces[1::2], strict=True))


def _is_tool_schema(turn: Any) -> bool:
    if type(turn) is not dict or type(content := turn.get("content")) is not dict or turn.get("role") != "tool":
        return False
    return "tool_call_id" not in turn and ("function" in content or any(key in content for key in _SCHEMA_KEYS))


def _joined(messages: list[Message]) -> list[Message]:
    """The Responses API gives each tool call of one turn an item of its own."""
    joined: list[Message] = []
    for message in messages:
        if joined and message.tool_calls and not message.content and joined[-1].role == "assistant":
            joined[-1].tool_calls += message.tool_calls
        else:
            joined.append(message)
    return joined


def _tool(fields: Record) -> Tool:
    schema = mapping(first(fields, _SCHEMA_KEYS))
    return Tool(
        as_text(fields.get("name")), as_text(fields.get("description")), mapping(schema.get("json")) or schema or None
    )


def _tool_choice(logged: Any) -> str | None:
    choice = unpacked(logged)
    if type(choice) is dict:
        named = mapping(choice.get("function") or choice.get("tool")) or choice
        choice = first(named, ("name", "toolName", "type")) or next(iter(choice), None)
    return {"any": "required"}.get(choice, choice) if type(choice) is str else None
