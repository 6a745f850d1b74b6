"""No stored record breaks a verb for the others."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec

from nextcall import InvalidError
from nextcall.base.loops import hub
from nextcall.client import queues
from nextcall.model import records
from tests.waiting import until

MINUTE = timedelta(minutes=1)


@pytest.fixture
def s(service):
    return service.use("client/stored_jobs.py")


def start_activity(service, id, payload, queue):
    options = {"id": id, "task_queue": f"{service.name}/{queue}", "start_to_close_timeout": MINUTE}
    service.ask(lambda client: client.start_activity("fail", payload, **options))


@pytest.mark.parametrize("garbage", [b"\xff" * 300_000, b"\x01" * 1_500_000], ids=["large", "huge"])
def test_a_large_undecodable_payload_becomes_a_dead_job_like_any_other(service, s, garbage):
    start_activity(service, f"{service.name}/job/-/fail/k", garbage, "default")
    service.worker()
    (dead,) = until(lambda: s.app.list(state="dead"))
    assert "cannot be decoded" in dead.last_error
    until(lambda: [problem.kind for problem in s.app.status().problems] == ["dead"])
    assert len(service.cli("export").stdout.splitlines()) == 3
    assert s.app.remove(state="dead") == 1


def test_what_cannot_be_read_is_reported_and_removed_and_hides_nothing_else(service, s):
    good, app = s.app.add(s.sync(), group="g"), service.name
    job = json.loads(records.dump(s.app.aio.plan(s.fail(), {"key": "k", "group": "g"})))
    start_activity(service, f"{app}/job/g/fail/later", job | {"v": 99}, "default")
    start_activity(service, f"{app}/job/g/fail/rootless", job | {"root": "?"}, "default")
    start_activity(service, f"{app}/dead/g/fail/k/0", b"\xff", "@dead")
    foreign = {"id": f"{app}/agent/g/sync/foreign", "task_queue": "nobody"}
    service.ask(lambda client: client.start_workflow("other", **foreign))
    action = ScheduleActionStartWorkflow("other", **foreign)
    cron = f"{app}/cron/g/fail/foreign"
    service.ask(lambda client: client.create_schedule(cron, Schedule(action, ScheduleSpec())))

    def unreadable():
        return [one for one in s.app.status().problems if "cannot be read" in one.why]

    until(lambda: len(unreadable()) == 5)
    assert good in [entry.id for entry in s.app.list()] and s.app.sync() == []
    with pytest.raises(InvalidError, match="cannot be read"):
        s.app.get(cron)
    exported = service.cli("export", status=1)
    assert good in exported.stdout and "lacks 5" in exported.stderr
    assert (s.app.pause(group="g"), s.app.resume(group="g")) == (1, 1)
    assert "Removed 1" in service.cli("remove", cron).stdout
    assert s.app.remove(group="g") == 5


def test_longer_ids_that_are_stored_already_stay_reachable_and_can_die(service, s):
    server, room = s.app.temporal().server, 255 - len(f"{service.name}/agent//sync/-")
    group = "я" * (room // 2)
    agent = s.app.aio.plan(s.sync(), {"group": group})
    hub().wait(s.app.temporal().put(agent))
    job = s.app.aio.plan(s.fail(), {"key": "k"})
    job = replace(job, root=job.root.replace("/-/", f"/{group}/"))
    hub().wait(queues.start(server, job))

    assert s.app.add(s.sync(), group=group) == s.app.get(s.sync(), group=group).id == agent.id
    service.worker()
    dead = service.entry(job.id, state="dead")
    assert (s.app.resume(dead.id), len(service.noted(2))) == (1, 2)
    assert s.app.remove(agent.id) == 1
    with pytest.raises(InvalidError, match="bytes"):
        s.app.add(s.sync(), group=group)
