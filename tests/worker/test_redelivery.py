"""Temporal may drop a task when its task queue moves to another node. These tests drop some."""

import pytest

from nextcall.base.environment import LOST_AFTER
from nextcall.base.loops import hub
from nextcall.client import queues, task_queues
from nextcall.client.redelivery import redeliver_dropped
from nextcall.model import ids
from tests.waiting import until

SETTING = "history.enableStandaloneActivityOperatorCommands"


@pytest.fixture
def s(alone):
    # After a restart, Temporal writes all the tasks again that it had not yet noted as written.
    soon = (f'history.{kind}ProcessorUpdateAckInterval="200ms"' for kind in ("transfer", "timer"))
    alone.server.settings = (*alone.server.settings, *soon)
    return alone.use("worker/redelivery_jobs.py")


def backlog(service):
    name, server = ids.task_queue(service.name, "work"), service.app.temporal().server
    seen = hub().wait(task_queues.describe(server, name, task_queues.ACTIVITIES))
    return seen.stats.approximate_backlog_count


def wait_until_late(service):
    name, server = ids.task_queue(service.name, "work"), service.app.temporal().server
    until(lambda: hub().wait(task_queues.backlog_age(server, name)) > LOST_AFTER)


def drop_tasks(service):
    wait_until_late(service)
    service.server.kill()
    service.server.delete_tasks()
    service.server.start()


def search(service):
    name, server = ids.task_queue(service.name, "work"), service.app.temporal().server
    hub().wait(redeliver_dropped(server, name, due_agents=[]))
    return True


@pytest.mark.long
def test_the_workers_find_dropped_work_of_every_kind(alone, s):
    alone.server.start()
    s.app.add(s.job("single"), key="one", group="acme")
    s.app.add_many(s.job(f"packed {n}") for n in range(2))
    s.app.add(s.agent(), delay=0)
    s.app.run_now(s.app.add(s.job("cron"), cron="0 0 1 1 *"))
    # A cron job's workflow needs a worker of its queue, and this one takes no activity.
    s.app.pause(queue="work")
    worker = alone.worker()
    until(lambda: backlog(alone) == 4)
    alone.stop(worker)
    drop_tasks(alone)
    s.app.resume(queue="work")

    workers = [alone.worker(), alone.worker()]
    alone.noted(5, "ran", timeout=120)
    until(lambda: s.app.list(kind="job") == [])
    assert sorted(alone.notes("ran")) == ["agent", "cron", "packed 0", "packed 1", "single"]
    assert "".join(one.log() for one in workers).count("will deliver it again") == 4


def test_a_dropped_retry_goes_on_with_its_count_of_attempts(alone, s, caplog):
    alone.server.start()
    id = s.app.add(s.fails_once())
    worker = alone.worker()
    alone.noted(1, "attempt")
    s.app.pause(queue="work")
    alone.stop(worker)
    drop_tasks(alone)
    s.app.resume(queue="work")
    until(lambda: search(alone) and id in caplog.text)
    alone.worker()
    alone.entry(id, state="finished")
    assert alone.notes("attempt") == [1, 2]


def test_a_backlog_is_left_alone_though_it_seems_empty_after_a_restart(alone, s):
    alone.server.start()
    added = [s.app.add(s.job("later"), key="a", delay="1h"), s.app.add(s.job("due"), key="b")]

    def changes():
        seen = [hub().wait(queues.describe(s.app.temporal().server, id)) for id in added]
        return [one.info.state_transition_count for one in seen]

    before = changes()
    wait_until_late(alone)
    search(alone)
    alone.server.kill()
    alone.server.start()
    search(alone)
    assert changes() == before


def test_a_server_that_refuses_gets_an_error_that_names_the_job_and_the_setting(alone, s, caplog):
    alone.server.settings = (*alone.server.settings, f"{SETTING}=false")
    alone.server.start()
    id = s.app.add(s.job("single"), key="one")
    drop_tasks(alone)
    until(lambda: search(alone) and id in caplog.text)
    assert SETTING in caplog.text
