"""A paused queue, with real workers: what they hold already must not start either."""

import signal
import time

from nextcall import App
from tests.servers.choice import temporal_server
from tests.waiting import until

JOBS = "testing/on_call_jobs.py"


def test_the_rest_of_a_running_pack_waits_and_then_runs_once(service):
    s = service.use(JOBS)
    service.worker("--concurrency", "2")
    s.app.add_many(s.send_slowly(number) for number in range(150))
    service.noted(5, "slowly")
    s.app.pause(queue="mail")
    paused_at, before = time.time(), len(service.notes("slowly"))
    until(lambda: time.time() > paused_at + 1.5 and not s.app.list(state="running"))
    service.drain()
    # Two slots get through 40 of these jobs in the one second that a pause may take.
    assert len(service.notes("slowly")) <= before + 40
    waiting = s.app.list(kind="job")
    assert len(waiting) == 150 - len(service.notes("slowly")) > 0
    assert {(entry.state, entry.runs) for entry in waiting} == {("waiting", 0)}
    s.app.resume(queue="mail")
    assert sorted(number for number, _ in service.noted(150, "slowly")) == [*range(150)]


def test_a_job_that_a_worker_holds_for_its_turn_does_not_start(service):
    s = service.use(JOBS)
    worker = service.worker()
    first = s.app.add(s.take_a_turn(1), key=1)
    service.noted(1, "turn")
    running = service.entry(first, state="running")
    assert running.worker.startswith(f"{worker.pid}@")
    assert 0 <= time.time() - running.running_since.timestamp() < 60
    second = s.app.add(s.take_a_turn(2), key=2)
    until(lambda: not s.app.status().queues[-1].backlog)
    time.sleep(0.5)  # For a moment, a worker takes a job's arrival as proof that there is no pause.
    s.app.pause(queue="single")
    service.open()
    service.entry(first, state="finished")
    until(lambda: s.app.status().queues[-1].backlog or len(service.notes("turn")) > 1)
    assert service.notes("turn") == [1]
    s.app.resume(queue="single")
    assert service.entry(second, state="finished").runs == 1


def test_a_job_that_was_sent_before_a_pause_and_arrives_after_it_does_not_start(service):
    s = service.use(JOBS)
    worker = service.worker()
    s.app.run(s.send_mail("first"))
    worker.send_signal(signal.SIGSTOP)
    id = s.app.add(s.send_mail("second"), key=2)
    service.entry(id, state="running")  # The server has given it to a poll of the frozen worker.
    s.app.pause(queue="mail")
    time.sleep(1)  # The docs allow a pause this long to take effect.
    worker.send_signal(signal.SIGCONT)
    until(lambda: s.app.get(id).state != "running")
    assert [to for to, _ in service.notes("mail")] == ["first"]
    s.app.resume(queue="mail")
    assert service.entry(id, state="finished").runs == 1


def test_a_star_also_holds_a_queue_that_a_later_deploy_adds(service):
    s = service.use(JOBS)
    s.app.pause(queue="*")
    service.open("later-deploy")
    s = service.use(JOBS)
    s.app.add(s.resize("a.png"), queue="new")
    assert "the queue new is paused" in service.drain("new").log()
    assert not service.notes()
    s.app.resume(queue="*")
    service.worker("new")
    service.noted(1, "resize")


def test_a_pause_survives_a_restart_and_an_export(alone, tmp_path):
    alone.server.start()
    s = alone.use(JOBS)
    s.app.pause(queue="*")
    s.app.resume(queue="default")
    s.app.add(s.send_mail("ada"))
    s.app.add(s.resize("a.png"))
    alone.server.kill()
    alone.server.start()
    (tmp_path / "jobs.jsonl").write_text(alone.cli("export").stdout)
    with temporal_server(tmp_path / "another") as another:
        alone.address = another.address
        s = alone.use(JOBS)
        for apply in ([], ["--apply"]):
            printed = alone.cli("import", "jobs.jsonl", *apply).stdout
            assert "Paused queues, as in the file: *" in printed
            assert "Resumed queues, as in the file: default" in printed
        alone.drain()
        assert alone.notes() == [["resize", "a.png"]]
        assert [queue.name for queue in s.app.status().queues if queue.paused] == ["mail", "single"]


def test_a_star_from_a_service_without_the_code_reaches_a_worker_that_just_started(service):
    s = service.use(JOBS)
    service.worker()
    App(service.name, address=service.address).pause(queue="*")
    until(lambda: all(queue.paused and queue.workers for queue in s.app.status().queues))
