"""OpenTelemetry's spans and Sentry's events, from a real worker."""

import asyncio

import pytest

from nextcall import InvalidError, PartlyAddedError

JOBS = "running/traced_jobs.py"


def spans_of(service, s):
    """A job process flushes its spans as it exits."""
    service.drain()
    s.provider.force_flush()
    return service.notes("span")


def test_a_job_is_part_of_the_trace_that_added_it(service):
    s = service.use(JOBS)
    with s.tracer.start_as_current_span("request"):
        id = s.app.add(s.work("well"))
    spans = {span["name"]: span for span in spans_of(service, s)}
    chain = [spans[name] for name in ("request", "send default", "process default", "inside")]
    assert [span["parent"] for span in chain[1:]] == [span["id"] for span in chain[:-1]]
    assert len({span["trace"] for span in chain}) == 1
    assert chain[2]["messaging.message.id"] == id
    assert {span["messaging.system"] for span in chain[1:3]} == {"nextcall"}


def test_a_failure_and_a_timeout_are_errors_and_a_retry_is_not(service):
    s = service.use(JOBS)
    s.app.add_many([s.work("fails"), s.work("retries"), s.dawdle()])
    runs = [span for span in spans_of(service, s) if span["name"] == "process default"]
    assert {(run["nextcall.outcome"], run["status"], run.get("error.type")) for run in runs} == {
        ("failed", "ERROR", "OSError"),
        ("failed", "ERROR", "timeout"),
        ("retry", "UNSET", None),
    }


def sends_of(service, s, attribute):
    s.provider.force_flush()
    return [span.get(attribute) for span in service.notes("span") if "send" in span["name"]]


def test_the_span_of_an_add_that_fails_has_the_errors_type(offline):
    s = offline.use(JOBS)
    with s.app.testing():
        s.app.add(s.work("well"))
        with pytest.raises(InvalidError):
            s.app.add(s.work("well"), delay="soon")
        with pytest.raises(PartlyAddedError):
            s.app.add_many([s.work("well"), "no call"])
    assert sends_of(offline, s, "error.type") == [None, "InvalidError", "PartlyAddedError"]


def test_only_the_span_of_many_calls_says_how_many(offline):
    s = offline.use(JOBS)

    async def stream():
        for number in range(1200):
            yield s.work(str(number))

    with s.app.testing():
        s.app.add(s.work("well"))
        s.app.add_many([])
        s.app.add_many(s.work(how) for how in "abc")
        s.app.batch([s.work("a"), s.work("b")], then=s.work("then"))
        asyncio.run(s.app.aio.add_many(stream()))
    assert sends_of(offline, s, "messaging.batch.message_count") == [None, 0, 3, 2, 1200]


def test_an_agents_runs_are_traces_of_their_own_with_a_link(service):
    s = service.use(JOBS)
    s.app.add(s.count())
    first, second, add = sorted(spans_of(service, s), key=lambda span: span["name"])
    assert len({first["trace"], second["trace"], add["trace"]}) == 3
    assert first["links"] == second["links"] == [add["id"]]


def test_sentry_gets_each_failure_once_with_the_jobs_name(service):
    s = service.use(JOBS)
    service.open("sentry")
    s.app.add_many([s.work("fails"), s.work("retries"), s.work("well"), s.dawdle()])
    service.drain()
    assert sorted(service.notes("event")) == [["dawdle", False], ["work", True]]


def test_no_event_for_sentry_holds_a_jobs_arguments(service):
    s = service.use(JOBS)
    service.open("sentry")
    card = "4111-1111"
    s.app.add_many([s.charge(card), s.charge(card), s.refund(card)])
    s.app.add(s.charge(card), key="alone")
    service.drain()
    events = "\n".join(service.notes("whole event"))
    for words in ("ask_the_bank", "SELECT ?", "it is too late", "is dead", "nobody listens"):
        assert words in events
    assert card not in events
    assert '"vars"' not in events
