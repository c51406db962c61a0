// Model calls as spans with their messages in log records. The argument is http (JSON) or proto.
const { ROOT_CONTEXT, trace, diag, DiagConsoleLogger, DiagLogLevel } = require("@opentelemetry/api");
const { BasicTracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace-base");
const { LoggerProvider, BatchLogRecordProcessor } = require("@opentelemetry/sdk-logs");
const { OTLPTraceExporter } = require(`@opentelemetry/exporter-trace-otlp-${process.argv[2]}`);
const { OTLPLogExporter } = require(`@opentelemetry/exporter-logs-otlp-${process.argv[2]}`);

diag.setLogger(new DiagConsoleLogger(), DiagLogLevel.WARN);
const tracing = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
const batches = new BatchLogRecordProcessor({ exporter: new OTLPLogExporter(), maxExportBatchSize: 5 });
const logging = new LoggerProvider({ processors: [batches] });

for (let number = 0; number < 10; number++) {
  const attributes = { "gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 30 };
  const span = tracing.getTracer("agent").startSpan("chat gpt-4o", { attributes });
  const context = trace.setSpan(ROOT_CONTEXT, span);
  const emit = (eventName, body) => logging.getLogger("agent").emit({ eventName, body, context });
  emit("gen_ai.system.message", { content: "Route it." });
  emit("gen_ai.user.message", { content: `Ticket ${number}.` });
  emit("gen_ai.choice", { index: 0, finish_reason: "stop", message: { content: "billing" } });
  span.end();
}
Promise.all([tracing.shutdown(), logging.shutdown()]);
