"""The whole worker is killed, frozen or cut off from its server."""

import signal
import time
from dataclasses import replace

import pytest

from nextcall.base.limits import MOST_LOSSES
from nextcall.base.loops import hub
from nextcall.model.jobs.attempts import Attempts
from tests.link import Link
from tests.support import is_alive
from tests.waiting import until
from tests.worker.unruly import KINDS, Unruly, descendants


@pytest.fixture
def defaults(alone, monkeypatch):
    """A service on its own server, whose processes have the default NEXTCALL_LOST_AFTER."""
    monkeypatch.delenv("NEXTCALL_LOST_AFTER")
    alone.server.start()
    unruly = Unruly(alone)
    alone.python("-m", "tests.worker.waiting_adder")
    return unruly


@pytest.mark.long
def test_with_defaults_runs_ride_out_a_network_cut_and_a_server_restart(defaults):
    service = defaults.service
    with Link(service.address) as link:
        service.connect_workers_to(link.address)
        service.worker()
        defaults.wait_for_starts(1, *KINDS)
        link.cut()
        service.server.kill()
        time.sleep(10)
        service.open()  # They end during the outage, and their results must outlast it.
        time.sleep(10)
        service.server.start()
        link.mend()
        service.entry(f"{service.name}/job/-/job/job", state="finished")
        until(lambda: {entry.runs for entry in defaults.app.list()} == {1})
        until(lambda: defaults.app.list(kind="job") == [])
    assert (defaults.attempts(*KINDS), service.notes("interrupted")) == ([[1]] * 4, [])


@pytest.mark.long
def test_with_defaults_a_killed_worker_leaves_no_process_and_its_runs_resume(defaults):
    worker = defaults.service.worker()
    defaults.wait_for_starts(1, *KINDS)
    defaults.add("job", "hang with the GIL", "holder")
    defaults.wait_for_starts(1, "holder")
    processes = descendants(worker)
    defaults.app.remove(defaults.module.job("hang with the GIL", "holder"), key="holder")
    worker.kill()
    defaults.service.worker()
    until(lambda: not any(map(is_alive, processes)), 10)
    defaults.wait_for_starts(2, *KINDS)
    assert defaults.attempts(*KINDS) == [[1, 1]] * 4


@pytest.mark.long
@pytest.mark.parametrize("fault", ["cut", "stall", "frozen supervisor"])
def test_a_worker_that_is_out_of_touch_has_ended_its_runs_before_they_start_again(unruly, fault):
    service = unruly.service
    with Link(service.address) as link:
        service.connect_workers_to(link.address)
        first = service.worker()
        unruly.add_neighbours("hang")
        service.connect_workers_to(service.address)
        service.worker()
        if fault == "frozen supervisor":
            first.send_signal(signal.SIGSTOP)
        else:
            getattr(link, fault)()
        until(lambda: any(len(unruly.starts(label)) > 1 for label in KINDS))
        assert not any(is_alive(unruly.starts(label)[0].pid) for label in KINDS)
        unruly.wait_for_starts(2, *KINDS)
        assert unruly.attempts(*KINDS) == [[1, 1]] * 4

        # Once it is back in touch, it serves again.
        service.processes[-1].kill()
        link.mend()
        first.send_signal(signal.SIGCONT)
        service.entry(unruly.add("job", "nothing", "later"), state="finished")


@pytest.mark.long
def test_after_three_lost_workers_runs_go_on_side_by_side_and_status_says_so(unruly):
    service = unruly.service
    worker = service.worker()
    unruly.add_neighbours()
    for count in (2, 3, 4):
        worker.kill()
        worker = service.worker()
        unruly.wait_for_starts(count, *KINDS)
    assert len({unruly.starts(label)[-1].pid for label in KINDS}) == 4
    lost = [("lost", "its worker was lost 3 times in a row")] * 4
    until(lambda: [(one.kind, one.why) for one in unruly.app.status().problems] == lost)
    service.open()
    unruly.wait_until_done(*KINDS)
    assert unruly.attempts(*KINDS) == [[1, 1, 1, 1]] * 4
    until(lambda: unruly.app.status().healthy)


def test_a_long_streak_of_lost_workers_ends_in_a_dead_job_that_says_so(unruly):
    job = unruly.app.aio.plan(unruly.module.job("wait", "unlucky"), {"key": "k"})
    hub().wait(unruly.app.aio.put(replace(job, attempts=Attempts(losses=MOST_LOSSES - 1))))
    worker = unruly.service.worker()
    unruly.wait_for_starts(1, "unlucky")
    worker.kill()
    unruly.service.worker()
    assert unruly.failure("job", job.id).last_error == "its worker was lost 10 times in a row"


def test_a_run_now_of_a_paused_agent_starts_again_when_its_worker_is_lost(unruly):
    id = unruly.add("agent", "wait", "paused", paused=True)
    unruly.app.run_now(id)
    worker = unruly.service.worker()
    unruly.wait_for_starts(1, "paused")
    worker.kill()
    unruly.service.worker()
    unruly.wait_for_starts(2, "paused")
    unruly.service.open()
    assert unruly.service.entry(id, runs=1).state == "paused"


def test_a_killed_worker_repeats_only_the_last_moments_of_a_pack(unruly):
    s, service = unruly.module, unruly.service
    unruly.app.add_many(s.job("pause", str(n)) for n in range(1000))
    worker = service.worker("--concurrency", "2")
    service.noted(300, "done")
    worker.kill()
    service.worker()
    until(lambda: len(set(service.notes("done"))) == 1000 and not unruly.app.list(kind="job"))
    # Two slots finish 50 of these jobs in a quarter of a second.
    assert len(service.notes("done")) <= 1000 + 2 * 50
