"""Following the `b_agent` table of a running site."""

import shlex
import shutil
import time
from datetime import datetime

import pytest

from nextcall import Call
from nextcall.targets.bitrix.rows import LEFT
from nextcall.targets.bitrix.watcher import NAME as WATCHER
from tests.link import Link
from tests.targets.bitrix.stand_in import SOURCE
from tests.waiting import until

LATER = "2090-01-01 00:00:00"


def follow(service, settings="", *, on="true", **choices):
    """Start a worker that follows the site. `settings` is TOML, and `choices` go to the jobs."""
    table = f'[bitrix]\nroot = "site"\nfollow = {on}\npoll = "1s"\n{settings}'
    (service.folder / "site.toml").write_text(table)
    service.use("targets/bitrix/following_jobs.py", **choices)
    return service.worker("--grace", "1s")


def agents(service):
    """By the ID of their row."""
    entries = service.app.list(kind="agent")
    return {entry.call.kwargs["row"]: entry for entry in entries if entry.name != WATCHER}


def agent(service, row, **expected):
    return service.entry(until(lambda: agents(service).get(row)).id, **expected)


def wait_for_polls(service, count=2):
    (watcher,) = until(lambda: service.app.list(name=WATCHER))
    until(lambda: service.app.get(watcher.id).runs >= watcher.runs + count)


def test_an_agent_that_php_adds_gets_its_seven_runs_once_each_and_its_row_goes(service, shop):
    follow(service)
    service.worker()
    row = shop.call("CAgent::AddAgent", "CMyModule::Agent007(1);")
    id = agent(service, row).id
    for runs in range(1, 7):
        service.entry(id, runs=runs)
        assert int(shop.row(row)["WAIT"]) > 86000
        shop.change(row, "NEXT_EXEC = NOW()")  # A day has passed.
    assert service.entry(id, state="finished").runs == 7
    assert shop.notes() == [f"greeting {count}" for count in range(1, 8)]
    assert shop.row(row) is None
    # Nothing blocks the next AddAgent of that name.
    for count in (1, 2):
        assert shop.add_agent("Shop::once('mail');")
        until(lambda: not shop.sql("SELECT 1 FROM b_agent"))
        assert shop.notes().count("mail") == count


def test_a_run_is_written_back_as_bitrix_would(service, shop):
    text = "it's \\ Привет'); --"
    shop.configure(charset="windows-1251")
    plain = shop.add_agent("Shop::again('x');")
    escaped = text.replace("\\", "\\\\").replace("'", "\\'")
    name = f"Shop::again('{escaped}');"
    shop.change(plain, f"NAME = CONVERT(X'{name.encode().hex()}' USING utf8mb4)")
    handing_over = shop.add_agent("Shop::returns('a', 'act(\"echoes\");');")
    periodic = shop.add_agent("act('waits');", "", periodic="Y", at=LATER)
    shop.change(periodic, "NEXT_EXEC = NOW() - INTERVAL 100 SECOND")
    planned = datetime.fromisoformat(shop.row(periodic)["NEXT_EXEC"])
    surroundings = shop.add_agent("act('scope');", "main")
    follow(service)
    for row in (plain, handing_over, periodic, surroundings):
        agent(service, row, runs=1, state="waiting")
    after = shop.row(plain)
    assert (after["NAME"], text in shop.notes()) == (name, True)
    assert (after["DATE_CHECK"], after["RUNNING"], after["RETRY_COUNT"]) == (None, "N", "0")
    last, following = (datetime.fromisoformat(after[c]) for c in ("LAST_EXEC", "NEXT_EXEC"))
    assert (following - last).total_seconds() == 3600
    assert abs(agent(service, plain).next_run.timestamp() - time.time() - int(after["WAIT"])) < 10
    assert agent(service, handing_over).name == "b_agent:act"
    following = datetime.fromisoformat(shop.row(periodic)["NEXT_EXEC"])
    assert (following - planned).total_seconds() == 7200
    seen = "".join(shop.row(surroundings)["NAME"].split())
    assert seen == "act(array(0=>false,1=>'global',2=>true,3=>0,));"


def test_what_the_site_does_to_its_rows_takes_effect(service, shop):
    edited, switched, removed, held = (
        shop.add_agent(f"Shop::again('{what}');", at=LATER) for what in "abcd"
    )
    uninstalled = shop.add_agent("CMyModule::Agent007(1);", "my_module", at="9999-12-31 00:00:00")
    follow(service)
    until(lambda: len(agents(service)) == 5)
    service.app.pause(agent(service, held).id)
    shop.change(held, "NEXT_EXEC = NOW()")
    shop.change(edited, "NAME = 'Shop::again(\"new\");', NEXT_EXEC = NOW(), AGENT_INTERVAL = 90")
    shop.change(switched, "ACTIVE = 'N', NEXT_EXEC = NOW()")
    shop.call("CAgent::RemoveAgent", "Shop::again('c');", "shop")
    shop.call("CAgent::RemoveModuleAgents", "my_module")
    agent(service, edited, runs=1, schedule="1m30s")
    agent(service, switched, state="paused")
    until(lambda: not agents(service).keys() & {removed, uninstalled})
    assert shop.notes() == ["new"]
    shop.change(switched, "ACTIVE = 'Y'")
    agent(service, switched, runs=1)
    # An operator's pause stays, and an operator may ask for a run ahead of its time.
    assert agents(service)[held].state == "paused"
    service.app.run_now(agent(service, edited).id)
    agent(service, edited, runs=2)
    assert shop.notes() == ["new", "b", "new"]


def test_rows_run_side_by_side_and_keep_what_changed_during_the_run(service, shop):
    nexts = {"renamed": "f();", "reborn": "", "moved": "f();", "off": "f();", "gone": "f();"}
    rows = {
        what: shop.add_agent(f"Shop::slow('{what}', '{next}');") for what, next in nexts.items()
    }
    follow(service)
    until(lambda: len(shop.notes()) == len(rows))
    ids = [entry.id for entry in agents(service).values()]
    shop.change(rows["renamed"], "NAME = UPPER(NAME), AGENT_INTERVAL = 7200")
    shop.change(rows["reborn"], "NAME = 'g();'")
    shop.change(rows["moved"], f"NEXT_EXEC = '{LATER}'")
    shop.change(rows["off"], "ACTIVE = 'N'")
    shop.sql(f"DELETE FROM b_agent WHERE ID = {rows['gone']}")
    wait_for_polls(service)
    shop.open_gate()
    for id in ids:
        service.entry(id, runs=1, last_error=None)
    after = {what: shop.row(row) for what, row in rows.items()}
    assert after["renamed"]["NAME"] == "SHOP::SLOW('RENAMED', 'F();');"
    assert int(after["renamed"]["WAIT"]) > 7000
    assert (after["reborn"]["NAME"], after["reborn"]["DATE_CHECK"]) == ("g();", None)
    assert (after["moved"]["NAME"], after["moved"]["NEXT_EXEC"]) == ("f();", LATER)
    assert (after["off"]["NAME"], after["off"]["ACTIVE"], after["gone"]) == ("f();", "N", None)


@pytest.mark.parametrize("lock", ["agent", "agents AND IS_PERIOD='N' "])
def test_nothing_runs_twice_beside_bitrixs_own_runner(service, shop, lock):
    shop.configure(lock=lock)
    for what in "abcdef":
        shop.add_agent(f"Shop::count('{what}', 1, 6);")
    follow(service)
    until(shop.notes)
    shop.start_runner()
    until(lambda: not shop.sql("SELECT 1 FROM b_agent"))
    assert sorted(shop.notes()) == [f"{what} {step}" for what in "abcdef" for step in range(1, 7)]
    assert {script for _, script, _ in shop.ledger()} == {"runner.php", "cron.php"}


def test_a_claim_is_kept_through_a_long_run_and_given_back_when_the_worker_dies(service, shop):
    row = shop.add_agent("Shop::slow('long', '');")
    worker = follow(service, renew_every=1, may_stop_renewing=True)
    shop.noted("long")
    claimed = shop.row(row)
    assert (claimed["RUNNING"], claimed["RETRY_COUNT"]) == ("Y", None)
    assert 540 < int(claimed["CLAIM"]) <= 600
    shop.change(row, "DATE_CHECK = NOW() + INTERVAL 60 SECOND")
    until(lambda: int(shop.row(row)["CLAIM"]) > 540)
    shop.start_runner()
    shop.wait_for_runner()
    assert shop.notes() == ["long"]
    # A worker that is killed in the middle of a renewal leaves its claim to lapse instead.
    service.open("renew no more")
    service.noted(1, "not renewing")
    worker.kill()
    until(lambda: len(shop.notes()) == 2)
    assert [script for _, script, _ in shop.ledger()] == ["runner.php", "cron.php"]


def test_a_run_is_ended_before_a_claim_that_cannot_be_renewed_lapses(service, shop):
    row = shop.add_agent("Shop::slow('long', '');")
    worker = follow(service, renew_every=1, claim_for=3)
    shop.noted("long")
    id = agent(service, row).id
    (shop.root / "bitrix/php_interface/init.php").write_text("<?php die('a bad deploy');")
    service.entry(id, trouble="failing")
    assert "ended before Bitrix could repeat it: cannot renew" in worker.log()
    shutil.copy(SOURCE / "bitrix/php_interface/init.php", shop.root / "bitrix/php_interface")


def is_far(entry):
    return entry.next_run and entry.next_run.timestamp() > time.time() + 400


def is_held(shop, row):
    after = shop.row(row)
    return after["RUNNING"] == "N" and int(after["CLAIM"] or 0) > 500


def test_a_failure_shows_and_neither_we_nor_bitrix_repeat_it_for_ten_minutes(service, shop):
    causes = {"throws": "no stock", "dies": "dying words", "fatal": "memory", "sleeps": "timed out"}
    rows = {shop.add_agent(f"act('{how}');", ""): said for how, said in causes.items()}
    rows[shop.add_agent("f();", "absent")] = "absent is not installed"
    follow(service, 'timeout = "3s"')
    for row, said in rows.items():
        assert said in agent(service, row, trouble="failing").last_error
        until(lambda row=row: is_held(shop, row))
        until(lambda row=row: is_far(agent(service, row)))
    shop.call("CAgent::ExecuteAgents")
    assert len(shop.log("agents")) == len(rows)
    assert shop.sql("SELECT 1 FROM b_agent WHERE RETRY_COUNT OR LAST_EXEC") == []
    assert [problem.kind for problem in service.app.status().problems] == ["failing"] * len(rows)
    # An operator can end the wait, here or in the table.
    throwing, dying, *_ = rows
    service.app.run_now(agent(service, throwing).id)
    shop.change(dying, "DATE_CHECK = NULL")
    until(lambda: len(shop.log("agents")) == len(rows) + 2)


def test_our_retries_and_deploys_never_get_a_row_switched_off(service, shop):
    shop.configure(version="23.650.0", check_agents="Y")
    flaky, slow = shop.add_agent("Shop::flaky();"), shop.add_agent("Shop::slow('slow', 'f();');")
    shop.sql("UPDATE b_agent SET RETRY_COUNT = 2")
    worker = follow(service, 'backoff = "1s"')
    until(lambda: shop.notes().count("flaky") >= 3 and "slow" in shop.notes())
    service.stop(worker)
    # A run that a deploy interrupts has not failed, so its row is free at once.
    until(lambda: shop.row(slow)["DATE_CHECK"] is None)
    until(lambda: int(shop.row(flaky)["CLAIM"] or 0) <= 0)
    shop.open_gate()
    shop.call("CAgent::ExecuteAgents")
    assert len(shop.sql("SELECT 1 FROM b_agent WHERE ACTIVE = 'Y' AND LAST_EXEC")) == 2


def test_a_failure_under_bitrixs_runner_shows_until_the_row_has_run_well(service, shop):
    row = shop.add_agent("Shop::flaky();")
    shop.call("CAgent::ExecuteAgents")
    shop.change(row, "DATE_CHECK = DATE_CHECK - INTERVAL 1 MINUTE")  # A minute has passed.
    worker = follow(service)
    agent(service, row, trouble="failing")
    (problem,) = service.app.status().problems
    assert f"Bitrix began row {row} of b_agent and has not finished it" in problem.why
    # Bitrix's run may still be going on, so not even an operator gets one beside it.
    waiting = until(lambda: is_far(entry := agent(service, row)) and entry)
    service.app.run_now(waiting.id)
    until(lambda: service.app.get(waiting.id).last_run > waiting.last_run)
    service.stop(worker)
    shop.open_gate()
    shop.change(row, "DATE_CHECK = NULL")
    shop.call("CAgent::ExecuteAgents")
    service.worker()
    agent(service, row, state="waiting", last_error=None)
    assert [script for _, script, _ in shop.ledger()] == ["page.php"] * 2


def test_an_outcome_is_written_once_the_database_is_back(service, shop):
    once, again = (shop.add_agent(f"Shop::slow('x', '{next}');") for next in ("", "f();"))
    port = shop.settings["port"]
    with Link(f"127.0.0.1:{port}") as link:
        shop.configure(port=int(link.address.rpartition(":")[2]))
        try:
            follow(service)
            until(lambda: len(shop.notes()) == 2)
            link.cut()
            shop.open_gate()
            for row in (once, again):
                agent(service, row, trouble="failing")
            link.mend()
            until(lambda: shop.row(once) is None and shop.row(again)["NAME"] == "f();")
            assert (shop.row(again)["DATE_CHECK"], shop.row(again)["RUNNING"]) == (None, "N")
            until(lambda: [entry.name for entry in agents(service).values()] == ["b_agent:f"])
            until(lambda: service.app.status().healthy)
            assert shop.notes() == ["x", "x"]
        finally:
            shop.configure(port=port)


def test_the_commands_know_a_followed_agent_by_its_rows_call(service, shop):
    row = shop.add_agent("Shop::again('x');", at=LATER)
    shop.add_agent("Shop::again('y');", at=LATER)
    crashing = shop.add_agent("act('defers', ['act', ['throws']]);", "")
    worker = follow(service)
    until(lambda: len(agents(service)) == 3)
    assert "background jobs may be lost" in agent(service, crashing, runs=1).last_error
    until(lambda: service.app.runs(agent(service, crashing).id))
    (ran,) = service.app.runs(agent(service, crashing).id)
    assert (ran.outcome, "no stock" in ran.error) == ("ok", True)
    shown = [line.split()[0] for line in service.cli("list").stdout.splitlines()[1:]]
    assert sorted(shown) == ["Shop::again('x');", "Shop::again('y');", "act('waits');", WATCHER]
    assert "run: nextcall run-now b_agent:act" in service.refused("call", "b_agent:act")
    advice = service.refused("call", 'shop::again("x")').partition("run: nextcall ")[2]
    service.cli(*shlex.split(advice))
    agent(service, row, runs=1)
    assert len(until(lambda: service.json("runs", "Shop::again('x');"))) == 1
    assert "2 entries are named" in service.refused("run-now", "Shop::again")
    assert [problem.kind for problem in service.app.status().problems] == ["failing"]
    assert "act printed: some output" in worker.log() and f"{WATCHER} ran" not in worker.log()


def test_any_other_row_is_left_to_bitrix_and_shown(service, shop):
    computed = shop.add_agent("Shop::once(strtolower('LEFT'));", at=LATER)
    unended = shop.add_agent("Shop::once('unended')", at="2020-01-01 00:00:00")
    turning = shop.add_agent("Shop::returns('ours', 'Shop::once(1 + 1);');", interval=0)
    shop.add_agent("CMyModule::Agent007(1);", "my_module")
    shop.add_agent("act('throws');")
    new = shop.add_agent("Shop::once(time());")
    worker = follow(service, 'modules = ["shop"]\nagents = ["shop::*"]')
    assert "not a literal" in agent(service, computed, state="paused").call.kwargs["why"]
    assert "no final `;`" in agent(service, unended, trouble="paused by an error").last_error
    until(lambda: (entry := agents(service).get(turning)) and entry.name == LEFT)
    assert agents(service).keys() == {computed, unended, turning, new}
    (problem,) = service.app.status().problems
    assert f"row {unended} of b_agent is left to Bitrix" in problem.why
    assert f"row {computed} of b_agent is left to Bitrix" in worker.log()
    assert shop.notes() == ["ours"]
    assert (
        len(shop.sql("SELECT 1 FROM b_agent WHERE LAST_EXEC IS NULL AND DATE_CHECK IS NULL")) == 5
    )


def test_only_the_call_that_the_row_holds_can_run(service, shop):
    row = shop.add_agent("Shop::again('held');", at=LATER)
    worker = follow(service)
    entry = agent(service, row)
    forged = Call(entry.name, row=row, call="Shop::once('forged');", due=0)
    service.app.pause(name=WATCHER)
    service.stop(worker)  # The watcher may be in the middle of a run, which would undo the forgery.
    shop.change(row, "NEXT_EXEC = NOW()")
    service.app.update(entry.id, call=forged, delay=0)
    service.worker()
    service.entry(entry.id, state="retrying", runs=0)
    assert "forged" not in shop.notes()


def test_an_idle_site_is_booted_once_a_poll_even_with_intervals_of_0_and_1(service, shop):
    rows = [
        shop.add_agent("Shop::again('zero');", interval=0, periodic="Y"),
        shop.add_agent("Shop::again('one');", interval=1),
    ]
    follow(service)
    service.worker()
    for row in rows:
        entry = agent(service, row, runs=1, state="waiting", schedule="1m")
        assert 55 < (entry.next_run - entry.last_run).total_seconds() < 70
    began, before = time.monotonic(), shop.boots()
    wait_for_polls(service, 3)
    assert shop.boots() - before <= time.monotonic() - began + 1
    assert sorted(shop.notes()) == ["one", "zero"]


def test_what_following_left_behind_runs_no_php(service, shop):
    row = shop.add_agent("Shop::again('x');", interval=0)
    worker = follow(service, 'pace = "1s"')
    until(lambda: len(shop.notes()) >= 2)
    service.stop(worker)
    until(lambda: not shop.row(row)["DATE_CHECK"])
    before = shop.boots()
    follow(service, 'agents = ["Shop::*", "b*"]', on="false")
    until(lambda: not agents(service))
    wait_for_polls(service, 1)
    assert shop.boots() == before
