"""Records the kinds of work that format 3 added: mixed packs, and a paused group."""

from tests.stored.recording import write_open_work
from tests.support import add_together
from tests.waiting import until

GROUPS = ("acme", "bolt", "cargo")


def record_tenants(service, folder):
    s = service.use("stored/unfinished_jobs.py")
    add_together(s.app, [(s.work(f"fatal {group}"), group) for group in GROUPS])
    worker = service.worker()
    until(lambda: len(s.app.list(state="dead")) == len(GROUPS))
    service.stop(worker)
    s.app.pause(group="cargo")
    s.app.add(s.work("parked"), group="cargo")
    service.drain()
    add_together(s.app, [(s.work(f"waiting {group}"), group) for group in GROUPS])
    write_open_work(service, folder / "tenants")
