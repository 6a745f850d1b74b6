"""The embedded server that `nextcall dev` runs, with the demo."""

import hashlib
import os
import shutil
import signal
import socket
import sqlite3
import urllib.request
from contextlib import closing

import pytest

from nextcall import App, Call, UnavailableError, embedded
from tests.servers.ports import free_port, is_listening
from tests.support import ROOT
from tests.waiting import until

pytestmark = pytest.mark.embedded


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


@pytest.mark.long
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


def program_that_crashes(folder, times):
    """Stands in for `temporal`, and crashes the first `times` times that it is to serve."""
    (path := folder / "temporal").write_text(f"""#!/bin/sh
if [ "$1" = server ] && echo >> "$0.tries" && [ "$(wc -l < "$0.tries")" -le {times} ]; then
    echo "panic: the cause"; yes "a frame of its stack" | head -100; exit 2
fi
exec "{embedded.find_program()}" "$@"
""")
    path.chmod(0o755)
    return str(path)


def test_a_server_that_crashes_as_it_starts_gets_a_second_try(alone):
    program, port = program_that_crashes(alone.folder, times=1), alone.server.port
    with embedded.serving(alone.folder / "data", port, None, program=program):
        assert App("shop", address=alone.address).list() == []


def test_after_a_second_crash_the_error_names_the_cause(tmp_path):
    program = program_that_crashes(tmp_path, times=2)
    serving = embedded.serving(tmp_path / "data", free_port(), None, program=program)
    with pytest.raises(UnavailableError, match="panic: the cause"), serving:
        pass
