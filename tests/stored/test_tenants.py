"""Mixed packs and paused groups that were recorded still run."""

from pathlib import Path

import pytest

from tests.stored.record_tenants import GROUPS
from tests.stored.recording import start_as_recorded
from tests.waiting import until

FOLDERS = sorted(Path(__file__).parent.glob("format-*/tenants"))
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)


def check_that_it_all_runs(shop):
    """The group `cargo` is paused by now."""

    def worked():
        return sorted(name for name, _ in shop.notes("worked"))

    shop.open("fixed")
    shop.worker()
    until(lambda: worked() == ["waiting acme", "waiting bolt"])
    until(lambda: [entry.group for entry in shop.app.list(state="dead")] == list(GROUPS))
    assert shop.app.resume(state="dead", group="bolt") == 1
    shop.app.resume(group="cargo")
    until(lambda: worked() == ["fatal bolt", "parked", *(f"waiting {one}" for one in GROUPS)])


def test_recorded_activities_run(shop, folder):
    shop.app.pause(group="cargo")
    start_as_recorded(shop, folder)
    check_that_it_all_runs(shop)


def test_a_recorded_export_runs(shop, folder):
    shop.cli("import", folder / "export.jsonl", "--apply")
    check_that_it_all_runs(shop)
