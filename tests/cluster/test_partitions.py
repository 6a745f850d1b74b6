"""On four partitions, no queue waits for a poll that was left on an empty one."""

import pytest

from nextcall import UnavailableError
from tests.servers.choice import CLOUD
from tests.waiting import until

JOBS = "cluster/many_queues_jobs.py"
# Such a poll would end after a minute.
WELL_WITHIN_A_POLL = 20


def add_one_to_each_queue(s, **options):
    for n, queue in enumerate(s.QUEUES):
        s.app.add(s.work(n), queue=queue, **options)


def test_work_starts_after_its_delay(service):
    s = service.use(JOBS, queues=8)
    service.worker()
    add_one_to_each_queue(s, delay=3)
    service.noted(len(s.QUEUES), "work", WELL_WITHIN_A_POLL)


def test_work_starts_after_a_deploy(service):
    s = service.use(JOBS, queues=8)
    old = service.worker()
    until(lambda: all(queue.workers for queue in s.app.status().queues))
    service.stop(old)
    add_one_to_each_queue(s)
    service.worker()
    add_one_to_each_queue(s)
    service.noted(2 * len(s.QUEUES), "work", WELL_WITHIN_A_POLL)


@pytest.mark.long
def test_work_starts_after_a_restart_of_the_server(alone):
    alone.server.settings = (*alone.server.settings, *CLOUD)
    alone.server.start()
    s = alone.use(JOBS, queues=8)
    alone.worker()
    add_one_to_each_queue(s)
    alone.noted(len(s.QUEUES), "work")
    alone.server.kill()
    alone.server.start()
    until(lambda: answers(s.app), 120)
    add_one_to_each_queue(s)
    alone.noted(2 * len(s.QUEUES), "work", WELL_WITHIN_A_POLL)


def answers(app):
    try:
        return app.status()
    except UnavailableError:
        return None
