"""The command line, the embedded server and the demo."""

import hashlib
import os
import shutil
import signal
import socket
import sqlite3
import urllib.request
from contextlib import closing

import pytest

from nextcall import App, Call
from tests.support import ROOT, free_port, is_listening, until

CODE = """
@app.agent(every="1h")
def sync(shop: str, cursor: int = 0) -> Call:
    return sync(shop, cursor + 1)

@app.agent(every=0)
def reindex(after_id: int = 0) -> Call | None:
    current().progress(after_id, total=10)
    if after_id == 5:
        hold()
    return reindex(after_id + 1) if after_id < 10 else None

@app.job(attempts=1)
def shout(text: str):
    raise ValueError(text)
"""


@pytest.fixture
def laptop(alone):
    """A folder with the demo in it, and no Temporal configured."""
    shutil.copy(ROOT / "examples" / "shop.py", alone.folder)
    alone.spec, alone.env = None, {"TEMPORAL_ADDRESS": ""}
    alone.ports = ["--port", alone.server.port, "--ui-port", free_port()]

    def dev():
        process = alone.spawn("-m", "nextcall", "dev", "--app", "shop:app", *alone.ports)
        until(lambda: " serves " in process.log() or process.poll() is not None)
        return process

    alone.dev = dev
    return alone


def test_the_demo_runs_goes_on_after_a_restart_and_leaves_no_process(laptop):
    dev = laptop.dev()
    address = f"http://127.0.0.1:{laptop.ports[-1]}"
    assert address in dev.log()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as page:
        assert page.status == 200
    until(lambda: "agent007 finished and unregistered" in dev.log())
    assert dev.log().count("Hello!") == 7
    assert {e["name"] for e in laptop.json("list")} == {"sync_orders", "reindex", "clear_cache"}
    laptop.cli("resume", "send_mail")
    until(lambda: "Sent mail to full-inbox" in dev.log())
    assert "another `nextcall dev`" in laptop.refused("dev", "--port", free_port())
    before = laptop.json("show", "reindex")["runs"]
    dev.send_signal(signal.SIGINT)
    assert (dev.wait(60), is_listening(laptop.server.port)) == (0, False)

    dev = laptop.dev()
    assert laptop.json("show", "reindex")["runs"] >= before > 0
    until(lambda: "berlin: fetched" in dev.log())
    assert "berlin: fetched orders 1 to" not in dev.log() and "Hello!" not in dev.log()
    dev.kill()
    until(lambda: not is_listening(laptop.server.port))


def test_dev_names_the_fix_for_a_port_in_use_or_a_missing_program(laptop):
    words = ["dev", "--app", "shop:app", *laptop.ports]
    assert "install the Temporal CLI" in laptop.refused(*words, "--temporal", "./absent")
    with socket.create_server(("127.0.0.1", laptop.server.port)):
        assert "--port" in laptop.refused(*words)


def test_a_file_from_another_server_version_is_refused_and_untouched(laptop):
    laptop.server.folder = laptop.folder / ".nextcall"
    laptop.server.start().kill()
    path = laptop.server.folder / "temporal.db"
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1032,)
        db.execute("PRAGMA user_version = 1030")
    before = hashlib.sha256(path.read_bytes()).digest()
    said = laptop.refused("dev", "--app", "shop:app", *laptop.ports, status=1)
    assert "1.30" in said and "nextcall export" in said
    assert hashlib.sha256(path.read_bytes()).digest() == before


def test_every_verb_by_id_name_call_or_filter(service):
    service.write(CODE)
    id = service.cli("add", "sync('a')", "--group", "g", "--every", "2h").stdout.strip()
    service.cli("pause", "sync")
    service.cli("add", "sync(shop='b')", "--at", "2099-01-01T00:00Z")
    assert "2 entries" in service.refused("resume", "sync")
    assert "Would resume 1 entry" in service.cli("resume", "--name", "sync", "--dry-run").stdout
    service.cli("update", id, "--call", "sync('a', 7)", "--clear", "every")
    service.cli("run-now", "sync", "--group", "g")
    service.drain()
    shown = service.json("--app", "service.py", "show", id)
    assert (shown["state"], shown["schedule"], shown["runs"]) == ("paused", "1h", 1)
    assert shown["call"] == {"name": "sync", "args": [], "kwargs": {"shop": "a", "cursor": 8}}
    assert "Removed 1 entry" in service.cli("remove", "sync('b')").stdout
    assert "sync(shop='a', cursor=8)" in service.cli("list").stdout


def test_follow_shows_progress_survives_ctrl_c_and_picks_up_again(service):
    s = service.write(CODE)
    service.worker()
    words = ("-m", "nextcall", "add", "reindex(after_id=0)", "--follow")
    for _ in range(2):
        following = service.spawn(*words)
        until(lambda following=following: "5 of 10" in following.log())
        if len(service.processes) == 2:
            following.send_signal(signal.SIGINT)
            assert following.wait(30) == 0 and "goes on" in following.log()
    service.open()
    assert following.wait(60) == 0
    assert s.app.get(s.reindex()).runs == 11


def test_users_text_stays_text_in_the_terminal_and_the_log(service):
    s = service.write(CODE)
    s.app.add(s.shout("[red]x[/blue]\x1b[2J\nINFO forged"), group="[/b]")
    log = service.drain().log()
    until(lambda: s.app.list(state="dead"))
    shown = service.cli("list", "--state", "dead").stdout + service.cli("show", "shout").stdout
    assert "[red]x[/blue]" in shown
    assert "\x1b" not in shown + log and "\nINFO forged" not in log


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["add", "sync(1)"], "sync(shop=)"),
        (["add", "snyc('a')"], "did you mean 'sync'"),
        (["add", "sync(open('x'))"], "literal"),
        (["add", "sync('a')", "--every", "15"], "no unit"),
        (["add", "sync('a')", "--at", "2027-01-01 09:00"], "no time zone"),
        (["add", "sync('a')", "--evry", "1h"], "--evry"),
        (["remove"], "filters"),
        (["worker", "mial"], "no queue 'mial'"),
        (["list", "--app", "absent:app"], "cannot import absent"),
        (["list", "--app", "service:nope"], "no App named"),
        (["list", "--app", "absent.toml"], "absent.toml: No such file"),
        (["next", "0 0 30 2 *"], "never fires"),
        (["import", "absent.csv"], "absent.csv: No such file"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_status_2(alone, words, said):
    alone.write(CODE)
    assert said in alone.refused(*words)


def test_no_server_is_exit_status_1_and_next_needs_none(alone):
    alone.write(CODE)
    assert "nextcall dev" in alone.refused("list", status=1)
    words = ["next", "30 2 * * *", "--tz", "Europe/Berlin", "--after", "2027-03-28", "--count", "2"]
    assert alone.json(*words) == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]


def test_help_and_the_facade_load_only_what_they_need(service):
    def loaded(code):
        names = service.python("-c", f"{code}\nimport sys; print(*sys.modules)").stdout.split()
        return {name.removeprefix("nextcall.") for name in names}

    assert not {"temporalio", "pydantic"} & loaded("from nextcall.cli import run; run(['--help'])")
    service.write(CODE)
    heavy = {
        "worker",
        "cli",
        "running",
        "activities",
        "workflows",
        "web",
        "cyclopts",
        "rich",
        "django",
    }
    assert not heavy & loaded("from service import *; app.add(sync('a'))")
    assert "--drain" in service.python(ROOT / "worker.py", "--help").stdout


def test_add_says_what_it_made_and_that_a_schedule_is_a_second_one(service):
    service.write(CODE + "\n@app.cron('0 3 1 1 *')\ndef weekly(): ...")
    assert "an agent, which runs every 1h" in service.cli("add", "sync('a')").stderr
    said = service.cli("add", "weekly()", "--key", "rerun").stderr
    assert "until it is removed" in said and "a second schedule" in said and "run-now" in said


def test_a_database_whose_last_checkpoint_was_cut_short_still_opens(laptop):
    """A full disk leaves the file shorter than its header says, with the rest in the WAL."""
    laptop.server.folder = laptop.folder / ".nextcall"
    laptop.server.start()
    id = App("shop", address=laptop.address).add(Call("send_mail", to="ada"), key="k", delay="1h")
    path = laptop.server.folder / "temporal.db"
    with closing(sqlite3.connect(path, timeout=10)) as db:
        db.execute("CREATE TABLE filler AS SELECT zeroblob(100000)")
        laptop.server.kill()
        wal = path.with_suffix(".db-wal").read_bytes()
        size = path.stat().st_size
    os.truncate(path, size)
    path.with_suffix(".db-wal").write_bytes(wal)
    without_wal = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)
    with closing(without_wal), pytest.raises(sqlite3.DatabaseError, match="malformed"):
        without_wal.execute("PRAGMA user_version")
    laptop.dev()
    assert laptop.json("show", id)["state"] == "waiting"
