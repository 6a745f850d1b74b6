"""Prints each span as a line. A real service would send them to a collector."""

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor


def as_line(span: ReadableSpan) -> str:
    job = (span.attributes or {}).get("nextcall.name", "")
    return f"trace {span.context.trace_id:032x}: {span.name} {job}\n"


provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=as_line)))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("signups")
