"""OpenTelemetry spans for each add and each run, by the conventions for messaging."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, SpanKind, StatusCode

from nextcall.app import App
from nextcall.model import ids
from nextcall.model.current import Current
from nextcall.model.outcomes import Outcome

# Baggage is left behind: it may be large, and nothing of the caller should reach a run unasked.
_NOT_PASSED_ON = ("baggage",)


@dataclass
class _Tally:
    calls: int = 0


# It belongs to the add that is under way. The current span will not do to find that add, because
# the user's generator of calls may be inside a span of its own.
_tally: ContextVar[_Tally] = ContextVar("tally")


def instrument(app: App, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace this app's adds and runs. Call it where both the service and the worker import it."""
    app.registry.tracer = _Tracer(trace.get_tracer("nextcall", tracer_provider=tracer_provider))
    if _trace_headers not in app.registry.on_add:
        app.registry.on_add.append(_trace_headers)


def _trace_headers() -> dict[str, str]:
    headers: dict[str, str] = {}
    propagate.inject(headers)
    return {name: value for name, value in headers.items() if name not in _NOT_PASSED_ON}


class _Tracer:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def add_span(self, name: str | None, queue: str | None) -> Iterator[None]:
        with self._tracer.start_as_current_span(
            f"send {queue}" if queue else "send",
            kind=SpanKind.PRODUCER,
            attributes=_attributes("send", name, queue),
        ) as span:
            token = _tally.set(tally := _Tally())
            try:
                yield
            except Exception as error:
                span.set_attribute("error.type", type(error).__qualname__)
                raise
            finally:
                _tally.reset(token)
                if name is None:  # The conventions forbid a count on the span of one message.
                    span.set_attribute("messaging.batch.message_count", tally.calls)

    def count_calls(self, count: int) -> None:
        _tally.get(_Tally()).calls += count

    def run(
        self,
        current: Current,
        execute: Callable[[], tuple[Outcome, BaseException | None]],
    ) -> Outcome:
        context_at_add = propagate.extract(current.headers)
        sender = trace.get_current_span(context_at_add).get_span_context()
        # An agent or a cron job runs for years, so each of its runs is a trace of its own.
        is_job = ids.of(current.id).kind == "job"
        attributes = _attributes("process", current.name, current.queue)
        attributes |= {"messaging.message.id": current.id, "nextcall.attempt": current.attempt}
        with self._tracer.start_as_current_span(
            f"process {current.queue}",
            context=context_at_add if is_job else context.Context(),
            kind=SpanKind.CONSUMER,
            attributes=attributes,
            links=[Link(sender)] if sender.is_valid else [],
        ) as span:
            outcome, exception = execute()
            span.set_attribute("nextcall.outcome", outcome.ending)
            if outcome.ending in ("failed", "fatal"):
                span.set_status(StatusCode.ERROR, outcome.error)
                span.set_attribute("error.type", _error_type(outcome, exception))
                if exception is not None:
                    span.record_exception(exception)
        return outcome


def _attributes(operation: str, name: str | None, queue: str | None) -> dict[str, str | int]:
    attributes = {
        "messaging.system": "nextcall",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "nextcall.name": name,
    }
    return {key: value for key, value in attributes.items() if value is not None}


def _error_type(outcome: Outcome, exception: BaseException | None) -> str:
    if exception is not None:
        return type(exception).__qualname__
    return "timeout" if outcome.ending == "failed" else "_OTHER"
