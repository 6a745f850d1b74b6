"""Records what this release stores: python -m tests.stored.record format-N"""

import json
import sys
import tempfile
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from nextcall.client import queues
from nextcall.loops import hub
from tests.support import Service, Temporal, until

CODE = """
@app.agent(every="1h", jitter="1m")
def sync(shop: str, cursor: int = 0) -> Call | None:
    note(shop, cursor)
    current().progress(cursor, total=100)
    if shop == "held":
        hold()
    if shop == "flaky" and first_time("flaky"):
        raise OSError("down")
    if shop == "fatal":
        raise Fatal("revoked")
    if shop == "long":
        return sync(shop, cursor + 1).after(0.01) if cursor < 40 else None
    return sync(shop, cursor + 1)

@app.job(backoff="1h")
def mail(to: str):
    note("mail", to)
    if to in ("fatal", "flaky") and not is_open("fixed"):
        raise {"fatal": Fatal, "flaky": OSError}[to]("bounced")
    return to
"""


def make_every_kind(service):
    s = service.write(CODE)
    service.worker()
    for shop, fields in {
        "flaky": {"runs": 1},
        "fatal": {"state": "paused"},
        "long": {"state": "finished"},
        "held": {"state": "running"},
    }.items():
        service.entry(s.app.add(s.sync(shop), group="g"), **fields)
    held = s.app.get(s.sync("held"), group="g").id
    s.app.pause(held)
    s.app.update(held, call=s.sync("held", 50), every="2h")
    s.app.resume(held)
    s.app.run_now(held)
    s.app.add(s.sync("held"), group="g", timeout="1m")
    service.open()
    service.entry(held, runs=2, state="waiting")
    s.app.remove(s.app.add(s.sync("removed"), delay="1d"))
    for to in ("ok", "fatal"):
        cron = s.app.add(s.mail(to), cron="30 2 1 1 *", tz="Europe/Berlin")
        for runs in (1, 2):
            s.app.run_now(cron)
            service.entry(cron, runs=runs)
    states = {"ok": "finished", "flaky": "retrying", "fatal": "dead"}
    jobs = [s.app.add(s.mail(to), key=to) for to in states]
    for id, state in zip(jobs, states.values(), strict=True):
        service.entry(id, state=state)
    until(lambda: len(s.app.list(state="dead")) == 3)
    service.stop(service.processes[0])
    s.app.add_many(s.mail(f"packed {n}") for n in range(3))
    return jobs


def record(service, folder):
    jobs = make_every_kind(service)

    async def histories(client):
        listed = client.list_workflows("WorkflowId STARTS_WITH 'shop/'").map_histories()
        return [{"id": one.workflow_id, "history": one.to_json_dict()} async for one in listed]

    server = service.app.temporal().server
    described = [hub().wait(queues.describe(server, id, whole=True)) for id in jobs]
    folder.mkdir()
    (folder / "export.jsonl").write_text(service.cli("export").stdout)
    for name, rows in (
        ("histories", service.ask(histories)),
        ("jobs", map(MessageToDict, described)),
    ):
        lines = (json.dumps(anonymous(row), separators=(",", ":")) + "\n" for row in rows)
        (folder / f"{name}.jsonl").write_text("".join(lines))
    # A dead job's traceback holds this machine's paths.
    exported = map(json.loads, (folder / "export.jsonl").read_text().splitlines())
    (folder / "export.jsonl").write_text(
        "".join(json.dumps(anonymous(row)) + "\n" for row in exported)
    )


def anonymous(value):
    if isinstance(value, dict):
        local = ("stackTrace", "traceback", "identity", "lastWorkerIdentity")
        return {key: "" if key in local else anonymous(item) for key, item in value.items()}
    return list(map(anonymous, value)) if isinstance(value, list) else value


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Temporal(Path(scratch, "server")) as temporal:
        recorded = Service(Path(scratch), temporal.address)
        recorded.name = "shop"
        try:
            record(recorded, Path(__file__).with_name(sys.argv[1]))
        finally:
            recorded.close()
