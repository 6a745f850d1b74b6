"""Batches and replaced jobs, when workers and producers die, and through an export."""

import os
import signal

import pytest

from nextcall.base.loops import hub
from nextcall.client import batches, placeholders, queues
from nextcall.model.jobs.batches import Seal
from tests.servers.choice import temporal_server
from tests.support import ROOT
from tests.waiting import until

JOBS = "testing/service_jobs.py"
_COMPLETED = "ExecutionStatus = 'Completed'"


def test_a_batch_counts_each_job_once_through_killed_workers(service):
    s = service.use(JOBS)
    id = s.app.batch((s.load(row) for row in range(6000)), then=s.summary("rows"))
    for loaded in (500, 2500):
        worker = service.worker()
        service.noted(loaded, "loaded")
        os.killpg(worker.pid, signal.SIGKILL)
    service.worker()
    service.noted(1, "summary", timeout=120)
    *before, last = service.notes()
    assert last == [
        "summary",
        "rows",
        {"id": id, "total": 6000, "finished": 5400, "dead": 600, "expired": 0},
    ]
    assert {row for _, row in before} == {row for row in range(6000) if row % 10 != 3}


def test_status_reports_a_batch_whose_producer_was_killed(service):
    s = service.use(JOBS)
    service.worker()
    service.env["PYTHONPATH"] = f"{ROOT}:{service.folder}"
    producer = service.spawn(ROOT / "tests/activities/batch_producer.py")
    until(lambda: ["produced"] in [[row] for row in service.notes()])
    assert s.app.status().healthy
    producer.kill()
    (problem,) = until(lambda: s.app.status().problems)
    assert (problem.kind, service.notes("summary")) == ("abandoned", [])
    assert s.app.remove(problem.id) == 1


def test_a_running_job_is_followed_by_one_run_with_the_newest_arguments(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.index("a", 1), key="a", if_exists="replace")
    service.noted(1, "index")
    for version in (2, 3, 4):
        s.app.add(s.index("a", version), key="a", if_exists="replace")
    assert s.app.get(id).state == "running"
    service.open("version-4")
    service.open("version-1")
    assert s.app.wait(id, timeout="1m").result == 4
    assert service.notes("index") == [["in", 1], ["out", 1], ["in", 4], ["out", 4]]


def test_a_running_job_that_is_replaced_and_then_removed_shows_as_removed(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.index("a", 1), key="a")
    service.noted(1, "index")
    s.app.add(s.index("a", 2), key="a", if_exists="replace")
    assert s.app.remove(id) == 1
    assert "it was removed" in s.app.get(id).last_error


def test_a_replacement_can_be_removed_with_no_worker(service):
    s = service.use(JOBS)
    for version in (1, 2):
        id = s.app.add(s.index("a", version), key="a", if_exists="replace")
    assert s.app.get(id).call == s.index("a", 2)
    assert s.app.remove(id) == 1
    service.drain()
    assert (s.app.get(id), service.notes()) == (None, [])


def test_batches_replacements_and_headers_survive_an_export(service, tmp_path):
    s = service.use(JOBS)
    service.open("quick")
    calls = [s.load(0), s.load(3), s.load(1).after("8s"), s.load(2).after("8s")]
    worker = service.worker()
    id = s.app.batch(calls, then=s.summary("moved"))
    until(lambda: s.app.get(id).progress.done == 2)
    service.stop(worker)
    for version in (1, 2):
        s.app.add(s.index("a", version), key="a", if_exists="replace")
    token = s.request_id.set("r7")
    s.app.add(s.whoami(0), expires="1h", max_backoff="1d")
    s.request_id.reset(token)
    (tmp_path / "jobs.jsonl").write_text(service.cli("export").stdout)
    with temporal_server(tmp_path / "another") as another:
        first_address, service.address = service.address, another.address
        service.use(JOBS)
        worker = service.worker()
        service.cli("import", "jobs.jsonl", "--apply")
        outcome = {"id": id, "total": 4, "finished": 3, "dead": 1, "expired": 0}
        assert service.noted(1, "summary") == [["moved", outcome]]
        assert sorted(service.notes("loaded")) == [0, 1, 2]
        assert service.noted(2, "index") == [["in", 2], ["out", 2]]
        assert service.noted(1, "whoami")[0][1] == {"request": "r7"}
        service.stop(worker)
    service.address, service.app = first_address, s.app


def test_a_later_job_with_a_members_key_is_not_the_batchs(service):
    s = service.use(JOBS)
    service.open("quick")
    service.worker()
    calls = [s.index("slow", 0).after("1h"), s.index("a", 1)]
    id = s.app.batch(calls, key_by="document")
    service.noted(2, "index")
    until(lambda: s.app.get(id).progress.done == 1)
    s.app.add(s.index("a", 2), key_by="document", delay="1h")
    s.app.remove(next(one.id for one in s.app.list(kind="job") if one.call == s.index("slow", 0)))
    assert s.app.wait(id, timeout="1m").result == {
        "id": id,
        "total": 2,
        "finished": 1,
        "dead": 0,
        "expired": 0,
    }


def test_a_removed_job_does_not_count_as_finished_because_it_returns(service):
    s = service.use("activities/removal_jobs.py")
    id = s.app.batch(map(s.return_when_stopped, range(2)), then=s.then())
    service.worker()
    until(lambda: [entry.state for entry in s.app.list(batch=id)] == ["running"])
    (last,) = until(lambda: s.app.list(batch=id))
    assert s.app.remove(last.id) == 1
    assert service.noted(1, "then") == [{"total": 2, "finished": 1}]


def test_a_burst_of_large_replacements_with_no_worker_keeps_the_newest(service, tmp_path):
    s = service.use(JOBS)
    for version in range(30):
        id = s.app.add(s.index("x" * 200_000, version), key="a", if_exists="replace")
    described = service.ask(lambda client: client.get_workflow_handle(id).describe())
    assert described.raw_info.history_size_bytes < 3_000_000
    (tmp_path / "jobs.jsonl").write_text(service.cli("export").stdout)
    s.app.remove(id)
    service.cli("import", "jobs.jsonl", "--apply")
    assert s.app.get(id).call.kwargs["version"] == 29


def test_a_batch_that_ends_while_it_is_being_read_is_not_taken_for_abandoned(service, monkeypatch):
    s = service.use(JOBS)
    id = s.app.batch([s.load(0)], then=s.summary("rows"))
    server = s.app.temporal().server
    read_too_early = hub().wait(queues.read(server, id))
    service.worker()
    s.app.wait(id)
    until(lambda: hub().wait(batches.read_seal(server, read_too_early.record)) is None)
    monkeypatch.setattr(batches, "LOST_AFTER", 0)
    (entry,) = hub().wait(batches.with_progress(server, read_too_early)).entries
    assert (entry.state, entry.trouble) == ("finished", None)


def test_a_batch_finds_the_jobs_of_records_that_have_passed_their_retention(service):
    s = service.use("activities/removal_jobs.py")
    s.app.batch([s.first_member(), *map(s.member, range(4))], then=s.then())
    service.worker("members")
    server, packs = s.app.temporal().server, f"{service.name}/job/-/member/"
    until(lambda: s.app.list(state="dead") and s.app.list(state="retrying"))
    for id in until(lambda: hub().wait(queues.listed(server, packs, _COMPLETED))):
        hub().wait(placeholders.delete(server, id))
        until(lambda id=id: hub().wait(queues.describe(server, id)) is None)
    service.worker("batches", "default")
    (batch,) = s.app.list(name="nextcall.batch", kind="job")
    until(lambda: hub().wait(queues.describe(server, batch.id)).info.attempt > 1 or service.notes())
    assert service.notes("then") == []
    service.open()
    assert service.noted(1, "then") == [{"total": 5, "finished": 4, "dead": 1}]


def test_a_batch_that_was_removed_just_before_its_seal_leaves_none(service):
    s = service.use(JOBS)
    id = s.app.batch([s.load(0)])
    store = s.app.temporal()
    record = hub().wait(queues.read(store.server, id)).record
    s.app.remove(id)
    until(lambda: hub().wait(batches.read_seal(store.server, record)) is None)
    hub().wait(store.seal_batch(record, Seal(0, [])))
    until(lambda: hub().wait(batches.read_seal(store.server, record)) is None)


@pytest.mark.parametrize("removed", ["before", "during", "after"])
def test_a_batchs_then_is_removed_with_it_while_a_worker_adds_that(service, monkeypatch, removed):
    s = service.use(JOBS)
    id = s.app.batch([], then=s.summary("rows"))
    server, start_part = s.app.temporal().server, queues.start_part
    found = hub().wait(queues.read(server, id))
    then = found.record.batch.then

    async def remove_and_start(*args):
        assert removed != "before"
        if removed == "during":
            assert await s.app.aio.remove(id) == 1
        await start_part(*args)

    monkeypatch.setattr(queues, "start_part", remove_and_start)
    if removed == "before":
        assert s.app.remove(id) == 1
    hub().wait(batches.add_then(server, found.record, found.run_id, then))
    if removed == "after":
        assert s.app.remove(id) == 1
    assert s.app.get(then.id) is None


def test_a_removed_batch_that_is_imported_adds_its_then(service):
    s = service.use(JOBS)
    id = s.app.batch([s.load(1)], then=s.summary("rows"))
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    found = hub().wait(queues.read(server := s.app.temporal().server, id))
    hub().wait(batches.add_then(server, found.record, found.run_id, found.record.batch.then))
    s.app.remove(id)
    service.cli("import", "jobs.jsonl", "--apply")
    service.worker()
    assert service.noted(1, "summary")[0][1]["finished"] == 1


def test_a_job_that_replaces_nothing_does_not_count_for_a_removed_one(service):
    s = service.use(JOBS)
    id = s.app.batch([s.review("a")])
    worker = service.worker()
    job = service.entry(s.review("a"), waits_for=("approved",))
    service.stop(worker)
    s.app.remove(job.id)
    s.app.add(s.review("a", version=1), if_exists="replace")
    service.worker()
    assert s.app.wait(id, timeout="1m").result["finished"] == 0
