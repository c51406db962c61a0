"""A synthetic help desk on each official client. A task is four calls: a label, a tool, a written answer and JSON."""

import json

from jc_pipeline_tests.live.main_model import DESK

NO_ARGUMENTS = {"type": "object", "properties": {}}
SCHEMA = {"name": "urgency", "schema": DESK["schema"], "strict": True}
TOOLS = [{"name": name, "description": about} for name, about in DESK["tools"].items()]
CHAT_TOOLS = [{"type": "function", "function": tool | {"parameters": NO_ARGUMENTS}} for tool in TOOLS]
RESPONSES_TOOLS = [tool | {"type": "function", "parameters": NO_ARGUMENTS} for tool in TOOLS]
MESSAGES_TOOLS = [tool | {"input_schema": NO_ARGUMENTS} for tool in TOOLS]


def on_chat(client, text, stream, model="desk-1"):
    def ask(system, *more, **options):
        messages = [{"role": "system", "content": DESK[system]}, {"role": "user", "content": text}, *more]
        if not stream:
            return client.chat.completions.create(model=model, messages=messages, **options).choices[0].message
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state, options["stream_options"] = ChatCompletionStreamState(), {"include_usage": True}
        for chunk in client.chat.completions.create(model=model, messages=messages, stream=True, **options):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0].message

    team, [call] = ask("triage").content, ask("helper", tools=CHAT_TOOLS).tool_calls
    function = {"name": call.function.name, "arguments": call.function.arguments}
    said = {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]}
    answer = ask("helper", said, {"role": "tool", "tool_call_id": call.id, "content": "Found."}, tools=CHAT_TOOLS)
    urgency = ask("urgency", response_format={"type": "json_schema", "json_schema": SCHEMA})
    return team, call.function.name, answer.content, json.loads(urgency.content)


def on_responses(client, text, stream, model="desk-1"):
    def ask(system, given=text, **options):
        options |= {"model": model, "instructions": DESK[system], "input": given}
        if not stream:
            return client.responses.create(**options)
        with client.responses.stream(**options) as events:
            return events.get_final_response()

    team, first = ask("triage").output_text, ask("helper", tools=RESPONSES_TOOLS)
    result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Found."}
    answer = ask("helper", [result], tools=RESPONSES_TOOLS, previous_response_id=first.id)
    urgency = ask("urgency", text={"format": SCHEMA | {"type": "json_schema"}})
    return team, first.output[0].name, answer.output_text, json.loads(urgency.output_text)


def on_messages(client, text, stream, model="desk-1", **always):
    def ask(system, *more, **options):
        options |= {"model": model, "system": DESK[system], "max_tokens": 2000, **always}
        options["messages"] = [{"role": "user", "content": text}, *more]
        if not stream:
            return client.messages.create(**options).content
        with client.messages.stream(**options) as events:
            return events.get_final_message().content

    team, blocks = ask("triage")[-1].text, ask("helper", tools=MESSAGES_TOOLS)
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": blocks[-1].id, "content": "Found."}]}
    answer = ask("helper", {"role": "assistant", "content": blocks}, result, tools=MESSAGES_TOOLS)
    urgency = ask("urgency", output_config={"format": {"type": "json_schema", "schema": DESK["schema"]}})
    return team, blocks[-1].name, answer[-1].text, json.loads(urgency[-1].text)
