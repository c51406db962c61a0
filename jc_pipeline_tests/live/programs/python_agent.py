"""The help desk on a framework: FRAMEWORK URL KEY [POLICY]. It reads tickets on stdin, and streams every other one.

With a policy it wraps its client. Otherwise it knows nothing of jc-pipeline.
"""

import asyncio
import json
import sys
from pathlib import Path

import openai
from pydantic import BaseModel

DESK = json.loads((Path(__file__).parent / "desk.json").read_text())
framework, url, key, *policy = sys.argv[1:]


class Urgency(BaseModel):
    reason: str
    urgent: bool


def look_up() -> str:
    return "Found."


def client_of(kind):
    client = kind(base_url=url, api_key=key, max_retries=0)
    if policy:
        from jc_pipeline import Router

        return Router(policy[0]).wrap(client)
    return client


def on_langgraph(texts):
    from langchain_core.messages import SystemMessage
    from langchain_core.tools import StructuredTool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    class State(MessagesState):
        team: str
        urgency: dict

    client = client_of(openai.OpenAI)
    model = ChatOpenAI(
        model="desk-1", api_key=key, base_url=url, stream_usage=True, root_client=client, client=client.chat.completions
    )
    tools = [
        StructuredTool.from_function(look_up, name=name, description=about) for name, about in DESK["tools"].items()
    ]
    helper, judge = model.bind_tools(tools), model.with_structured_output(Urgency)

    def prompt(name, messages):
        return [SystemMessage(DESK[name]), *messages]

    graph = StateGraph(State)
    graph.add_node("triage", lambda state: {"team": model.invoke(prompt("triage", state["messages"])).content})
    graph.add_node("helper", lambda state: {"messages": [helper.invoke(prompt("helper", state["messages"]))]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_node(
        "judge", lambda state: {"urgency": judge.invoke(prompt("urgency", state["messages"][:1])).model_dump()}
    )
    for edge in ((START, "triage"), ("triage", "helper"), ("tools", "helper")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("helper", tools_condition, {"tools": "tools", "__end__": "judge"})
    desk = graph.compile()
    for place, text in enumerate(texts):
        modes = ["values", "messages"] if place % 2 else ["values"]
        end = [
            value for mode, value in desk.stream({"messages": [("user", text)]}, stream_mode=modes) if mode == "values"
        ][-1]
        yield end["team"], end["messages"][1].tool_calls[0]["name"], end["messages"][-1].content, end["urgency"]


async def on_agents_sdk(texts):
    import agents

    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel("desk-1", client_of(openai.AsyncOpenAI))
    tools = [
        agents.function_tool(look_up, name_override=name, description_override=about)
        for name, about in DESK["tools"].items()
    ]
    triage, helper, judge = (
        agents.Agent(name=name, instructions=DESK[name], model=model, **more)
        for name, more in (("triage", {}), ("helper", {"tools": tools}), ("urgency", {"output_type": Urgency}))
    )

    async def run(agent, text, place):
        chained = place % 4 > 1  # or else it sends its history, with the ids of the items
        if not place % 2:
            return await agents.Runner.run(agent, text, auto_previous_response_id=chained)
        result = agents.Runner.run_streamed(agent, text, auto_previous_response_id=chained)
        async for _event in result.stream_events():
            pass
        return result

    results = []
    for place, text in enumerate(texts):
        team, helped, urgency = [await run(agent, text, place) for agent in (triage, helper, judge)]
        tool = helped.new_items[0].raw_item.name
        results.append((team.final_output, tool, helped.final_output, urgency.final_output.model_dump()))
    return results


tickets = json.load(sys.stdin)
print(json.dumps(list(on_langgraph(tickets)) if framework == "langgraph" else asyncio.run(on_agents_sdk(tickets))))
