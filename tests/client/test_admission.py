"""A burst of concurrent adds goes to the server a few at a time."""

import asyncio

from nextcall import Call, UnavailableError
from nextcall.client import queues
from nextcall.client.admission import ADDS_AT_ONCE, Admission
from tests.support import most_at_once

BURST = 3 * ADDS_AT_ONCE


def test_a_burst_of_jobs_that_cannot_be_packed_is_stored_a_few_at_a_time(service, monkeypatch):
    app, start, events = service.use("no_jobs.py").app, queues.start, []

    async def watched_start(*arguments, **options):
        events.append("in")
        is_stored = await start(*arguments, **options)
        events.append("out" if is_stored else "refused")
        return is_stored

    async def burst():
        await asyncio.gather(*(app.aio.add(Call("work"), key=n) for n in range(BURST)))

    monkeypatch.setattr(queues, "start", watched_start)
    asyncio.run(burst())
    assert events.count("out") == BURST and 1 < most_at_once(events) <= ADDS_AT_ONCE


def burst_where(fails):
    """Return how many adds were sent, and how many failed."""
    admission, sent = Admission(), []

    async def add(number):
        async with admission.slot():
            sent.append(number)
            await asyncio.sleep(0)
            if fails(number):
                raise UnavailableError("no answer")

    async def burst():
        answers = await asyncio.gather(*map(add, range(BURST)), return_exceptions=True)
        await add(-1)  # A later add is tried afresh.
        return sum(isinstance(answer, UnavailableError) for answer in answers)

    failed = asyncio.run(burst())
    return len(sent) - 1, failed


def test_an_outage_fails_the_waiting_adds_without_sending_them():
    assert burst_where(lambda number: number >= 0) == (ADDS_AT_ONCE, BURST)


def test_an_add_that_fails_while_others_succeed_fails_alone():
    assert burst_where(lambda number: number == 5) == (BURST, 1)
