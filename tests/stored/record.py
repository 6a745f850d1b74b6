"""Records what this release stores: python -m tests.stored.record format-N"""

import json
import sys
import tempfile
from pathlib import Path

from nextcall.base.loops import hub
from nextcall.model import ids
from nextcall.model.views.selection import Selection
from tests.servers.choice import temporal_server
from tests.stored.record_held_up import record_held_up
from tests.stored.record_lines import record_lines
from tests.stored.record_new_starts import record_new_starts
from tests.stored.record_tenants import record_tenants
from tests.stored.record_unfinished import record_unfinished
from tests.stored.recording import described, histories, write
from tests.support import Service
from tests.waiting import until

# How many jobs each recorded pack holds.
PACKED = 4


def make_packs(service):
    """The ids that a retrying, a dead and a delayed pack are stored under."""
    s = service.module
    worker = service.worker()
    s.app.add_many(s.bulk("flaky", n) for n in range(PACKED))
    s.app.add_many(s.bulk("fatal", n) for n in range(PACKED))
    s.app.add_many((s.bulk("later", n) for n in range(PACKED)), delay="3650d")
    expected = sorted(["dead", "retrying", "waiting"] * PACKED)

    def settled():
        entries = s.app.list(kind="job", name="bulk") + s.app.list(state="dead", name="bulk")
        return sorted(entry.state for entry in entries) == expected

    until(settled)
    service.stop(worker)
    found = hub().wait(s.app.temporal().scan(["job", "dead"], Selection(names=("bulk",))))
    packs = {one.entries[0].state: one.id for one in found if one.entries and ids.is_pack(one.id)}
    return [packs[state] for state in ("retrying", "dead", "waiting")]


def make_every_kind(service):
    s = service.use("stored/jobs.py")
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
    packs = make_packs(service)
    s.app.add_many(s.mail(f"packed {n}") for n in range(3))
    return jobs, packs


def record(service, folder):
    jobs, packs = make_every_kind(service)
    folder.mkdir()
    write(folder / "histories.jsonl", histories(service))
    write(folder / "jobs.jsonl", (described(service, id) for id in jobs))
    write(folder / "packs.jsonl", (described(service, id) for id in packs))
    write(folder / "export.jsonl", map(json.loads, service.cli("export").stdout.splitlines()))


def record_encoded(service, folder):
    """This starts from the plain export, because encoded records cannot be made anonymous."""
    service.open("codec")
    service.use("stored/jobs.py")
    service.cli("import", folder / "export.jsonl", "--apply")
    encoded = service.cli("export").stdout
    write(folder / "encoded-export.jsonl", map(json.loads, encoded.splitlines()))


def on_a_new_server(step, folder):
    with (
        tempfile.TemporaryDirectory() as scratch,
        temporal_server(Path(scratch, "server")) as temporal,
    ):
        recorded = Service(Path(scratch), temporal.address)
        recorded.name = "shop"
        try:
            step(recorded, folder)
        finally:
            recorded.close()


if __name__ == "__main__":
    additions = (record_unfinished, record_tenants, record_lines, record_held_up, record_new_starts)
    for step in (record, record_encoded, *additions):
        on_a_new_server(step, Path(__file__).absolute().with_name(sys.argv[1]))
