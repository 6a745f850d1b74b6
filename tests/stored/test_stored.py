"""What an earlier release stored still opens, and what a later one stores does no harm."""

import asyncio
import json
from pathlib import Path

import pytest
from google.protobuf.json_format import ParseDict
from temporalio.api.workflowservice.v1 import DescribeActivityExecutionResponse
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from nextcall import Call
from nextcall.client import queues
from nextcall.client.server import Server
from nextcall.workflows.agent import AgentWorkflow
from nextcall.workflows.cron import CronWorkflow
from tests.stored.record import CODE
from tests.support import until

FORMATS = sorted((Path(__file__).parent).glob("format-*"))
formats = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@formats
def test_recorded_histories_replay(folder):
    replayer = Replayer(
        workflows=[AgentWorkflow, CronWorkflow],
        workflow_runner=UnsandboxedWorkflowRunner(),
        data_converter=Server(None, None, None).converter,
    )
    histories = rows(folder / "histories.jsonl")
    for row in histories:
        asyncio.run(replayer.replay_workflow(WorkflowHistory.from_json(row["id"], row["history"])))
    assert len(histories) >= 10


@formats
def test_recorded_jobs_are_read_with_their_heartbeats_and_results(folder):
    def read(row):
        seen = ParseDict(row, DescribeActivityExecutionResponse())
        return asyncio.run(queues.decode(Server(None, None, None), seen))

    finished, retrying, dead = map(read, rows(folder / "jobs.jsonl"))
    assert (finished.entries[0].state, finished.entries[0].result) == ("finished", "ok")
    assert (retrying.entries[0].state, retrying.entries[0].runs) == ("retrying", 1)
    assert dead.startswith("shop/dead/-/mail/fatal/")


@formats
def test_a_recorded_export_is_restored_and_runs(folder, alone):
    alone.name = "shop"
    alone.server.start()
    s = alone.write(CODE)
    alone.open()
    alone.open("fixed")
    alone.cli("import", folder / "export.jsonl", "--apply")
    until(lambda: len(s.app.list()) == 5)
    held = s.app.get(s.sync("held"), group="g")
    assert (held.call, held.schedule) == (s.sync("held", 51), "2h")
    assert s.app.get(s.sync("fatal"), group="g").state == "paused"
    assert s.app.resume(state="dead") == 3
    s.app.run_now(held.id)
    alone.worker()
    until(lambda: 51 in alone.notes("held") and alone.notes("mail").count("fatal") == 3)
    until(lambda: "packed 2" in alone.notes("mail"))


def test_a_release_can_be_rolled_back(service):
    old = "@app.agent(every='1h')\ndef sync(n: int = 0) -> Call:\n note(n)\n return sync(n + 1)"
    s = service.write(old.replace("n: int = 0", "n: int = 0, added: str = ''"))
    plain, grown = s.app.add(s.sync(), key="plain"), s.app.add(s.sync(added="x"), key="grown")
    later = s.app.aio.plan(Call("sync"), {"key": "later"})
    record = json.loads(s.app.temporal().server.converter.payload_converter.to_payload(later).data)
    service.ask(
        lambda client: client.start_workflow(
            "nextcall.agent",
            record | {"a_later_field": 1},
            id=later.id,
            task_queue=f"{service.name}/@agents",
            memo={"nextcall": record},
        )
    )
    service.write(old)
    service.worker()
    service.entry(plain, runs=1)
    service.entry(later.id, runs=1)
    waiting = service.entry(grown, trouble="unknown")
    assert ("added" in waiting.last_error, waiting.call) == (True, s.sync(added="x"))
