"""Who gets a rate's starts."""

import asyncio

from nextcall.base.loops import hub
from nextcall.worker.slots.rate import RateLimiter


def test_a_caller_that_has_given_up_leaves_the_start_to_the_next(service):
    server = service.use("no_jobs.py").app.temporal().server

    async def starts_of_two_callers():
        limiter = RateLimiter(server, service.name, ["default"], rate=1 / 3600)
        callers = (limiter.take(1, 60, lambda: True), limiter.take(1, 60, lambda: False))
        try:
            return await asyncio.gather(*callers)
        finally:
            await limiter.close()

    assert hub().wait(starts_of_two_callers()) == [0, 1]
