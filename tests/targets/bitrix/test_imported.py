"""PHP agents that were imported from `b_agent`, on the stand-in site."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from nextcall import App, Call
from tests.waiting import until

JOBS = "targets/bitrix/imported_jobs.py"

COLUMNS = ("ID", "MODULE_ID", "NAME", "ACTIVE", "NEXT_EXEC", "AGENT_INTERVAL", "IS_PERIOD")


@pytest.fixture
def root(bitrix, tmp_path):
    (tmp_path / "php.toml").write_text('[bitrix]\nroot = "site"\nagents = ["act", "CMyModule::*"]')
    return bitrix.root


def after_one_run(root, *args, **options):
    app = App("shop")
    app.load(root.parent / "php.toml")
    with app.testing(raise_errors=False) as t:
        id = app.add(Call("act", *args), **{"every": "1m"} | options)
        t.advance()
        return app.get(id)


@pytest.mark.parametrize(
    ("args", "state", "said"),
    [
        (["throws"], "retrying", "LogicException: no stock"),
        (["dies"], "retrying", "dying words"),
        (["fatal"], "retrying", "memory size"),
        (["returns", True], "paused", "'1' is not one call"),
        (["returns", "act(time());"], "paused", "not a literal"),
        (["returns", "system('id');"], "paused", "system"),
        *((["returns", nothing], "finished", "") for nothing in ("", None, False)),
    ],
)
def test_how_a_php_agent_can_end(root, args, state, said):
    entry = after_one_run(root, *args)
    assert (entry.state, entry.call) == (state, Call("act", *args))
    assert said in (entry.last_error or "")


def test_a_secret_in_an_exception_is_not_stored(root, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "open sesame")
    error = after_one_run(root, "quotes", "DB_PASSWORD").last_error
    assert "refused ***" in error and "open sesame" not in error


def test_a_php_agent_runs_as_it_would_in_bitrix(root):
    value = {"z": [1.0, None, "it's ') \\ Привет"], "7": True}
    assert after_one_run(root, "echoes", value).call.args == ["echoes", value]
    assert after_one_run(root, "scope").call.args == [[False, "global", True, 0]]
    for every, wait in (("1m", 120), (0, 1)):
        entry = after_one_run(root, "waits", every=every)
        assert (entry.next_run - entry.last_run).total_seconds() == wait
    assert "module absent is not installed" in after_one_run(root, "x", group="absent").last_error


@pytest.mark.parametrize("check_agents", ["Y", "N"])
@pytest.mark.parametrize(("version", "has_user"), [("23.900.0", True), ("24.0.400", False)])
def test_an_agent_has_the_user_that_its_core_gives_and_its_background_jobs_run(
    root, bitrix, check_agents, version, has_user
):
    bitrix.configure(version=version, check_agents=check_agents)
    assert after_one_run(root, "scope").call.args == [[has_user, "global", True, 0]]
    assert after_one_run(root, "defers", ["note", ["sent"]]).last_error is None
    assert (bitrix.notes(), bitrix.log("errors")) == (["sent"], [])


@pytest.mark.parametrize("check_agents", ["Y", "N"])
@pytest.mark.parametrize(("how", "said"), [("throws", "no stock"), ("fatal", "memory size")])
def test_a_crash_after_the_agent_has_returned_is_reported_and_not_retried(
    root, bitrix, check_agents, how, said
):
    bitrix.configure(check_agents=check_agents)
    entry = after_one_run(root, "defers", ["act", [how]])
    assert (entry.state, entry.trouble, entry.call) == ("waiting", "failing", Call("act", "waits"))
    assert said in entry.last_error


def test_the_sites_logs_see_a_run_and_ours_has_its_output(root, bitrix, caplog):
    with caplog.at_level("INFO", "nextcall"):
        after_one_run(root, "waits")
    after_one_run(root, "throws")
    assert bitrix.log("agents") == [
        "start act('waits');",
        "finish act('waits'); act(\"waits\");",
        "start act('throws');",
    ]
    assert bitrix.log("errors") == ["no stock"]
    assert "act printed: some output" in caplog.messages


@pytest.mark.parametrize(("setting", "waits"), [("", [600, 600]), ('backoff = "4m"', [240, 480])])
def test_an_agent_that_fails_waits_as_under_bitrix(root, setting, waits):
    app, file = App("shop"), root.parent / "php.toml"
    file.write_text(f"{file.read_text()}\n{setting}")
    app.load(file)
    with app.testing(raise_errors=False) as t:
        app.add(Call("act", "throws"), every="1m")
        t.advance("21m")
    assert [round((b.at - a.at).total_seconds()) for a, b in pairwise(t.runs)] == waits


def test_a_periodic_agent_counts_its_own_period_from_its_planned_time(root):
    app, now = App("shop"), datetime(2040, 1, 1, tzinfo=UTC)
    app.load(root.parent / "php.toml")
    with app.testing(now=now) as t:
        id = app.add(
            Call("act", "waits"), every="1m", catch_up=True, at=now - timedelta(seconds=150)
        )
        t.advance()
        assert (len(t.runs), app.get(id).next_run) == (2, now + timedelta(seconds=90))


def test_a_site_in_windows_1251_gets_and_returns_text_in_it(root, bitrix):
    bitrix.configure(charset="windows-1251")
    assert after_one_run(root, "measures", "Привет").call.args == ["Привет", 6]


def test_an_exported_agent_counts_to_seven_in_php_and_unregisters(service, root, bitrix):
    service.use("no_jobs.py")
    service.spec = None
    (service.folder / "nextcall.toml").write_text(f'# Ours.\nname = "{service.name}"\n')
    (service.folder / "agents.tsv").write_text(
        "ID\tMODULE_ID\tNAME\tACTIVE\tNEXT_EXEC\tAGENT_INTERVAL\tIS_PERIOD\n"
        "7\tmy_module\tCMyModule::Agent007(1);\tY\t2020-01-01 00:00:00\t0\tY\n"
    )
    words = ("import", "agents.tsv", "--tz", "Europe/Moscow", "--pace", "1s", "--apply")
    assert "--root" in service.refused(*words)
    said = service.cli(*words, "--root", root).stdout
    assert said.endswith("DELETE FROM b_agent WHERE ID IN (7);\n")
    written = (service.folder / "nextcall.toml").read_text()
    assert written.startswith("# Ours.")
    (id,) = [entry["id"] for entry in until(lambda: service.json("list"))]
    service.worker()
    assert service.entry(id, state="finished").runs == 7
    assert bitrix.notes() == [f"greeting {count}" for count in range(1, 8)]
    assert "Stored 0 entries" in service.cli(*words).stdout
    assert (service.folder / "nextcall.toml").read_text() == written
    assert "allow it" in service.refused("add", "COther::run(1)", "--every", "24h")


def test_a_python_agent_takes_over_with_the_arguments_and_the_clock(service, root):
    service.use(JOBS)
    words = ("add", r"\CMyModule::Agent007(1)", "--group", "my_module", "--every", "24h")
    id = service.cli(*words).stdout.strip()
    slow = service.cli("add", 'act("sleeps");', "--every", "1h", "--timeout", "1s").stdout.strip()
    php = service.worker()
    before = service.entry(id, runs=1)
    until(lambda: service.app.get(slow).last_error == "timed out after 1s")
    service.stop(php)
    s = service.use(JOBS, ported=True)
    service.worker()
    assert s.app.get(id).next_run == before.next_run
    s.app.run_now(id)
    assert (service.entry(id, runs=2).schedule, service.notes()) == ("24h", [2])


def test_imported_rows_block_no_add_agent_and_go_back_as_they_have_become(service, shop):
    handing_over = r"""Shop::returns('first', 'Shop::again("it\'s \\\\ Привет");');"""
    for name in (handing_over, "Shop::once('done');", "Shop::again('twice');"):
        shop.add_agent(name, at="2020-01-01 00:00:00")
    rows = [COLUMNS, *([row[c] for c in COLUMNS] for row in shop.sql("SELECT * FROM b_agent"))]
    export = "".join("\t".join(row).replace("\\", "\\\\") + "\n" for row in rows)
    (service.folder / "agents.tsv").write_text(export)
    service.use("no_jobs.py")
    words = ("import", "agents.tsv", "--tz", "UTC")
    assert "none of this export's agents" in service.refused(*words, "--back")
    preview = service.json(*words, "--root", shop.root, "--apply")
    shop.sql(preview["sql"])
    shop.sql(preview["sql_back"])
    assert [row["NAME"] for row in shop.sql("SELECT NAME FROM b_agent")] == [r[2] for r in rows[1:]]
    shop.sql("UPDATE b_agent SET ID = ID - (SELECT MIN(ID) - 1 FROM b_agent)")
    shop.sql(preview["sql"])
    assert shop.add_agent("Shop::again('twice');", at="2090-01-01 00:00:00")
    service.drain()
    assert sorted(shop.notes()) == ["done", "first", "twice"]
    assert service.cli(*words, "--back").stdout.startswith("-- This is for MySQL")
    assert "--root" in service.refused(*words, "--back", "--apply")
    (shop.root / "cache-agents").touch()
    service.cli(*words, "--back", "--apply", "--root", shop.root)
    assert not (shop.root / "cache-agents").exists()
    shop.sql(service.cli(*words, "--back").stdout)  # Going back twice changes nothing.
    assert len(shop.sql("SELECT 1 FROM b_agent")) == 2
    shop.sql("UPDATE b_agent SET NEXT_EXEC = NOW() WHERE NEXT_EXEC < '2090-01-01'")
    shop.call("CAgent::ExecuteAgents")
    assert shop.notes()[3:] == ["it's \\ Привет"]
