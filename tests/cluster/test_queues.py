"""Queues on four partitions, where an id may be used anew only once a second."""

import itertools
import time

import pytest

from nextcall.base.errors import ThrottledError
from nextcall.base.loops import hub
from nextcall.client import placeholders
from tests.support import most_at_once
from tests.waiting import until

# Otherwise the server forgets an id's rate after a minute, which would hide a lease that is stuck.
SETTINGS = ('history.businessIDReuseLimiterCacheTTL="1h"',)


def two_workers(service):
    """Their names, which the jobs note."""
    for name in "ab":
        service.env["WORKER"] = name
        service.worker()
    return set("ab")


def most_in_a_second(times):
    return max(sum(first <= at < first + 1 for at in times) for first in times)


def test_a_rate_holds_over_two_workers(service, s):
    workers = two_workers(service)
    numbers, began = itertools.count(), time.time()

    def both_took_part():
        """Add a pack and some lone jobs, and wait until all have run."""
        s.app.add_many(s.rated(next(numbers)) for _ in range(2 * s.RATE))
        s.app.add_many((s.rated(next(numbers)) for _ in range(s.RATE // 2)), key_by="n")
        until(lambda: not s.app.list(kind="job"))
        return {worker for _, worker in service.notes("rated")} == workers

    until(both_took_part)
    starts = sorted(at for at, _ in service.notes("rated"))
    assert len(starts) == next(numbers)
    # A slow machine can only make a start later, so this holds on any.
    assert all(at >= began + (n - 2) / s.RATE for n, at in enumerate(starts))


def test_status_counts_every_worker_and_none_that_has_stopped(service, s):
    def counts():
        return {queue.name: len(queue.workers) for queue in s.app.status().queues}

    everywhere = [service.worker() for _ in range(2)]
    service.worker("rated")
    until(lambda: counts() == {"default": 2, "limited": 2, "rated": 3})
    service.stop(everywhere[0])
    # Temporal goes on listing its polls for minutes.
    until(lambda: counts() == {"default": 1, "limited": 1, "rated": 2}, 30)


def test_drain_empties_every_partition_and_stays_within_the_list_rate(service):
    s = service.use("cluster/many_queues_jobs.py", queues=6)
    for n, queue in enumerate(s.QUEUES * 8):
        s.app.add(s.work(n), queue=queue)
    service.open("watch")
    service.drain()
    assert sorted(service.notes("work")) == list(range(8 * len(s.QUEUES)))
    calls = service.notes("list call")
    looks_at_backlogs = [at for at, is_for_backlog in calls if is_for_backlog]
    assert len(looks_at_backlogs) > 2 * len(s.QUEUES)
    assert most_in_a_second(looks_at_backlogs) <= 10
    # A worker also asks whether each queue is paused. Only Cloud counts that, and it allows 30.
    assert most_in_a_second([at for at, _ in calls]) <= 30


def test_this_server_does_limit_the_reuse_of_an_id(service, s):
    server, id = s.app.temporal().server, f"{service.name}/@claim"

    async def claim_again_and_again():
        for _ in range(50):
            if run_id := await placeholders.create(server, id, "lease", retry=False):
                await placeholders.delete(server, id, run_id)

    with pytest.raises(ThrottledError):
        hub().wait(claim_again_and_again())


def test_a_limit_holds_while_its_one_lease_goes_from_worker_to_worker(service, s):
    workers = two_workers(service)
    numbers = itertools.count()

    def has_changed_hands():
        for _ in range(4):
            s.app.add(s.limited(next(numbers)))
        until(lambda: not s.app.list(kind="job"))
        holders = [worker for _, worker in service.notes("limited")]
        return len(list(itertools.groupby(holders))) > 3 and set(holders) == workers

    until(has_changed_hands, 120)
    events = [event for event, _ in service.notes("limited")]
    assert (most_at_once(events), events.count("out")) == (1, next(numbers))


def test_the_lease_of_a_killed_worker_goes_to_one_that_keeps_asking_for_it(service, s):
    holder = service.worker()
    s.app.add(s.held("first"))
    service.noted(1, "held")
    s.app.add_many(s.held(name) for name in ("second", "third"))
    s.app.add(s.held("fourth"))
    service.worker()
    holder.kill()
    service.open()
    until(lambda: {"second", "third", "fourth"} <= set(service.notes("held")))
