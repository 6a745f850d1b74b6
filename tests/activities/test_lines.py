"""Steps, messages and appended jobs after a lost worker, in long lines, and in an export."""

import time

import psutil
import pytest

from nextcall import InvalidError
from nextcall.base.loops import hub
from nextcall.client import lines, queues
from tests.support import is_alive
from tests.waiting import until


@pytest.fixture
def s(service):
    return service.use("testing/going_on_jobs.py")


def append_many(s, endpoint, events, how=""):
    first, *others = (s.deliver(endpoint, event, how) for event in events)
    id = s.app.add(first, key=endpoint, if_exists="append")
    s.app.add_many(others, key=endpoint, if_exists="append")
    return id


def test_a_killed_worker_repeats_only_the_steps_and_the_appended_job_that_were_running(s, service):
    s.app.add_many(s.relay_race(doc, 0) for doc in range(3))
    s.app.add(s.relay_race(3, 0))
    calls = (s.deliver("a", event, "holds" * (event == 2)) for event in range(5))
    s.app.add_many(calls, key="a", if_exists="append")
    worker = service.worker()
    service.noted(5, "holding")
    children = psutil.Process(worker.pid).children()
    worker.kill()
    until(lambda: not any(is_alive(child.pid) for child in children))
    service.open()
    service.worker()
    until(lambda: not s.app.list(kind="job"))
    assert service.notes("a") == [0, 1, 2, 3, 4]
    for doc in range(4):
        assert [leg for other, leg in service.notes("leg") if other == doc] == [0, 1, 1, 2]


def test_a_step_keeps_its_delay_if_its_worker_is_lost_before_it_can_put_the_job_back(s, service):
    id = s.app.add(s.count_down(1, wait=3600))
    service.env["DIE_BEFORE_PUT_BACK"] = "1"
    assert service.worker(wait=False).wait(60) == -9
    del service.env["DIE_BEFORE_PUT_BACK"]
    service.worker()
    server = s.app.temporal().server
    until(lambda: hub().wait(queues.describe(server, id)).info.attempt == 3)
    assert (service.notes("left"), s.app.get(id).call) == ([1], s.count_down(0, 3600))


def test_a_key_is_free_at_once_when_its_dead_job_is_removed(s, service):
    worker = service.worker()
    id = service.entry(append_many(s, "a", [0], "dies"), state="dead").id
    service.stop(worker)
    s.app.remove(id)
    assert s.app.get(s.app.add(s.deliver("a", 1), key="a")).call == s.deliver("a", 1)


def test_lines_survive_an_export_and_an_import_repeats_nothing(s, service, alone, tmp_path):
    service.open("orders")
    worker = service.worker()
    dead = service.entry(append_many(s, "a", [0], "dies"), state="dead")
    long = append_many(s, "a", range(1, 451))
    order = service.entry(s.app.add(s.order(1), key=1), waits_for=("paid", "cancelled")).id
    s.app.send(order, "shipped", 1)
    agent = service.entry(s.app.add(s.listen()), runs=1).id
    step = service.entry(s.app.add(s.download(7, then_wait=3600)), call=s.ocr(7)).id
    service.stop(worker)
    s.app.send(agent, "stop", "bye")
    service.cli("send", order, "paid", '{"cents": 900}')
    (export := tmp_path / "export.jsonl").write_text(service.cli("export").stdout)

    alone.name = service.name
    alone.server.start()
    s = alone.use("testing/going_on_jobs.py")
    alone.cli("import", export, "--apply")
    assert (s.app.get(long).id, s.app.get(long).behind, s.app.get(step).call) == (
        dead.id,
        450,
        s.ocr(7),
    )
    assert len(hub().wait(lines.state(s.app.temporal().server, long)).pages) == 3
    assert "450 behind it" in alone.cli("list", "--state", "dead").stdout
    alone.open("mended")
    alone.worker()
    s.app.resume(dead.id)
    assert s.app.wait(order, timeout="1m").result == ["paid", {"cents": 900}]
    assert (
        s.app.wait(agent, timeout="1m").state == s.app.wait(long, timeout="2m").state == "finished"
    )
    s.app.wait(append_many(s, "a", [451]), timeout="1m")
    alone.cli("import", export, "--apply")
    assert (s.app.get(long).state, alone.notes("a")) == ("finished", list(range(452)))
    until(lambda: not hub().wait(queues.listed(s.app.temporal().server, (f"{alone.name}/@page",))))


@pytest.mark.parametrize("earlier", ["", "dies"])
def test_an_import_brings_back_a_waiting_job_whose_key_was_used_before(s, service, earlier):
    s.app.add(s.deliver("a", 0, earlier), key="a")
    service.drain()
    id = s.app.add(s.deliver("a", 1).on("go"), key="a")
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    s.app.remove(id)
    service.cli("import", "jobs.jsonl", "--apply")
    assert s.app.get(id).waits_for == ("go",)


def test_a_key_that_has_too_much_waiting_for_a_worker_refuses_more(s):
    with pytest.raises(InvalidError, match="takes no more until a worker has run"):
        for event in range(100):
            s.app.add(s.deliver("a", event, "x" * 250_000), key="a", if_exists="append")
    assert s.app.remove(s.deliver("a", 0), key="a") == event > 60


def test_a_message_after_the_timeout_is_too_late_even_if_no_worker_was_there(s, service):
    late = s.app.add(s.decide(1).on("paid", timeout=0.2), key="late")
    in_time = s.app.add(s.decide(2).on("paid", timeout="1h"), key="in time")
    due = s.app.get(late).next_run
    until(lambda: time.time() > due.timestamp() + 0.1)
    for id in (late, in_time):
        s.app.send(id, "paid", 1)
    worker = service.worker()
    assert [s.app.wait(id, timeout=60).result for id in (late, in_time)] == [None, ["paid", 1]]
    until(lambda: f"{late} has ended, and never took its message 'paid'" in worker.log())
    assert f"{in_time} has ended" not in worker.log()


def test_each_appended_job_keeps_its_result(s, service):
    id = append_many(s, "a", range(4))
    service.worker()
    until(lambda: [run.result for run in s.app.runs(id)] == [3, 2, 1, 0])
