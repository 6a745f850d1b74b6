"""Pauses on four partitions, and what watching them costs on Temporal Cloud."""

import time
from collections import Counter

import pytest

from nextcall.base.limits import DEFAULT_LOST_AFTER
from nextcall.client import queues
from tests.waiting import until

JOBS = "cluster/many_queues_jobs.py"
# A poll that Temporal has left on an empty partition would end after a minute.
WELL_WITHIN_A_POLL = 20


def test_a_resumed_queue_goes_on_without_waiting_for_its_poll_to_end(service):
    s = service.use(JOBS, queues=8)
    s.app.pause(queue="*")
    service.worker()  # Its first polls open while the queues are paused.
    for n, queue in enumerate(s.QUEUES):
        s.app.add(s.work(n), queue=queue)
    until(lambda: sum(queue.backlog for queue in s.app.status().queues) == len(s.QUEUES))
    s.app.resume(queue="*")
    service.noted(len(s.QUEUES), "work", WELL_WITHIN_A_POLL)


def test_so_does_a_job_that_is_added_after_the_resume(service):
    s = service.use(JOBS, queues=8)
    s.app.pause(queue="*")
    service.worker()
    until(lambda: all(queue.workers for queue in s.app.status().queues))
    s.app.resume(queue="*")
    for n, queue in enumerate(s.QUEUES):
        s.app.add(s.work(n), queue=queue)
    service.noted(len(s.QUEUES), "work", WELL_WITHIN_A_POLL)


@pytest.mark.timeout(420)
def test_twenty_busy_queues_on_three_workers_use_under_a_third_of_clouds_list_calls(
    service, monkeypatch
):
    # The tests' short timeout would have the waiting jobs swamp the server with heartbeats.
    monkeypatch.delenv("NEXTCALL_LOST_AFTER")
    monkeypatch.setattr(queues, "LOST_AFTER", DEFAULT_LOST_AFTER)
    # Under a limit every job waits in its worker, and must then ask whether its queue is paused.
    s = service.use(JOBS, queues=20, limits={"limit": 1})
    service.open("watch")
    for queue in s.QUEUES:  # Busy workers would hold up the adds for the last queues.
        s.app.add_many((s.slow(queue) for _ in range(100)), queue=queue)
    for _ in range(3):
        service.worker()
    began, earlier_runs = time.monotonic(), len(service.notes("slow"))

    def all_have_been_busy():
        runs = Counter(service.notes("slow")[earlier_runs:])
        return all(runs[queue] >= 5 for queue in s.QUEUES)

    until(all_have_been_busy, 300)
    calls = sum(at > began for at, _ in service.notes("list call"))
    assert calls / (time.monotonic() - began) < 10
