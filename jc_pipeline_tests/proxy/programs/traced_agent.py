"""An agent under OpenTelemetry's own OpenAI instrumentation. All else is set by environment variables."""

from openai import OpenAI
from opentelemetry import _logs, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

tracing, logging = TracerProvider(), LoggerProvider()
tracing.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logging.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(), max_export_batch_size=5))
trace.set_tracer_provider(tracing)
_logs.set_logger_provider(logging)
OpenAIInstrumentor().instrument()

client = OpenAI(api_key="unused")
for number in range(10):
    with trace.get_tracer("agent").start_as_current_span("agent"):
        messages = [{"role": "system", "content": "Route it."}, {"role": "user", "content": f"Ticket {number}."}]
        client.chat.completions.create(model="gpt-4o", messages=messages)
tracing.shutdown()
logging.shutdown()
