"""Reads what Temporal has stored, and writes it to the files of this folder."""

import base64
import json
import re
import sqlite3
from contextlib import closing

from google.protobuf.json_format import MessageToDict, ParseDict
from temporalio.api.workflowservice import v1 as temporal_api

from nextcall.base.loops import hub
from nextcall.client import queues


def histories(service):
    async def read(client):
        listed = client.list_workflows("WorkflowId STARTS_WITH 'shop/'").map_histories()
        return [{"id": one.workflow_id, "history": one.to_json_dict()} async for one in listed]

    return service.ask(read)


def described(service, activity_id):
    server = service.app.temporal().server
    return MessageToDict(hub().wait(queues.describe(server, activity_id, whole=True)))


def write_open_work(service, folder):
    """Write an export, and every open activity."""

    async def open_activities(client):
        listed = client.list_activities("ExecutionStatus = 'Running'")
        return [one.activity_id async for one in listed]

    folder.mkdir()
    # An export waits until the server's lists show everything.
    write(folder / "export.jsonl", map(json.loads, service.cli("export").stdout.splitlines()))
    ids = service.ask(open_activities)
    write(folder / "activities.jsonl", (described(service, id) for id in ids))


def write_outbox(service, folder):
    with closing(sqlite3.connect(service.folder / "outbox.db")) as database:
        (folder / "outbox.sql").write_text("\n".join(database.iterdump()) + "\n")


def restore_outbox(shop, folder):
    with closing(sqlite3.connect(shop.folder / "outbox.db")) as database:
        database.executescript((folder / "outbox.sql").read_text())


def start_as_recorded(shop, folder):
    """Start the folder's activities with the very bytes that were stored."""
    for row in rows(folder / "activities.jsonl"):
        start_activity(shop, row)


def start_activity(shop, row):
    seen = ParseDict(row, temporal_api.DescribeActivityExecutionResponse())
    request = temporal_api.StartActivityExecutionRequest(
        namespace="default",
        request_id=seen.run_id,
        activity_id=seen.info.activity_id,
        activity_type=seen.info.activity_type,
        task_queue={"name": seen.info.task_queue},
        start_to_close_timeout=seen.info.start_to_close_timeout,
        start_delay=seen.info.start_delay,
        input=seen.input,
    )
    shop.ask(lambda client: client.workflow_service.start_activity_execution(request))


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(path, rows):
    path.write_text(
        "".join(json.dumps(anonymous(row), separators=(",", ":")) + "\n" for row in rows)
    )


def anonymous(value):
    """A traceback holds this machine's paths, and an identity holds its name."""
    if isinstance(value, dict) and value.keys() == {"metadata", "data"}:
        return value | {"data": without_paths(value["data"])}
    if isinstance(value, dict):
        local = ("stackTrace", "traceback", "identity", "lastWorkerIdentity")
        return {key: "" if key in local else anonymous(item) for key, item in value.items()}
    return list(map(anonymous, value)) if isinstance(value, list) else value


def without_paths(payload):
    """A traceback inside a payload keeps only the names of its files."""
    data = re.sub(rb'(File \\")[^"]*/', rb"\1", base64.b64decode(payload))
    return base64.b64encode(data).decode()
