"""Jobs stay packed through failures, delays, a rate and death, and each keeps its own story."""

from collections import Counter, defaultdict
from datetime import timedelta

import pytest

from nextcall.base.loops import hub
from nextcall.client import queues
from tests.support import Service
from tests.waiting import until


@pytest.fixture
def s(service):
    return service.use("activities/pack_jobs.py")


def stored(service, kind="job", status="Running"):
    """The ids of the activities that Temporal lists. With no status, of all that there were."""
    condition = f"ExecutionStatus = '{status}'" if status else "ExecutionStatus != 'TimedOut'"
    server = service.app.temporal().server
    return hub().wait(queues.listed(server, f"{service.name}/{kind}/", condition))


def listed(service, count, **filters):
    """The entries by their job's number, once there are exactly `count`."""

    def entries():
        found = service.app.list(**filters)
        return len(found) == count and {entry.call.kwargs["n"]: entry for entry in found}

    return until(entries)


def runs(service):
    """For each job, the attempt, key and id of each of its runs."""
    by_job = defaultdict(list)
    for n, *run in service.notes("run"):
        by_job[n].append(tuple(run))
    return by_job


def let_die(service, count):
    service.app.add_many((service.module.send(n) for n in range(count)), attempts=1)
    service.worker()
    return listed(service, count, state="dead")


def export(service):
    (path := service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    return path


def test_failing_jobs_stay_packed_and_each_keeps_its_attempts_key_and_id(service, s):
    service.worker()
    s.app.add_many(s.flaky(n) for n in range(600))
    assert sorted(service.noted(600, "done")) == list(range(600))
    by_job = runs(service)
    for n, own in by_job.items():
        assert [attempt for attempt, _, _ in own] == list(range(1, n % 3 + 2))
        assert len({(key, id) for _, key, id in own}) == 1
    assert len({own[0][1] for own in by_job.values()}) == 600
    assert len(stored(service, status=None)) < 100


@pytest.mark.parametrize("after", [None, 0.2])
def test_jobs_that_ask_for_a_retry_stay_packed_and_spend_no_attempt(service, s, after):
    service.worker()
    s.app.add_many(s.patient(n, after) for n in range(600))
    assert sorted(service.noted(600, "done")) == list(range(600))
    assert all(first == second for first, second in runs(service).values())
    assert len(stored(service, status=None)) < 100


def test_each_job_of_a_pack_goes_its_own_way_with_its_own_error(service, s):
    s.app.add_many(s.mixed(n) for n in range(400))
    service.worker()
    assert sorted(service.noted(100, "done")) == list(range(0, 400, 4))
    for n, entry in listed(service, 100, state="dead").items():
        assert (entry.last_error, entry.runs) == (f"Fatal: hopeless {n}", 1)
        assert entry.traceback.endswith(f"hopeless {n}\n")
    for n, entry in listed(service, 200, state="retrying").items():
        wait = entry.next_run - entry.last_run
        if n % 4 == 1:
            assert (entry.last_error, entry.runs) == (f"ConnectionError: refused {n}", 1)
            assert timedelta(minutes=45) <= wait < timedelta(minutes=61)
        else:
            assert (entry.last_error, entry.runs) == (None, 0) and wait >= timedelta(hours=2)


def test_the_retries_of_a_pack_are_spread_over_the_jitter(service, s):
    s.app.add_many((s.send(n) for n in range(400)), backoff="1h")
    service.worker()
    times = Counter(entry.next_run for entry in listed(service, 400, state="retrying").values())
    assert max(times.values()) <= 100
    assert max(times) - min(times) > timedelta(minutes=7)


def test_jobs_die_in_packs_and_are_resumed_with_fresh_attempts_and_the_same_keys(service, s):
    s.app.add_many(s.send(n) for n in range(500))
    service.worker()
    dead = listed(service, 500, state="dead")
    assert len({entry.id for entry in dead.values()}) == 500
    assert {entry.runs for entry in dead.values()} == {2}
    assert len(stored(service, "dead")) < 50
    service.open("provider")
    assert s.app.resume(state="dead") == 500
    assert sorted(service.noted(500, "done")) == list(range(500))
    for own in runs(service).values():
        assert [attempt for attempt, _, _ in own] == [1, 2, 1] and own[0] == own[2]
    assert s.app.list(state="dead") == []
    assert len(stored(service, status=None)) < 100


def test_resumed_jobs_can_die_and_be_resumed_again(service, s):
    first = let_die(service, 20)
    assert s.app.resume(first[3].id) == 1
    until(lambda: len(runs(service)[3]) == 2)
    listed(service, 20, state="dead")
    assert s.app.resume(state="dead") >= 20
    service.noted(41, "run")
    assert listed(service, 20, state="dead")[5].id != first[5].id
    service.open("provider")
    assert s.app.resume(state="dead") == 20
    assert sorted(service.noted(20, "done")) == list(range(20))


def test_one_dead_job_of_a_pack_is_read_removed_or_resumed_alone(service, s):
    dead = let_die(service, 20)
    assert s.app.get(dead[7].id) == dead[7]
    assert [s.app.remove(dead[7].id), s.app.remove(dead[7].id)] == [1, 0]
    service.open("provider")
    assert [s.app.resume(dead[0].id), s.app.resume(dead[0].id)] == [1, 0]
    assert s.app.get(dead[7].id) is None and s.app.get(dead[0].id) is None
    assert service.noted(1, "done") == [0]
    assert listed(service, 18, state="dead") == {n: dead[n] for n in dead.keys() - {0, 7}}
    assert s.app.resume(state="dead") == 18
    assert sorted(service.noted(19, "done")) == sorted(dead.keys() - {7})
    until(lambda: stored(service, "dead") == [])


def test_removing_dead_jobs_one_by_one_leaves_nothing_behind(service, s):
    assert [s.app.remove(entry.id) for entry in let_die(service, 6).values()] == [1] * 6
    until(lambda: stored(service, "dead") == [])


def test_long_errors_make_smaller_packs_of_dead_jobs(service, s):
    s.app.add_many(s.wordy(n) for n in range(300))
    service.worker()
    for n, entry in listed(service, 300, state="dead").items():
        assert entry.last_error.startswith(f"ValueError: {n} ")


def test_delayed_jobs_are_one_record_and_none_runs_early(service, s):
    s.app.add_many((s.plain(n) for n in range(500)), delay=2)
    (due,) = {entry.next_run for entry in listed(service, 500, kind="job").values()}
    assert len(until(lambda: stored(service))) == 1
    service.worker()
    assert min(service.noted(500, "at")) >= due.timestamp()
    assert sorted(service.notes("done")) == list(range(500))


def test_one_delayed_job_of_a_pack_is_read_or_removed_alone(service, s):
    s.app.add_many((s.plain(n) for n in range(10)), delay=0.01)
    waiting = listed(service, 10, kind="job")
    for n in (0, 4):
        assert s.app.get(waiting[n].id) == waiting[n]
        assert [s.app.remove(waiting[n].id), s.app.remove(waiting[n].id)] == [1, 0]
        assert s.app.get(waiting[n].id) is None
    assert s.app.get(waiting[9].id) == waiting[9]
    service.drain()
    assert sorted(service.notes("done")) == [1, 2, 3, 5, 6, 7, 8, 9]


def test_removing_one_retrying_job_leaves_the_others_their_errors_and_times(service, s):
    s.app.add_many((s.send(n) for n in range(30)), delay=0.01, backoff="1h")
    service.worker()
    retrying = listed(service, 30, state="retrying")
    assert s.app.remove(retrying.pop(11).id) == 1
    assert listed(service, 29, state="retrying") == retrying


def test_jobs_stay_packed_under_a_rate_on_two_workers(service, s):
    service.worker()
    service.worker()
    s.app.add_many((s.plain(n) for n in range(600)), queue="rated")
    starts = service.noted(600, "at")
    assert sorted(service.notes("done")) == list(range(600))
    assert max(starts) - min(starts) > 2.5
    assert len(stored(service, status=None)) < 100


def test_a_crash_in_a_pack_repeats_only_the_runs_in_flight(service, s):
    s.app.add_many(s.crash_once(n) for n in range(2500))
    service.worker("--concurrency", "4")
    until(lambda: len(set(service.notes("done"))) == 2500)
    repeated = [n for n, own in runs(service).items() if len(own) > 1]
    assert 700 in repeated and len(repeated) <= 4


def test_an_export_carries_retrying_and_dead_packs_to_another_server(service, s, alone):
    s.app.add_many(s.mixed(n) for n in range(80))
    service.drain()
    retrying, dead = listed(service, 40, state="retrying"), listed(service, 20, state="dead")
    s.app.remove(dead.pop(6).id)
    path = export(service)
    alone.server.start()
    (folder := service.folder / "other").mkdir()
    other = Service(folder, alone.address)
    other.name = service.name
    other.use("activities/pack_jobs.py")
    other.cli("import", path, "--apply")
    assert listed(other, 40, state="retrying") == retrying
    assert listed(other, 19, state="dead") == dead


def test_an_import_brings_back_a_job_that_was_removed_from_a_pack_and_repeats_no_other(service, s):
    s.app.add_many((s.plain(n) for n in range(10)), delay=0.01)
    waiting, path = listed(service, 10, kind="job"), export(service)
    assert [s.app.remove(waiting[n].id) for n in (2, 5)] == [1, 1]
    service.cli("import", path, "--apply")
    service.cli("import", path, "--apply")
    service.drain()
    assert sorted(service.notes("done")) == list(range(10))


def test_an_import_brings_back_a_dead_job_that_was_removed_from_a_pack(service, s):
    dead, path = let_die(service, 10), export(service)
    assert s.app.remove(dead[2].id) == 1
    service.open("provider")
    assert s.app.resume(dead[3].id) == 1
    until(lambda: len(stored(service, "dead")) == 3)
    service.cli("import", path, "--apply")
    until(lambda: s.app.get(dead[2].id) == dead[2])
    assert s.app.get(dead[3].id) is None
