"""Small made-up conversations."""

import json

from jc_pipeline.core.calls import ChatRequest, Message, ToolCall
from jc_pipeline.student.replies.examples import examples_in
from jc_pipeline.student.replies.fitting import fit


def user(text):
    return Message("user", text)


def says(text):
    return Message("assistant", text)


def calls(name, *each):
    return Message("assistant", tool_calls=[ToolCall(name, arguments) for arguments in each])


def result(value):
    return Message("tool", json.dumps(value))


def learn(talks, look_ups=(), allowed=(), **settings):
    examples = [
        example
        for number, talk in enumerate(talks)
        for example in examples_in(f"t{number}", ChatRequest(talk, **settings), look_ups)
    ]
    return fit(examples, look_ups, allowed).student


def made(student, *messages, **settings):
    reply = student.reply(ChatRequest(list(messages), **settings)).reply
    return reply and [(call.name, call.arguments) for call in reply.tool_calls]
