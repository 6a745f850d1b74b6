"""A recorded batch finds its job that waited in a line, and a recorded chore finds parked jobs."""

from pathlib import Path

import pytest

from nextcall.base.loops import hub
from nextcall.client import pauses
from nextcall.model import names
from tests.stored.recording import rows, start_activity, start_as_recorded

FOLDERS = sorted(Path(__file__).parent.glob("format-*/held-up"))
assert FOLDERS
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.parent.name)


def check_that_the_batch_ends(shop):
    shop.app.resume(queue="held")
    shop.worker()
    assert shop.noted(1, "summary") == [[1, 1]]
    assert shop.notes("reviewed") == ["kept"]


def test_a_recorded_batch_counts_its_job(shop, folder):
    shop.use("stored/held_up_jobs.py")
    start_as_recorded(shop, folder)
    check_that_the_batch_ends(shop)


def test_a_recorded_export_keeps_the_job_behind_a_skipped_one(shop, folder):
    s = shop.use("stored/held_up_jobs.py")
    shop.cli("import", folder / "export.jsonl", "--apply")
    check_that_the_batch_ends(shop)
    s.app.send(s.review("skipped"), "approved again")
    assert shop.noted(2, "reviewed") == ["kept", "skipped"]


def test_a_recorded_chore_restarts_parked_jobs(shop, folder):
    s = shop.use("stored/held_up_jobs.py")
    s.app.pause(group="acme")
    s.app.add(s.review("parked"), group="acme")
    shop.drain()
    # This lifts the pause as a `resume` does that is interrupted before it restarts any job.
    hub().wait(pauses.set_group_paused(s.app.temporal().server, "shop", "acme", False))

    activities = rows(folder / "activities.jsonl")
    (chore,) = [
        row for row in activities if row["info"]["activityType"]["name"] == names.FIND_PARKED
    ]
    del chore["info"]["startDelay"]
    start_activity(shop, chore)
    shop.worker()
    assert shop.noted(1, "reviewed") == ["parked"]
