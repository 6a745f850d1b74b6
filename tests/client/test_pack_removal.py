"""Taking some jobs out of a pack that waits."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextcall import App
from nextcall.base.loops import hub
from nextcall.client import pack_locks, queues
from nextcall.client.server import Server
from nextcall.model.views.selection import Selection
from tests.waiting import until


@pytest.fixture
def ids(service):
    """The ids of six delayed jobs in one pack, in the order of their numbers."""
    s = service.use("activities/queue_jobs.py")
    s.app.add_many((s.work(n) for n in range(6)), delay="1h")
    return [entry.id for entry in sorted(s.app.list(kind="job"), key=number_of)]


def number_of(entry):
    return entry.call.kwargs["n"]


def waiting(app):
    """The numbers of the jobs in every open record, with any duplicates."""
    packs = hub().wait(app.temporal().scan(["job"], Selection(), thorough=True))
    return sorted(number_of(entry) for pack in packs for entry in pack.entries)


def test_removes_that_overlap_each_take_out_their_job_and_repeat_no_other(service, ids):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(service.app.remove, ids[:4])) == [1] * 4
    assert waiting(service.app) == [4, 5]


def test_the_largest_packs_go_first_before_a_worker_can_split_them(service, monkeypatch):
    s, store, sizes = service.use("activities/queue_jobs.py"), service.app.temporal(), []
    for size in range(2, 10):
        s.app.add_many(map(s.work, range(size)), group="acme")
    drop = store.drop

    async def noting_the_size(found, **options):
        sizes.append(len(found.entries))
        return await drop(found, **options)

    monkeypatch.setattr(store, "drop", noting_the_size)
    s.app.remove(group="acme")
    assert sizes == [9, 8, 7, 6, 5, 4, 3, 2]


def test_a_remove_follows_a_pack_that_was_replaced_after_it_was_read(service, ids):
    store = service.app.temporal()
    first, again = (hub().wait(store.read(id)) for id in (ids[0], ids[1]))
    assert service.app.remove(ids[1]) == 1
    assert [hub().wait(store.drop(found)) for found in (first, again)] == [True, False]
    assert waiting(service.app) == [2, 3, 4, 5]


def test_the_other_jobs_are_found_before_the_lists_show_their_new_pack(service, ids, monkeypatch):
    old_pack = hub().wait(service.app.temporal().read(ids[0])).id
    service.app.remove(ids[0])
    server, closed = service.app.temporal().server, "ExecutionStatus = 'Terminated'"
    until(lambda: hub().wait(queues.listed(server, (old_pack,), closed)))

    async def listed_late(server, prefixes, condition=""):
        return [old_pack] if not condition or "Terminated" in condition else []

    monkeypatch.setattr(queues, "listed", listed_late)
    another_process = App(service.name, address=service.address)
    assert another_process.get(ids[1]).state == "waiting"


def test_a_pack_that_is_removed_whole_does_not_go_on_in_the_part_of_another_removal(
    service, ids, monkeypatch
):
    store, start = service.app.temporal(), queues.start
    (whole,) = hub().wait(store.scan(["job"], Selection()))
    asked_for, removing_all, has_tried = pack_locks.asked_for, [], asyncio.Event()

    async def note_a_try_to_lock(*args):
        job_ids = await asked_for(*args)
        has_tried.set()
        return job_ids

    async def begin_to_remove_all_and_start(server, part):
        has_tried.clear()
        removing_all.append(asyncio.create_task(store.drop(whole)))
        removing_all[0].add_done_callback(lambda _: has_tried.set())
        await has_tried.wait()
        return await start(server, part)

    monkeypatch.setattr(pack_locks, "asked_for", note_a_try_to_lock)
    monkeypatch.setattr(queues, "start", begin_to_remove_all_and_start)
    service.app.remove(ids[0])
    until(removing_all[0].done)
    assert (removing_all[0].result(), waiting(service.app)) == (True, [])


def test_a_pack_is_removed_whole_with_one_write(service, ids, monkeypatch):
    rpc, writes = Server.rpc, []

    async def note_writes(server, name, request, *args, **options):
        if name.endswith("_activity_execution") and not name.startswith("describe"):
            writes.append(name)
        return await rpc(server, name, request, *args, **options)

    store = service.app.temporal()
    (whole,) = hub().wait(store.scan(["job"], Selection()))
    monkeypatch.setattr(Server, "rpc", note_writes)
    assert hub().wait(store.drop(whole))
    assert writes == ["request_cancel_activity_execution"]
