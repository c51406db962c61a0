"""A logged input, in any dialect, as a neutral request."""

import re
from functools import lru_cache
from typing import Any

from jc_pipeline.core.calls import ChatRequest, Message, Tool
from jc_pipeline.core.dialects.messages import ATTACHMENT, gist, is_message, is_part, plain_text, read_message
from jc_pipeline.core.dialects.values import (
    NOTHING,
    Record,
    as_text,
    count,
    first,
    holds,
    label,
    listed,
    mapping,
    number,
    unpacked,
)

_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction", "system_prompt")
_TURN_KEYS = ("messages", "contents", "input", "prompt", "prompts")
_NESTED_SETTINGS = ("config", "generationConfig", "generation_config", "inferenceConfig", "toolConfig")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema", "schema")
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
HIDDEN = frozenset(("__REDACTED__", "redacted-by-litellm", "[REDACTED]", "<redacted>", "<not captured>"))
_NOT_PLAIN = HIDDEN | {None}
# Stands for a schema that was logged only by its name, as `<class 'app.Route'>`.
UNLOGGED_SCHEMA: Record = {"type": "object", "description": "The schema was not logged."}
_WRAPPERS = ("body", "json", "kwargs", "request", "payload", "params")
_PYTHON_REPR = re.compile(r"\[?(?:\{'(?:role|messages|content)': |role=['<]|content=['\"]|\w*Message\()")
_FLAT_TURN = re.compile(r"^(system|developer|user|assistant|tool): ", re.MULTILINE)


class _Form:
    """Which of a request's keys matter. It is worked out once for all requests with the same keys."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.turns, self.system, self.nested, self.tools = (
            tuple(key for key in wanted if key in keys)
            for wanted in (_TURN_KEYS, _SYSTEM_KEYS, _NESTED_SETTINGS, ("tools", "functions"))
        )
        self.wrappers = () if self.turns else tuple(key for key in _WRAPPERS if key in keys)
        self.is_request = "model" in keys or _PLAIN_PROMPT_KEYS.issuperset(keys)
        self.has_format = not _ANY_FORMAT_KEY.isdisjoint(keys)


_form_of = lru_cache(maxsize=1024)(_Form)
_NO_FORM = _Form(())


class Prompt:
    """A request taken apart but not yet translated, so that a look at its ends is cheap."""

    __slots__ = ("flattened", "has_format", "settings", "tools", "turns")

    def __init__(self, logged: Any, options: Record | None = None) -> None:
        self.flattened = False
        value = unpacked(logged) if type(logged) is str else logged
        settings, form = NOTHING, _NO_FORM
        if type(value) is dict:
            form = _form_of(tuple(value))
            if form.wrappers and (body := next(filter(_is_body, (mapping(value[key]) for key in form.wrappers)), None)):
                value, form = body, _form_of(tuple(body))
            if (turns := self._turns_of_body(value, form)) is None:
                turns, form = [value] if is_message(value) else [logged] if value else [], _NO_FORM
            else:
                settings = value
        elif (turns := self._turns_in(value)) is None:
            turns = [logged]
        if options or form.nested:
            settings = {**(options or NOTHING), **settings}
            for key in _form_of(tuple(settings)).nested:
                settings = {**mapping(settings[key]), **settings}
            form = _form_of(tuple(settings))
        tools = listed(first(settings, form.tools)) if form.tools else []
        if options and "output_tools" in options:
            tools = tools + listed(options["output_tools"])
        if turns and type(last := turns[-1]) is dict and type(last.get("content")) is dict and _is_tool_schema(last):
            tools = [turn["content"] for turn in turns if _is_tool_schema(turn)]  # LangChain appends them
            turns = [turn for turn in turns if not _is_tool_schema(turn)]
        if form.system and turns and (system := first(settings, form.system)):
            turns = _with_system(turns, system)
        self.turns: list[Any] = turns
        self.tools: list[Any] = tools
        self.settings, self.has_format = settings, form.has_format

    def _turns_of_body(self, body: Record, form: _Form) -> list[Any] | None:
        for key in form.turns:
            value = body[key]
            if (turns := self._turns_in(value)) is not None:
                return turns
            if form.is_request:
                return value if type(value) is list else [value]
        return None

    def _turns_in(self, value: Any) -> list[Any] | None:
        if type(value) is list:
            if not value or (type(head := value[0]) is dict and "role" in head and "content" in head):
                return value
            if len(value) == 1 and type(head) is list and not is_message(head):
                value = head
            return value if not value or is_message(value[0]) or is_message(value[-1]) else None
        if type(value) is str and _FLAT_TURN.match(value):
            self.flattened = True
            pieces = _FLAT_TURN.split(value)
            pairs = zip(pieces[1::2], pieces[2::2], strict=True)
            return [{"role": role, "content": text.removesuffix("\n")} for role, text in pairs]
        return [] if value is None or value == "" else None

    def tool_fields(self) -> list[Record]:
        found = []
        for tool in self.tools:
            fields = tool if type(tool) is dict else mapping(tool)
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
        if not self.has_format:
            return None
        holder = mapping(first(settings, _FORMAT_HOLDERS))
        logged = first(settings, _FORMAT_KEYS) or holder.get("format")
        wanted = mapping(logged)
        if (type(logged) is str and logged.startswith("<")) or wanted.get("type") == "not_implemented":
            return UNLOGGED_SCHEMA
        wanted = mapping(wanted.get("json_schema")) or wanted
        if schema := mapping(wanted.get("schema")):
            return schema
        if wanted.get("type") in ("json_object", "json"):
            return {}
        if wanted and wanted.get("type") != "text":
            return wanted
        return {} if first(settings, _MIME_KEYS) == "application/json" else None

    def lost(self) -> str | None:
        """Why the messages that can be read are not all that the model was shown. None if they are."""
        if self.flattened:
            return "flattened"
        if self.settings and self.settings.get("previous_response_id"):
            return "history_elsewhere"
        for turn in self.turns:
            if type(turn) is dict and (type(text := turn.get("content")) is str or turn.get("role") == "assistant"):
                if type(text) is str and len(text) < 24 and text in HIDDEN:
                    return "hidden"
            elif type(turn) is dict and _NOT_PLAIN.isdisjoint(map(plain_text, text if type(text) is list else [turn])):
                continue
            elif type(turn) is str and _PYTHON_REPR.match(turn):
                return "python_repr"
            elif len(self.turns) == 1 and not is_message(turn) and holds(unpacked(turn), _is_body):
                return "envelope"
            elif texts := [message.content for message in read_message(turn)]:
                if any(ATTACHMENT in text for text in texts):
                    return "attachment"
                if texts[-1] in HIDDEN:
                    return "hidden"
        return None

    def request(self) -> ChatRequest:
        return ChatRequest(
            messages=_joined(self.turns),
            tools=[_tool(fields) for fields in self.tool_fields()],
            tool_choice=_tool_choice(first(self.settings, ("tool_choice", "toolChoice", "function_call"))),
            response_schema=self.schema(),
            temperature=number(self.settings.get("temperature")),
            max_tokens=count(first(self.settings, _LIMIT_KEYS)),
            model=label(self.settings.get("model")),
            lost=self.lost(),
        )


def settings_in(record: Record) -> Record:
    """Only what shapes a reply. Logged parameters can also hold headers and keys."""
    return {key: record[key] for key in sorted(SETTING_KEYS.intersection(record)) if record[key] is not None}


def _with_system(turns: list[Any], system: Any) -> list[Any]:
    if gist(turns[0])[0] == "system":
        return turns
    if type(value := unpacked(system)) is dict:
        system = value.get("parts") or system
    elif type(value) is list and any(map(is_part, value)):
        system = value
    return [{"role": "system", "content": system}, *turns]


def _is_tool_schema(turn: Any) -> bool:
    if type(turn) is not dict or type(content := turn.get("content")) is not dict or turn.get("role") != "tool":
        return False
    return "tool_call_id" not in turn and ("function" in content or any(key in content for key in _SCHEMA_KEYS))


def _is_body(value: Record) -> bool:
    turns = value.get("messages") or value.get("contents")
    return type(turns) is list and is_message(turns[0])


def _joined(turns: list[Any]) -> list[Message]:
    """The Responses API gives each tool call of one turn an item of its own. A result may be logged with no role."""
    joined: list[Message] = []
    unanswered = 0
    for turn in turns:
        for message in read_message(turn, "tool" if unanswered > 0 else "user"):
            if joined and message.tool_calls and not message.content and joined[-1].role == "assistant":
                joined[-1].tool_calls += message.tool_calls
            else:
                joined.append(message)
            unanswered = unanswered - 1 if message.role == "tool" else len(joined[-1].tool_calls)
    return joined


def _tool(fields: Record) -> Tool:
    schema = mapping(first(fields, _SCHEMA_KEYS))
    hint = mapping(fields.get("annotations")).get("readOnlyHint")
    return Tool(
        *(as_text(fields.get("name")), as_text(fields.get("description"))),
        mapping(schema.get("json")) or schema or None,
        hint if type(hint) is bool else None,
    )


def _tool_choice(logged: Any) -> str | None:
    choice = unpacked(logged)
    if type(choice) is dict:
        named = mapping(choice.get("function") or choice.get("tool")) or choice
        choice = first(named, ("name", "toolName", "type")) or next(iter(choice), None)
    return {"any": "required"}.get(choice, choice) if type(choice) is str else None
