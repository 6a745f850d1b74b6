"""The errand that stores a line's job, done by hand while the line's workflow waits for it."""

import dataclasses

import pytest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from nextcall import UnavailableError
from nextcall.base.loops import hub
from nextcall.client import errands, executions, lines, queues
from nextcall.model import ids, names
from nextcall.workflows.line import LineWorkflow


@pytest.fixture
def s(service):
    s = service.use("testing/service_jobs.py")
    s.server, s.ask = s.app.temporal().server, service.ask
    return s


def replace(s, version):
    return s.app.add(s.index("a", version), key="a", if_exists="replace")


def begin_errand(s):
    """Replace a job, and return the id and a function that does the errand for the new version."""
    replace(s, 0)
    return errand_of(s, replace(s, 1))


def errand_of(s, id):
    async def schedule_it(client):
        queue, runner = ids.own_queue(s.app.name, names.AGENTS), UnsandboxedWorkflowRunner()
        async with Worker(
            client, task_queue=queue, workflows=[LineWorkflow], workflow_runner=runner
        ):
            while not (await executions.describe(s.server, id)).pending_activities:
                pass

    s.ask(schedule_it)
    job = hub().wait(lines.state(s.server, id)).first
    run_id = hub().wait(lines.describe(s.server, id)).execution.run_id
    return id, lambda: hub().wait(errands.store(s.server, job, run_id))


def stored_call(s, id):
    found = hub().wait(queues.read(s.server, id))
    return found and found.entries[0].call


def test_a_version_is_not_stored_once_a_newer_one_has_been_added(s):
    id, store = begin_errand(s)
    replace(s, 2)
    assert (store(), stored_call(s, id), s.app.get(id).call) == (None, None, s.index("a", 2))


def test_a_repeat_of_the_errand_finds_the_job_that_it_has_stored(s):
    id, store = begin_errand(s)
    assert store() == store()
    assert stored_call(s, id) == s.index("a", 1)


def test_a_version_that_was_removed_is_not_stored_and_cancels_no_later_job(s):
    id, store = begin_errand(s)
    assert s.app.remove(id) == 1
    assert (store(), s.app.get(id)) == (None, None)
    s.app.add(s.index("a", 9), key="a")
    assert (store(), stored_call(s, id)) == (None, s.index("a", 9))


def test_a_version_that_is_removed_as_a_dying_worker_stores_it_does_not_stay(s, monkeypatch):
    id, store = begin_errand(s)
    start = queues.start

    async def remove_start_and_fail(server, job, **options):
        monkeypatch.setattr(queues, "start", start)
        assert await s.app.aio.remove(id) == 1
        await start(server, job, **options)
        raise UnavailableError("the answer was lost")

    monkeypatch.setattr(queues, "start", remove_start_and_fail)
    with pytest.raises(UnavailableError):
        store()
    assert s.app.get(id) is None


@pytest.mark.parametrize("through_an_outbox", [False, True])
def test_a_plain_add_does_nothing_while_a_replacement_waits(s, through_an_outbox):
    replace(s, 0)
    id = replace(s, 1)
    if through_an_outbox:
        store, job = s.app.temporal(), s.app.aio.plan(s.index("a", 9), {"key": "a"})
        hub().wait(store.put_once(job, hub().wait(store.checkpoint(job))))
    else:
        s.app.add(s.index("a", 9), key="a")
    assert (stored_call(s, id), s.app.get(id).call) == (None, s.index("a", 1))


def test_the_key_is_free_once_the_replacement_has_ended_though_its_line_is_open(s):
    id, store = begin_errand(s)
    assert store()
    hub().wait(queues.terminate(s.server, id, "it ends as if it had run"))
    s.app.add(s.index("a", 9), key="a")
    assert s.app.get(id).call == s.index("a", 9)


def test_a_late_errand_brings_no_removed_version_back_after_its_key_was_used_again(s, monkeypatch):
    id, store = begin_errand(s)
    start = queues.start

    async def remove_use_the_key_and_start(server, job, **options):
        monkeypatch.setattr(queues, "start", start)
        assert await s.app.aio.remove(id) == 1
        await s.app.aio.add(s.index("a", 9), key="a")
        await queues.terminate(server, id, "it ends as if it had run")
        return await start(server, job, **options)

    monkeypatch.setattr(queues, "start", remove_use_the_key_and_start)
    store()
    assert s.app.get(id) is None


def test_a_job_with_more_followers_is_not_taken_for_a_repeat_of_an_earlier_request(s):
    job, follower = (s.app.aio.plan(s.index("a", version), {"key": "a"}) for version in (0, 1))
    longer = dataclasses.replace(job, followers=[follower])
    assert lines.request_id_for(job, "run") != lines.request_id_for(longer, "run")


def test_a_job_that_is_removed_alone_as_it_is_being_stored_does_not_stay(s, monkeypatch):
    batch = s.app.batch([s.review("a", version=0).on("approved")])
    id = s.app.add(s.review("a", version=1).on("never"), if_exists="append")
    s.app.send(id, "approved")
    errand_of(s, id)
    job = hub().wait(lines.state(s.server, id)).job_to_store(now=2e9)
    run_id, start = hub().wait(lines.describe(s.server, id)).execution.run_id, queues.start

    async def remove_and_start(server, job, **options):
        assert await s.app.aio.remove(batch=batch) == 1
        return await start(server, job, **options)

    monkeypatch.setattr(queues, "start", remove_and_start)
    assert hub().wait(errands.store(s.server, job, run_id))
    assert s.app.get(id).call == s.review("a", version=1)
