// Registers an OpenTelemetry SDK through --import. It buffers spans until it is flushed, and then prints them.
import { trace } from "@opentelemetry/api";
import { BatchSpanProcessor, TracerProvider } from "@opentelemetry/sdk-trace";

const exporter = {
  export(spans, onResult) {
    for (const span of spans) console.log(`${span.spanContext().traceId} ${span.name}`);
    onResult({ code: 0 });
  },
  async shutdown() {},
};
const processor = new BatchSpanProcessor({ exporter, scheduledDelayMillis: 600_000 });
trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [processor] }));
