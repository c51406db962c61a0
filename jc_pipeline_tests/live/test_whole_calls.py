"""A stand-in chat candidate that writes the whole reply, arguments included, behind the proxy."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai

from jc_pipeline.core.calls import Message, ToolCall
from jc_pipeline.policy.exporting import export_policy
from jc_pipeline.trials.whole_call import run_whole_call
from jc_pipeline.verdicts.engine import compute_verdicts
from jc_pipeline_tests.commands import wait_until
from jc_pipeline_tests.live.main_model import KEY, MainModel
from jc_pipeline_tests.proxy.proxying import shadowing
from jc_pipeline_tests.router.test_other_models import chat_study, team_in
from jc_pipeline_tests.stub_server import Stub
from jc_pipeline_tests.student.tickets import SYSTEM, TOPICS, add_calls, call, request_for, ticket

SCHEMA = {"type": "object", "properties": {"ref": {"type": "string"}}, "required": ["ref"]}
TOOLS = [{"type": "function", "function": {"name": team, "parameters": SCHEMA}} for team in TOPICS]
TEXT = "Hello, my invoice looks wrong (ref 17)"


def test_its_tool_calls_come_in_each_apis_form_and_no_other_call_waits_for_it(tmp_path, jcp):
    def small(body):
        text = body["messages"][-1]["content"]
        free.wait(30)
        return Message("assistant", "", [ToolCall(team_in(text)[0], {"ref": 18 if "18)" in text else text[-6:]})]), 0.95

    def logged(number):
        text = ticket(number)[0]
        calls = [{"function": {"name": team_in(text)[0], "arguments": json.dumps({"ref": text[-6:]})}}]
        return call(number) | {"tools": TOOLS, "output": {"role": "assistant", "tool_calls": calls}}

    def chat(text, **options):
        return client.chat.completions.create(model="m", **request_for(text), **options)

    (free := threading.Event()).set()
    with Stub(reply=small) as stub, MainModel() as model:
        study = chat_study(tmp_path / "proven", stub, ", whole_call: true")
        add_calls(study, (logged(number) for number in range(170) if number % 100 != 18))
        run_whole_call(study, "small")
        compute_verdicts(study)
        route = ("--route", export_policy(study).folder, "--audit-rate", 0, "--holdout", 0, "--route-timeout", 30)
        with shadowing(jcp, "--upstream", model.url, *route) as proxy:
            client = openai.OpenAI(base_url=f"{proxy.url}/v1", api_key=KEY)
            assert chat(TEXT, tools=TOOLS).model == "m"
            [made] = chat(TEXT, tools=TOOLS).choices[0].message.tool_calls
            assert (made.function.name, json.loads(made.function.arguments)) == ("billing", {"ref": "ef 17)"})
            assert chat(TEXT.replace("17", "18"), tools=TOOLS).model == "m"

            tools = [{"type": "function", **tool["function"]} for tool in TOOLS]
            with client.responses.stream(model="m", instructions=SYSTEM, input=TEXT, tools=tools) as events:
                assert events.get_final_response().output[0].arguments == made.function.arguments
            claude = anthropic.Anthropic(base_url=proxy.url, api_key=KEY)
            options = {
                "model": "m",
                "system": SYSTEM,
                "max_tokens": 50,
                "messages": [{"role": "user", "content": TEXT}],
            }
            options["tools"] = [{"name": team, "input_schema": SCHEMA} for team in TOPICS]
            claude.messages.create(**options)
            with claude.messages.stream(**options) as events:
                assert events.get_final_message().content[0].input == {"ref": "ef 17)"}

            free.clear()
            with ThreadPoolExecutor() as pool:
                asked = stub.calls
                waiting = pool.submit(chat, TEXT.replace("17", "19"), tools=TOOLS)
                wait_until(lambda: stub.calls > asked)
                assert list(chat(TEXT, stream=True))
                assert not waiting.done()
                free.set()
                assert waiting.result().model == "jcp-routed-small"
            assert proxy.stop()["sites"]["triage"]["cannot_write"] == 1
