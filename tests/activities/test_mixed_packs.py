"""Jobs of different functions and groups share a pack, and each is still its own."""

from types import SimpleNamespace

from nextcall import Call
from nextcall.base.loops import hub
from nextcall.client import queues, restarts
from tests.support import add_together
from tests.waiting import until

JOBS = "testing/tenant_jobs.py"
TENANTS = [f"t{n}" for n in range(20)]


def open_records(service):
    store = service.app.temporal()
    hub().wait(store.let_lists_catch_up())
    prefixes = (f"{service.name}/job/", f"{service.name}/dead/")
    return hub().wait(queues.listed(store.server, prefixes, "ExecutionStatus = 'Running'"))


def test_each_job_of_a_pack_has_its_own_function_attempts_timeout_and_isolation(service):
    s = service.use(JOBS)
    calls = [s.mail("ada"), s.flaky("once"), s.slow(), s.apart(), s.shared(), Call("unknown")]
    mail, flaky, slow, apart, shared, unknown = add_together(
        s.app, zip(calls, TENANTS, strict=False)
    )
    assert len(open_records(service)) == 1
    service.worker()
    assert {s.app.wait(id, timeout=60).state for id in (mail, flaky, apart, shared)} == {"finished"}
    assert s.app.wait(slow, timeout=60).last_error == "timed out after 1s"
    service.entry(unknown, trouble="unknown", group="t5")
    (_, one, key), (_, two, same_key) = service.notes("flaky")
    assert (one, two, key) == (1, 2, same_key)
    assert len({pid for _, pid in service.notes("process")}) == 2


def test_each_job_of_a_pack_shows_only_its_own_progress(service):
    s, notes = service.use(JOBS), {"acme": "of acme", "bolt": None, "cargo": "of cargo"}
    add_together(s.app, [(s.tell(note), group) for group, note in notes.items()])
    service.worker()

    def shown():
        running = s.app.list(state="running")
        seen = {entry.group: entry.progress and entry.progress.note for entry in running}
        assert all(note in (None, notes[group]) for group, note in seen.items()), seen
        return seen

    until(lambda: shown() == notes)
    assert len(open_records(service)) == 1


def test_many_tenants_die_and_are_resumed_in_a_few_records(service):
    s = service.use(JOBS)
    add_together(s.app, [(s.fragile(f"{group} {n}"), group) for group in TENANTS for n in range(5)])
    service.worker()
    until(lambda: len(s.app.list(state="dead")) == 100 and not s.app.list(kind="job"))
    assert len(open_records(service)) <= 3
    service.open("mended")
    assert s.app.resume(state="dead", group="t1") == 5
    assert sorted(service.noted(5, "fragile")) == [f"t1 {n}" for n in range(5)]
    assert s.app.remove(group="t2") == 5
    assert s.app.resume(state="dead") == 90
    assert len(set(service.noted(95, "fragile"))) == 95


def test_filters_counts_and_removals_touch_only_their_own_jobs(service):
    s = service.use(JOBS)
    calls = [(make(group), group) for group in [*TENANTS, "T1"] for make in (s.mail, s.flaky)]
    add_together(s.app, calls)
    assert len(open_records(service)) == 1
    assert [e.call for e in s.app.list(kind="job", group="t1")] == [s.flaky("t1"), s.mail("t1")]
    assert len(service.json("list", "--kind", "job", "--name", "mail", "--limit", "30")) == 21
    assert s.app.remove(group="t1", dry_run=True) == s.app.remove(group="t1") == 2
    assert s.app.remove(name="flaky") == 20
    service.drain()
    assert sorted(to for to, _ in service.notes("mail")) == sorted({*TENANTS, "T1"} - {"t1"})
    assert service.notes("flaky") == []


def test_an_export_keeps_each_job_and_the_pause_of_its_group(service, alone):
    s = service.use(JOBS)
    ids = add_together(s.app, [(s.mail(group), group) for group in TENANTS])
    s.app.remove(group="t0")
    service.cli("pause", "--group", "t1")
    assert "Paused groups: t1" in service.cli("status", status=1).stdout
    (alone.folder / "jobs.jsonl").write_text(service.cli("export").stdout)

    alone.name = service.name
    alone.server.start()
    s = alone.use(JOBS)
    alone.cli("import", "jobs.jsonl", "--apply")
    alone.worker()
    assert sorted(alone.noted(18, "mail")) == sorted(
        map(list, zip(TENANTS[2:], ids[2:], strict=True))
    )
    alone.entry(ids[1], state="paused")
    alone.cli("resume", "--group", "t1")
    assert s.app.wait(ids[1], timeout=60).state == "finished"


def test_the_jobs_of_a_paused_group_are_delivered_once_and_then_left_alone(service):
    s = service.use(JOBS)
    s.app.pause(group="acme")
    id = s.app.add(s.mail("held"), group="acme")
    service.drain()
    service.drain()
    seen = hub().wait(queues.describe(s.app.temporal().server, id))
    assert (seen.info.attempt, service.notes()) == (2, [])
    s.app.resume(group="acme")
    assert s.app.get(id).state == "waiting"
    service.drain()
    assert service.notes("mail") == [["held", id]]


def test_a_job_that_is_parked_just_after_its_group_was_resumed_runs(service):
    s = service.use("activities/slow_answer_jobs.py")
    s.app.pause(group="acme")
    id = s.app.add(s.mail(), group="acme")
    service.worker()
    assert service.noted(1, "answering") == ["Park"]
    s.app.resume(group="acme")
    service.open("answer")
    assert s.app.wait(id, timeout=60).state == "finished"


def test_a_parked_job_that_no_list_showed_to_resume_runs_soon(service, monkeypatch):
    s = service.use(JOBS)
    s.app.pause(group="acme")
    id = s.app.add(s.mail("missed"), group="acme")
    service.drain()

    async def find_nothing(*args, **options):
        return []

    monkeypatch.setattr(s.app.temporal(), "scan", find_nothing)
    monkeypatch.setattr(restarts, "_LOOK_AGAIN_AFTER", 1)
    s.app.resume(group="acme")
    service.worker()
    assert service.noted(1, "mail") == [["missed", id]]


def test_a_parked_job_is_restarted_unless_a_worker_is_about_to_get_it(service, monkeypatch):
    s = service.use(JOBS)
    s.app.pause(group="acme")
    id, server = s.app.add(s.mail("held"), group="acme"), s.app.temporal().server
    service.drain()
    parked = hub().wait(queues.describe(server, id))

    def is_restarted_after(seconds):
        now = queues.stored_at(parked) + seconds
        monkeypatch.setattr(restarts, "clock", SimpleNamespace(now=lambda: now))
        hub().wait(restarts.carry_out(server, restarts.Restart(id, parked.run_id)))
        return hub().wait(queues.describe(server, id)).run_id != parked.run_id

    assert [is_restarted_after(seconds) for seconds in (3700, 3500)] == [False, True]


def test_a_job_that_is_removed_before_its_restart_stays_removed(service):
    s = service.use(JOBS)
    s.app.pause(group="acme")
    removed, kept = (s.app.add(s.mail(key), group="acme", key=key) for key in ("removed", "kept"))
    service.drain()
    s.app.resume(group="acme")
    assert s.app.remove(removed) == 1
    service.drain()
    assert service.notes("mail") == [["kept", kept]]


def test_a_restart_that_was_cut_off_after_its_cancel_loses_no_job(service):
    s = service.use(JOBS)
    s.app.pause(group="acme")
    id = s.app.add(s.mail("held"), group="acme", key="k")
    service.drain()
    s.app.resume(group="acme")
    assert hub().wait(queues.cancel(s.app.temporal().server, id, queues.RESTARTED))
    assert s.app.get(id).state == "waiting"
    service.worker()
    assert s.app.wait(id, timeout=60).result == "held"


def test_jobs_are_removed_from_a_restart_that_was_cut_off_after_its_cancel(service):
    s = service.use(JOBS)
    s.app.pause(group="acme")
    alone = s.app.add(s.mail("alone"), group="acme")
    removed, kept = add_together(s.app, [(s.mail(to), "acme") for to in ("removed", "kept")])
    service.drain()
    s.app.resume(group="acme")
    for id in open_records(service):
        assert hub().wait(queues.cancel(s.app.temporal().server, id, queues.RESTARTED))
    assert (s.app.remove(alone), s.app.remove(removed)) == (1, 1)
    service.drain()
    assert service.notes("mail") == [["kept", kept]]


def test_a_tenant_that_floods_the_queue_through_shared_packs_holds_up_no_other(service):
    s = service.use("worker/limited_jobs.py", limits={})
    for round in range(100):
        calls = [(s.work(n, takes=0.2), "big") for n in range(200)]
        add_together(s.app, [*calls, (s.work(-1 - round, takes=0), f"other-{round % 2}")])
    service.worker("--concurrency", "4")
    until(lambda: sum(n < 0 for n in service.notes("done")) >= 3)
    assert len(service.notes("done")) < 100
    assert s.app.remove(group="big") > 19_000
