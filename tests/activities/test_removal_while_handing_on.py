"""Jobs that are removed while their pack stores their next steps as parts."""

import pytest

from nextcall.base.loops import hub
from nextcall.client import queues
from nextcall.model.views.selection import Selection
from tests.waiting import until


def add_a_pack(service, **settings):
    s = service.use("activities/interrupted_handing_on_jobs.py", **settings)
    s.app.add_many(s.first(n) for n in range(3))
    s.store = s.app.temporal()
    (s.pack,) = hub().wait(s.store.scan(["job"], Selection()))
    s.ids = [entry.id for entry in s.pack.entries]
    return s


def wait_for_the_pack_to_close(s):
    until(lambda: not hub().wait(queues.is_open(s.store.server, s.pack.id)))


def waiting(s):
    """The steps in every open record, with any duplicates."""
    found = hub().wait(s.store.scan(["job"], Selection(), thorough=True))
    return sorted((one.name, one.call.kwargs["n"]) for pack in found for one in pack.entries)


@pytest.mark.parametrize("share_a_part", [True, False])
@pytest.mark.parametrize("fault", ["dies before", "dies after"])
def test_the_next_worker_brings_no_removed_job_back_and_repeats_no_step(
    service, fault, share_a_part
):
    s = add_a_pack(service, fault=fault, share_a_part=share_a_part)
    service.worker(wait=False).wait(60)
    assert s.app.remove(s.ids[0]) == 1
    assert s.app.get(s.ids[0]) is None
    service.worker()
    wait_for_the_pack_to_close(s)
    until(lambda: waiting(s) == [("second", 1), ("second", 2)], timeout=20)
    assert sorted(service.notes("ran")) == [0, 1, 2]


def test_a_job_is_listed_once_while_its_pack_has_yet_to_say_that_its_part_is_stored(service):
    s = add_a_pack(service, fault="dies after")
    service.worker(wait=False).wait(60)
    assert [n for _, n in waiting(s)] == [0, 1, 2]


@pytest.mark.parametrize("settings", [{}, {"share_a_part": False}, {"is_fatal": True}], ids=str)
def test_a_part_that_is_stored_after_its_pack_was_removed_does_not_stay(service, settings):
    s = add_a_pack(service, fault="is held up", **settings)
    worker = service.worker()
    service.noted(1, "held up")
    assert hub().wait(s.store.drop(s.pack))
    assert waiting(s) == []
    service.open("store")
    service.stop(worker)
    assert service.notes("stored")
    assert (waiting(s), s.app.list(state="dead")) == ([], [])


def test_a_removal_follows_the_jobs_of_a_pack_that_has_ended_since_it_was_read(service):
    s = add_a_pack(service)
    service.worker()
    wait_for_the_pack_to_close(s)
    assert hub().wait(s.store.drop(s.pack))
    assert waiting(s) == []


def test_the_neighbours_that_had_died_are_stored_as_dead_and_reach_the_hook(service):
    s = add_a_pack(service, fault="dies before", is_fatal=True)
    service.worker(wait=False).wait(60)
    s.app.remove(s.ids[0])
    service.worker()
    until(lambda: {1, 2} <= set(service.notes("stopped")))
    assert {1, 2} <= {entry.call.kwargs["n"] for entry in s.app.list(state="dead")}
    assert sorted(service.notes("ran")) == [0, 1, 2]
