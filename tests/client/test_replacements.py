"""The steps of a replacement, taken one at a time with no worker."""

import pytest

from nextcall.base.loops import hub
from nextcall.client import queues, replacements


@pytest.fixture
def s(service):
    return service.use("testing/service_jobs.py")


def add_versions(s, count):
    """Return the id, and the versions that the workflow holds, which are all but the first."""
    for version in range(count):
        id = s.app.add(s.index("a", version), key="a", if_exists="replace")
    return id, hub().wait(replacements._received(s.app.temporal().server, id))


def try_to_store(s, version):
    return hub().wait(replacements.try_to_store(s.app.temporal().server, version))


def stored_call(s, id):
    found = hub().wait(queues.read(s.app.temporal().server, id))
    return found and found.entries[0].call


def test_a_version_is_not_stored_once_a_newer_one_has_been_added(s):
    id, (older, newer) = add_versions(s, 3)
    assert not try_to_store(s, older)
    assert try_to_store(s, newer)
    assert stored_call(s, id) == s.index("a", 2)


def test_a_version_that_was_removed_is_not_stored_and_cancels_no_later_job(s):
    id, (removed,) = add_versions(s, 2)
    assert s.app.remove(id) == 1
    try_to_store(s, removed)
    assert s.app.get(id) is None
    s.app.add(s.index("a", 9), key="a")
    try_to_store(s, removed)
    assert stored_call(s, id) == s.index("a", 9)


def test_a_version_that_is_removed_as_it_is_being_stored_does_not_stay(s, monkeypatch):
    id, (version,) = add_versions(s, 2)
    start = queues.start

    async def remove_and_start(server, job):
        assert await s.app.aio.remove(id) == 1
        return await start(server, job)

    monkeypatch.setattr(queues, "start", remove_and_start)
    try_to_store(s, version)
    assert s.app.get(id) is None


@pytest.mark.parametrize("through_an_outbox", [False, True])
def test_a_plain_add_does_nothing_while_a_replacement_waits(s, through_an_outbox):
    id, _ = add_versions(s, 2)
    if through_an_outbox:
        store, job = s.app.temporal(), s.app.aio.plan(s.index("a", 9), {"key": "a"})
        hub().wait(store.put_once(job, hub().wait(store.checkpoint(job))))
    else:
        s.app.add(s.index("a", 9), key="a")
    assert (stored_call(s, id), s.app.get(id).call) == (None, s.index("a", 1))


def test_the_key_is_free_once_the_replacement_has_ended_though_its_workflow_is_open(s):
    id, (version,) = add_versions(s, 2)
    assert try_to_store(s, version)
    hub().wait(queues.terminate(s.app.temporal().server, id, "it ends as if it had run"))
    s.app.add(s.index("a", 9), key="a")
    assert stored_call(s, id) == s.index("a", 9)
