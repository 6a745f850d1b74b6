"""A `remove` that ends half way leaves a pack's other jobs in one place."""

import pytest

from nextcall import App, UnavailableError
from nextcall.client import pack_locks, queues
from tests.client.test_pack_removal import number_of, waiting
from tests.waiting import until


@pytest.fixture
def remove_until(service, monkeypatch):
    """Add four jobs in one pack. Give a function that removes the first, but fails at a step."""
    s = service.use("activities/queue_jobs.py")
    s.app.add_many(map(s.work, range(4)), group="acme")
    first = min(until(lambda: s.app.list(kind="job")), key=number_of)

    async def fail(*args):
        raise UnavailableError("cut off")

    def remove_until(step):
        with monkeypatch.context() as patch, pytest.raises(UnavailableError):
            patch.setattr(pack_locks, "LASTS", 1)
            patch.setattr(queues, step, fail)
            s.app.remove(first.id)

    return remove_until


def all_runs(service):
    service.worker()
    until(lambda: service.notes() and not waiting(service.app))
    return sorted(service.notes())


def test_a_worker_runs_the_other_jobs_once_if_they_were_stored_anew(service, remove_until):
    remove_until("terminate")
    assert all_runs(service) == [1, 2, 3]


def test_a_worker_runs_all_the_jobs_if_the_others_were_not_stored_anew(service, remove_until):
    remove_until("start_part")
    assert all_runs(service) == [0, 1, 2, 3]


def test_to_repeat_the_remove_leaves_no_second_copy_of_any_job(service, remove_until):
    first = min(service.app.list(kind="job"), key=number_of)
    remove_until("terminate")
    service.app.remove(first.id)
    assert waiting(service.app) == [1, 2, 3]


@pytest.mark.parametrize("is_another_process", [False, True])
def test_another_job_that_is_removed_next_does_not_run(service, remove_until, is_another_process):
    second = sorted(service.app.list(kind="job"), key=number_of)[1]
    remove_until("terminate")
    app = App(service.name, address=service.address) if is_another_process else service.app
    assert app.remove(second.id) == 1
    assert all_runs(service) == [2, 3]


def test_the_other_jobs_of_a_parked_pack_run_once_when_it_is_resumed(service, remove_until):
    service.app.pause(group="acme")
    service.drain()
    remove_until("terminate")
    service.app.resume(group="acme")
    assert all_runs(service) == [1, 2, 3]


def test_no_job_is_left_if_its_whole_group_is_removed_next(service, remove_until):
    remove_until("terminate")
    service.app.remove(group="acme")
    assert waiting(service.app) == []
