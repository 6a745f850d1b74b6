"""The watcher on the test clock, with a table that needs no PHP."""

import pytest

from nextcall import Call, current
from nextcall.targets.bitrix.site import Site
from nextcall.targets.bitrix.watcher import NAME as WATCHER
from tests.targets.tables import load

FOLLOW = '[bitrix]\nroot = "absent"\nfollow = true'


@pytest.fixture
def row(monkeypatch):
    """The site's only row. It has always just run, and is due in a day."""
    row = {"id": 1, "module": "sale", "text": "CSale::Agent(1);", "sort": 100}

    def list_rows(site, request):
        now = int(current().now())
        times = {"now": now, "last_exec": now - 10, "next_exec": now + 86400, "date_check": 0}
        flags = {"active": True, "running": False, "periodic": False}
        return {"rows": [row | times | flags | {"interval": 86400}]}

    monkeypatch.setattr(Site, "ask", list_rows)
    return row


def test_the_watcher_outlasts_a_deploy_and_then_ends_if_nobody_follows(tmp_path):
    app = load(tmp_path, '[bitrix]\nroot = "absent"')
    with app.testing() as t:
        id = app.add(Call(WATCHER, queue="default"))
        t.advance("4m")
        assert app.get(id).state == "waiting"
        t.advance("2m")
        assert app.get(id).state == "finished"


def test_the_watcher_looks_again_soon_however_long_the_site_is_down(tmp_path):
    app = load(tmp_path, FOLLOW)
    with app.testing(raise_errors=False) as t:
        id = app.add(Call(WATCHER, queue="default"))
        t.advance("3m")
        entry = app.get(id)
    assert round((entry.next_run - entry.last_run).total_seconds()) == 15


def test_resuming_a_module_raises_no_alarm_for_a_row_that_bitrix_runs_on_time(tmp_path, row):
    row["text"] = "$x = new A; $x->run();"
    app = load(tmp_path, FOLLOW)
    with app.testing(raise_errors=False) as t:
        app.add(Call(WATCHER, queue="default"))
        t.advance("1m")
        app.resume(group="sale")
        t.advance("3m")
        assert app.status().problems == []
        assert [entry.state for entry in app.list(group="sale")] == ["paused"]


def test_a_paused_agent_takes_its_rows_new_priority_only_once_it_is_resumed(tmp_path, row):
    app = load(tmp_path, FOLLOW)
    with app.testing() as t:
        app.add(Call(WATCHER, queue="default"))
        t.advance("1m")
        app.pause(id := app.list(group="sale")[0].id)
        row["sort"] = 200
        t.advance("3m")
        assert [(entry.id, entry.state) for entry in app.list(group="sale")] == [(id, "paused")]
        app.resume(id)
        t.advance("3m")
        (entry,) = app.list(group="sale")
        assert (entry.id, entry.state) == (f"{id}-priority-2", "waiting")
