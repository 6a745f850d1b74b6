"""Queues and packs on a real server."""

import asyncio
import random
import signal
from collections import Counter
from datetime import timedelta

import pytest
from temporalio.common import RetryPolicy

from nextcall import App, Call, PartlyAddedError, UnavailableError, embedded
from tests.support import most_at_once, until

WORK = """
@app.job(backoff=0.1)
def work(n: int, takes: float = 0):
    time.sleep(takes)
    note(n)
"""

COUNTED = """
@app.job(queue="q")
def work(n: int, group: str = "", takes: float = 0.03):
    note("edge", "in")
    note(f"edge{group}.", "in")
    time.sleep(takes)
    note(f"edge{group}.", "out")
    note("edge", "out")
    note("done", n)
"""


def activities(service):
    query = f"ActivityId STARTS_WITH '{service.name}/job/'"
    return service.ask(lambda client: client.count_activities(query)).count


def test_ten_thousand_jobs_all_run_while_workers_are_killed(service):
    s = service.write("""
        from nextcall.client import queues

        # One worker dies after it has stored a pack's first part, and before it has said so.
        start = queues.start
        async def start_and_die(*args):
            await start(*args)
            if first_time("part"):
                os.kill(os.getpid(), signal.SIGKILL)
        if "worker" in sys.argv:
            queues.start = start_and_die

        @app.job(backoff=0.1)
        def work(n: int):
            if n % 20 == 0 and first_time(n):
                raise OSError("once")
            time.sleep(0.002)
            note(n)
    """)
    assert s.app.add_many(s.work(n) for n in range(10_000)) == 10_000
    assert service.worker().wait(60) == -signal.SIGKILL
    chance = random.Random(4)
    for _ in range(3):
        worker, before = service.worker(), len(service.notes())
        enough = before + chance.randrange(1, 1500)
        until(lambda enough=enough: len(service.notes()) >= min(enough, 9000))
        worker.kill()
    service.worker()
    until(lambda: len(set(service.notes())) == 10_000, 180)
    assert s.app.list(state="dead") == []


def test_one_slow_job_holds_up_neither_its_pack_nor_a_retry_in_it(service):
    s = service.write("""
        @app.job(backoff=0.1)
        def work(n: int):
            if n == 0:
                hold()
            if n == 5 and first_time(n):
                raise OSError("once")
            note(n)
    """)
    service.worker()
    s.app.add_many(s.work(n) for n in range(500))
    assert sorted(service.noted(499)) == list(range(1, 500))
    until(lambda: [entry.call for entry in s.app.list(kind="job")] == [s.work(0)])


def test_slow_jobs_of_one_add_many_spread_over_two_workers(service):
    s = service.write("""
        @app.job
        def work(n: int):
            time.sleep(1)
            note(n, os.getpid())
    """)
    service.worker()
    service.worker()
    s.app.add_many(s.work(n) for n in range(200))
    runs = service.noted(200)
    assert sorted(n for n, _ in runs) == list(range(200))
    assert sorted(Counter(pid for _, pid in runs).values())[-2] >= 50


def test_concurrent_adds_are_packed_and_each_job_sees_its_own_id(service):
    s = service.write("""
        @app.job
        def work(n: int):
            note(n, current().id, current().run_key)
    """)

    async def add_all():
        return await asyncio.gather(*(s.app.aio.add(s.work(n)) for n in range(300)))

    added = asyncio.run(add_all())
    service.drain()
    runs = sorted(service.notes())
    assert [id for _, id, _ in runs] == added
    assert len({key for _, _, key in runs}) == 300
    assert activities(service) < 100


def test_add_many_streams_and_says_how_many_were_stored(service):
    s = service.write(WORK)

    def calls():
        yield from (s.work(n) for n in range(2500))
        yield s.work("not a number")

    async def slowly():
        for call in calls():
            yield call

    with pytest.raises(PartlyAddedError, match=r"stored 2500 calls.*valid integer"):
        s.app.add_many(calls())
    with pytest.raises(PartlyAddedError) as raised:
        asyncio.run(s.app.aio.add_many(slowly()))
    assert raised.value.stored == 2500
    service.drain()
    assert sorted(service.notes()) == sorted(2 * list(range(2500)))


def test_large_arguments_make_smaller_packs(service):
    s = service.write("@app.job\ndef size(text: str): note(len(text))")
    s.app.add_many(s.size("x" * 250_000) for _ in range(20))
    service.drain()
    assert service.notes() == [250_000] * 20


def test_higher_priority_runs_first(service):
    s = service.write(WORK)
    for priority in (5, 3, 1, 4, 2):
        s.app.add(s.work(priority), priority=priority)
    until(lambda: s.app.status().queues[0].backlog == 5)
    service.drain("--concurrency", "1")
    assert service.notes() == [1, 2, 3, 4, 5]


def test_a_limit_holds_across_workers_for_jobs_agents_and_cron_runs(service):
    s = service.write(
        COUNTED
        + """
app.queue("q", limit=2)

@app.agent(every=0, queue="q")
def steps(n: int = 0) -> Call | None:
    work.fn(1000 + n)
    return steps(n + 1) if n < 9 else None
"""
    )
    for _ in range(3):
        service.worker()
    cron = s.app.add(s.work(2000), cron="0 0 1 1 *")
    s.app.add_many(s.work(n) for n in range(60))
    s.app.add(s.steps())
    s.app.run_now(cron)
    for n in range(60, 100):
        s.app.add(s.work(n))
    assert len(set(service.noted(111, "done", 120))) == 111
    assert most_at_once(service.notes("edge")) == 2


def test_a_lease_is_kept_through_a_long_run_and_freed_when_its_worker_is_killed(service):
    s = service.write("""
        app.queue("default", limit=1)

        @app.job
        def work(n: int):
            note("start", n)
            if first_time("long"):
                time.sleep(1.5 * float(os.environ["NEXTCALL_LOST_AFTER"]))
                note("kept")
                hold()
    """)
    first = service.worker()
    s.app.add(s.work(1))
    service.noted(1, "start")
    service.worker()
    s.app.add(s.work(2))
    s.app.add(s.work(3))
    service.noted(1, "kept")
    assert service.notes("start") == [1]
    first.kill()
    assert sorted(service.noted(4, "start")) == [1, 1, 2, 3]


def test_a_limit_per_group_leaves_other_groups_free(service):
    s = service.write(COUNTED + "app.queue('q', limit_per_group=1)")
    service.worker()
    service.worker()
    for group in "abc":
        s.app.add_many((s.work(n, group, 0.1) for n in range(10)), group=group)
        for n in range(4):
            s.app.add(s.work(n, group, 0.1), group=group)
    service.noted(42, "done")
    assert [most_at_once(service.notes(f"edge{group}.")) for group in "abc"] == [1, 1, 1]
    assert most_at_once(service.notes("edge")) > 1


@pytest.mark.parametrize("limits", ["", "limit=2", "limit_per_group=1"])
def test_another_group_is_not_kept_behind_five_thousand_slow_jobs(service, limits):
    s = service.write(COUNTED + f"app.queue('q', {limits})")
    s.app.add_many((s.work(n, takes=1) for n in range(5000)), group="big")
    service.worker("--concurrency", "4")
    before = len(service.noted(2, "done"))
    s.app.add(s.work(-1), group="small")
    done = until(lambda: -1 in (done := service.notes("done")) and done)
    assert done.index(-1) < before + 50
    assert s.app.remove(group="big") > 4800
    until(lambda: s.app.list(kind="job") == [])


def test_a_rate_counts_the_jobs_in_a_pack(service):
    s = service.write("""
        app.queue("default", rate="5/s")

        @app.job
        def work(n: int):
            note(time.time())
    """)
    service.worker()
    service.worker()
    s.app.add_many(s.work(n) for n in range(25))
    starts = service.noted(25)
    assert max(starts) - min(starts) > 3.5  # The server lets one second's worth through at once.


def test_removing_a_group_catches_jobs_that_were_added_a_moment_before(service):
    s = service.write(WORK)
    s.app.add_many((s.work(n) for n in range(3000)), group="gone")
    s.app.add(s.work(-1), group="kept")
    for n in range(50):
        s.app.add(s.work(n), group="gone")
    assert App(s.app.name, address=service.address).remove(group="gone") == 3050
    service.drain()
    assert service.notes() == [-1]


def test_a_delayed_job_runs_once_across_restarts(alone):
    s = alone.write("@app.job\ndef work(): note(time.time() - current().scheduled_at.timestamp())")
    alone.server.start()
    first = alone.worker()
    id = s.app.add(s.work(), delay="6s")
    first.kill()
    alone.server.kill()
    alone.server.start()
    alone.worker()
    alone.entry(id, state="finished")
    (late,) = alone.notes()
    assert late >= 0


def test_neither_a_deploy_nor_a_missing_name_spends_the_only_attempt(service):
    code = """
        @app.job(attempts=1)
        def work(n: int):
            note("start", n, current().attempt)
            hold()
            note("done", n)
    """
    s = service.write(code)
    first = service.worker("--grace", "0.2s", "--concurrency", "3")
    id = s.app.add(s.work(0), key="k")
    s.app.add_many(s.work(n) for n in range(1, 6))
    service.noted(3, "start")
    service.stop(first)
    service.write()
    stranger = service.worker()
    assert "'work'" in service.entry(id, trouble="unknown").last_error
    service.stop(stranger)
    service.write(code)
    service.open()
    service.worker()
    assert sorted(service.noted(6, "done")) == list(range(6))
    assert {attempt for _, attempt in service.notes("start")} == {1}


def test_get_shows_the_progress_of_a_running_job(service):
    s = service.write("@app.job\ndef work():\n current().progress(3, total=4)\n hold()")
    service.worker()
    id = s.app.add(s.work(), key="k")
    entry = until(lambda: (entry := s.app.get(id)).progress and entry)
    assert (entry.state, entry.progress.done, entry.progress.total) == ("running", 3, 4)


@pytest.mark.parametrize("payload", [b"\xff\x00", {"v": 1, "kind": "job"}])
def test_a_payload_that_cannot_be_decoded_becomes_a_dead_job(service, payload):
    s = service.write(WORK)
    service.ask(
        lambda client: client.start_activity(
            "work",
            payload,
            id=f"stranger-{service.name}",
            task_queue=f"{service.name}/default",
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(),
        )
    )
    service.worker()
    (dead,) = until(lambda: s.app.list(state="dead"))
    assert "cannot be decoded" in dead.last_error


def test_a_service_without_the_code_adds_by_name(service):
    service.write(WORK)
    App(service.name, address=service.address).add(Call("work", n="7"))
    service.drain()
    assert service.notes() == [7]


def test_a_worker_serves_only_its_queues_and_leaves_at_its_time_limit(service):
    s = service.write(WORK + "app.queue('other')")
    s.app.add(s.work(1))
    s.app.add(s.work(2), queue="other")
    s.app.add(s.work(3), queue="other", delay="1h")
    service.drain("other")
    assert service.worker("other", "--time-limit", "1s", wait=False).wait(60) == 0
    assert service.notes() == [2]


def test_an_old_server_refuses_queued_jobs_and_runs_the_rest(alone):
    alone.server.settings = (*embedded.SETTINGS, "activity.enableStandalone=false")
    alone.server.start()
    s = alone.write("""
        @app.agent(every="1h")
        def agent() -> None: ...

        @app.cron("0 0 1 1 *", attempts=1)
        def broken():
            raise OSError("down")

        @app.job
        def work(): ...
    """)
    with pytest.raises(UnavailableError, match=r"1\.32"):
        s.app.add(s.work(), delay="1h")
    alone.worker()
    alone.entry(s.app.add(s.agent(), group="g"), state="finished")
    s.app.run_now(s.broken())
    assert alone.entry(s.broken(), trouble="failing", runs=1).last_error == "OSError: down"
    until(lambda: alone.ask(lambda c: c.count_workflows("ExecutionStatus = 'Failed'")).count == 1)
    assert s.app.remove(group="g") == 0


def test_list_follows_a_pack_that_keeps_handing_its_jobs_on(service):
    s = service.write(WORK + "app.queue('default', limit=1)")
    s.app.add_many((s.work(n, 0.05) for n in range(1000)), group="g")
    service.worker()
    service.noted(1)
    while len(service.notes()) < 80:
        waiting = {entry.call.kwargs["n"] for entry in s.app.list(kind="job")}
        assert waiting | set(service.notes()) == set(range(1000))
    assert s.app.remove(group="g") > 0
    until(lambda: s.app.list(kind="job") == [])


def test_an_import_brings_back_removed_jobs_and_not_those_that_ran(service):
    s = service.write(WORK)
    s.app.add(s.work(0))
    s.app.add(s.work(1), delay=0.01, group="g")
    s.app.add_many([s.work(2), s.work(3)], group="g")
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    s.app.remove(group="g")
    service.drain()
    assert "Stored 2 of 3" in service.cli("import", "jobs.jsonl", "--apply").stdout
    service.drain()
    assert sorted(service.notes()) == [0, 1, 2, 3]
