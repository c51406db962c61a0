# /// script
# dependencies = ["langsmith", "langchain-core", "opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-common"]
# ///
"""Writes the synthetic files in this folder with the vendors' own SDKs: `uv run make.py`."""

import json
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langsmith.schemas import Run
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

HERE = Path(__file__).parent
SYSTEM, QUESTION = "Route the ticket: billing or delivery.", "Where is my parcel?"


def langsmith_runs():
    start, root, child = datetime(2025, 3, 14, 10), uuid.UUID(int=1), uuid.UUID(int=2)
    order = f"20250314T100000000000Z{root}"
    shared = {"trace_id": root, "start_time": start, "end_time": start + timedelta(seconds=2), "session_id": root}
    shared |= {"prompt_tokens": 100, "completion_tokens": 5, "total_cost": Decimal("0.0003")}
    agent = Run(id=root, name="agent", run_type="chain", inputs={}, dotted_order=order, **shared)
    agent.feedback_stats = {"correct": {"n": 2, "avg": 0.5}}
    call = Run(
        id=child,
        parent_run_id=root,
        name="ChatOpenAI",
        run_type="llm",
        dotted_order=f"{order}.20250314T100000000000Z{child}",
        inputs={"messages": [[dumpd(SystemMessage(SYSTEM)), dumpd(HumanMessage(QUESTION))]]},
        outputs={"generations": [[{"text": "delivery", "message": dumpd(AIMessage("delivery"))}]]},
        extra={"metadata": {"ls_model_name": "gpt-4o", "langgraph_node": "router"}},
        **shared,
    )
    return "".join(run.model_dump_json() + "\n" for run in (call, agent))


def spans(limits=None):
    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({}), span_limits=limits)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("agent")

    def said(*turns):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in turns])

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": said(("system", SYSTEM), ("user", QUESTION)),
        "gen_ai.output.messages": said(("assistant", "delivery")),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 5,
    }
    with tracer.start_as_current_span("agent"):
        tracer.start_span("chat gpt-4o", attributes=attributes).end()
    return exporter.get_finished_spans()


if __name__ == "__main__":
    whole, cut = spans(), spans(SpanLimits(max_span_attribute_length=100))
    (HERE / "langsmith_runs.jsonl").write_text(langsmith_runs())
    (HERE / "otlp.pb").write_bytes(encode_spans(whole).SerializeToString())
    (HERE / "console.log").write_text("".join(span.to_json() + "\n" for span in whole))
    (HERE / "otlp_cut_off.pb").write_bytes(encode_spans(cut).SerializeToString())
