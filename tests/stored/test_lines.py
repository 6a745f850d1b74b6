"""Steps, messages, appended jobs and receipts that were recorded go on from where they were."""

import json
from base64 import b64encode
from pathlib import Path

import pytest

from nextcall.base.loops import hub
from tests.stored.record_lines import add_once
from tests.stored.recording import restore_outbox, start_as_recorded
from tests.waiting import until

FOLDERS = sorted(Path(__file__).parent.glob("format-*/lines"))
assert FOLDERS
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)


def test_a_recorded_export_and_outbox_go_on(shop, folder):
    s = shop.use("stored/line_jobs.py")
    shop.cli("import", folder / "export.jsonl", "--apply")
    restore_outbox(shop, folder)
    shop.open("fixed")
    shop.worker()
    assert shop.noted(2, "heard") == [["one", "paid", "from a row"], ["one", "shipped", "early"]]
    assert shop.noted(2, "outbox") == [5, 6]

    s.app.send(s.listen(), "ping", "new")
    assert shop.noted(3, "heard")[2] == ["agent", "ping", "new"]
    assert s.app.resume(s.deliver("direct", 2), key="direct") == 1
    assert shop.noted(3, "direct") == [2, 3, 4]
    s.app.resume(queue="held")
    assert sorted(shop.noted(3, "finished")) == ["keyed", "packed 1", "packed 2"]
    assert shop.notes("began") == []


def test_recorded_activities_go_on(shop, folder):
    s = shop.use("stored/line_jobs.py")
    s.metadata.create_all(s.engine)
    start_as_recorded(shop, folder)
    (waiting,) = until(lambda: s.app.list(kind="job", name="deliver"))
    assert hub().wait(add_once(s)) == waiting.id
    s.app.resume(queue="held")
    shop.worker()
    until(lambda: {"packed 1", "packed 2"} <= set(shop.notes("finished")))
    assert (shop.notes("began"), len(s.app.list(kind="job", name="deliver"))) == ([], 1)


def test_a_recorded_history_has_the_patch_for_a_paused_agents_lost_run(folder):
    patch = json.dumps(["lost while paused"], separators=(",", ":"))
    assert b64encode(patch.encode()).decode() in (folder / "histories.jsonl").read_text()
