"""A service that writes each finished span, and each event for Sentry, to the ledger."""

import json
import logging
import time

import sentry_sdk
import sqlalchemy as sa
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

import nextcall.otel
from nextcall import Call, Fatal, Retry
from tests.kit import first_time, is_open, make_app, note


class ToLedger(SpanExporter):
    def export(self, spans):
        for span in spans:
            facts = {
                "name": span.name,
                "trace": span.context.trace_id,
                "id": span.context.span_id,
                "parent": span.parent and span.parent.span_id,
                "links": [link.context.span_id for link in span.links],
                "status": span.status.status_code.name,
            }
            note("span", facts | dict(span.attributes))
        return SpanExportResult.SUCCESS


class InMemory(Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            note("event", event["extra"].get("nextcall_name"), "exception" in event)
            note("whole event", json.dumps(event))


app = make_app()
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ToLedger()))
tracer = provider.get_tracer("shop")
nextcall.otel.instrument(app, provider)
if is_open("sentry"):
    sentry_sdk.init(
        "http://key@127.0.0.1/1",
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
        transport=InMemory,
    )


@app.job(backoff="1h")
async def work(how: str) -> None:
    with tracer.start_as_current_span("inside"):
        if how == "fails":
            raise OSError("the bank is closed")
        if how == "retries" and first_time(how):
            raise Retry(after="1h")


@app.job(backoff="1h", timeout="0.1s")
def dawdle() -> None:
    while True:
        time.sleep(0.01)


@app.agent(every=0)
def count(number: int = 0) -> Call | None:
    return None if number else count(1)


@app.job(attempts=1)
def charge(card: str) -> None:
    def ask_the_bank(number):
        raise OSError("the bank is closed")

    with sa.create_engine("sqlite://").connect() as connection:
        connection.execute(sa.text("SELECT :card"), {"card": card})
    try:
        ask_the_bank(card)
    except OSError as error:
        raise ExceptionGroup("no bank would take it", [error]) from error


@app.job
def refund(card: str) -> None:
    raise Fatal("it is too late")


@app.on_stop
def tell_someone(entry) -> None:
    if entry.name == "charge":
        raise OSError("nobody listens")
