"""A made-up agent, traced by MLflow's own SDK. The last trace keeps its spans in an artifact, as older clients do."""

import mlflow
from mlflow.tracing.export.mlflow_v3 import MlflowV3SpanExporter

mlflow.set_experiment("/team/shop")
for number in range(31):
    if number == 30:
        mlflow.flush_trace_async_logging()
        MlflowV3SpanExporter._export_spans_incrementally = lambda *_arguments: None
    with mlflow.start_span("agent", "AGENT") as root:
        mlflow.update_current_trace(metadata={"mlflow.trace.session": f"s{number // 2}"})
        with mlflow.start_span("router", "CHAT_MODEL") as call:
            call.set_inputs({"model": "gpt-4o", "messages": [{"role": "user", "content": f"Ticket {number}."}]})
            call.set_outputs({"choices": [{"message": {"role": "assistant", "content": "billing"}}]})
            call.set_attribute("mlflow.chat.tokenUsage", {"input_tokens": 30, "output_tokens": 2, "total_tokens": 32})
        with mlflow.start_span("lookup", "TOOL") as tool:
            tool.set_inputs({"order": number})
mlflow.flush_trace_async_logging()
mlflow.log_feedback(trace_id=root.trace_id, name="solved", value=True)
print(mlflow.get_trace(root.trace_id).info.tags.get("mlflow.trace.spansLocation"))
