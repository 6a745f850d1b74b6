"""The local Temporal server: the `temporal` program on a SQLite file, on loopback."""

import asyncio
import fcntl
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.testing import WorkflowEnvironment

from nextcall.base.errors import InvalidError, UnavailableError
from nextcall.base.loops import hub
from nextcall.base.processes import tethered
from nextcall.client.server import Server
from nextcall.model.names import STATE_ATTRIBUTE

_CLI = "1.9.1"
_OLDEST_SERVER = (1, 32)
_NO_OUTSIDE_CALLS = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
_INSTALL = f"install the Temporal CLI {_CLI} or later, and put it on PATH or pass --temporal"

SETTINGS = (
    # A cluster must not have this setting, but here no task queue can move to another node.
    "matching.enableFairness=true",
    "history.enableStandaloneActivityOperatorCommands=true",
    # Priority and fairness are exact only with one partition.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    # Otherwise no timer is shorter than about a second.
    'history.timerProcessorMaxTimeShift="10ms"',
)
PRAGMAS = ("journal_mode=WAL",)


def find_program(given: str | None = None) -> str:
    if given:
        if not shutil.which(given):
            raise InvalidError(f"there is no program {given}; {_INSTALL}")
        return given
    places = (os.environ.get("PATH"), str(Path(sys.executable).parent))
    found = [path for place in places if (path := shutil.which("temporal", path=place))]
    usable = [path for path in found if _server_version(path) >= _OLDEST_SERVER]
    return next(iter(usable or found), None) or _download()


def _download() -> str:
    """Download the `temporal` program, and return its path.

    The SDK has no call that only downloads, so we start its server in memory and stop it again.
    """
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "nextcall" / _CLI

    async def start_once() -> None:
        started = await WorkflowEnvironment.start_local(
            download_dest_dir=str(cache), dev_server_download_version=f"v{_CLI}"
        )
        await started.shutdown()

    if not any(cache.glob(f"temporal*{_CLI}")):
        cache.mkdir(parents=True, exist_ok=True)
        os.environ.update(_NO_OUTSIDE_CALLS)
        try:
            asyncio.run(start_once())
        except RuntimeError:
            why = f"no `temporal` program was found, and downloading it failed; {_INSTALL}"
            raise UnavailableError(why) from None
    return str(next(cache.glob(f"temporal*{_CLI}")))


def _server_version(program: str) -> tuple[int, int]:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    match = re.search(r"Server (\d+)\.(\d+)", said.stdout)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def _check_file(database: Path, version: tuple[int, int], program: str) -> None:
    """Refuse a file that another version of the server made.

    The server never migrates its file: it would start, and fail later.
    """
    try:
        # We open it read-only but not "immutable", which would ignore the data in the WAL.
        with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as db:
            made = divmod(db.execute("PRAGMA user_version").fetchone()[0], 1000)
    except sqlite3.DatabaseError as error:
        raise _cannot_use(database, error) from None
    if made not in ((0, 0), version):
        raise UnavailableError(
            f"{database} was made by Temporal server {made[0]}.{made[1]}, and {program} has "
            f"{version[0]}.{version[1]}, which cannot use it. Start with the earlier program "
            "(--temporal), run `nextcall export > jobs.jsonl`, move its folder away, start with "
            "this one, and run `nextcall import jobs.jsonl --apply`"
        )


def _cannot_use(database: Path, error: Exception) -> UnavailableError:
    return UnavailableError(
        f"cannot use {database}: {error}. Check that its disk has room and is writable. It holds "
        "your jobs together with the files beside it, so copy the whole folder before any repair"
    )


def _stamp(database: Path, version: tuple[int, int]) -> None:
    """Record in a new file which version of the server made it."""
    with closing(sqlite3.connect(database, timeout=10)) as db:
        if not db.execute("PRAGMA user_version").fetchone()[0]:
            db.execute(f"PRAGMA user_version = {version[0] * 1000 + version[1]}")
            db.execute("PRAGMA wal_checkpoint(FULL)")


def _check_free(port: int, option: str) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        raise InvalidError(
            f"port {port} is in use or not allowed; free it, or choose another with {option}"
        ) from None


def _acquire(lock: int, folder: Path) -> None:
    """Lock the folder, waiting briefly.

    The server holds the lock too, and takes a moment to exit after its `nextcall dev` was killed.
    """
    for _ in range(30):
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.1)
    raise InvalidError(f"another `nextcall dev` is using {folder}; stop it first")


@contextmanager
def serving(
    folder: Path,
    port: int,
    ui_port: int | None,
    *,
    program: str | None = None,
    namespace: str = "default",
    settings: Sequence[str] = SETTINGS,
    pragmas: Sequence[str] = PRAGMAS,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run the server on the file in `folder`, until the block ends or this process dies."""
    program = find_program(program)
    version, database = _server_version(program), folder / "temporal.db"
    if database.exists():
        _check_file(database, version, program)
    if version < _OLDEST_SERVER:
        raise UnavailableError(f"{program} is too old for queued jobs; {_INSTALL}")
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
            log = stack.enter_context((folder / "temporal.log").open("ab"))
            lock = stack.enter_context((folder / "lock").open("w"))
        except OSError as error:
            raise _cannot_use(database, error) from None
        _acquire(lock.fileno(), folder)
        _check_free(port, "--port")
        command = [program, "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port)]
        command += ["--db-filename", str(database)]
        command += [word for one in pragmas for word in ("--sqlite-pragma", one)]
        command += ["--namespace", namespace, "--log-level", "error"]
        command += ["--search-attribute", f"{STATE_ATTRIBUTE}=Keyword"]
        command += [word for one in settings for word in ("--dynamic-config-value", one)]
        if ui_port is None:
            command.append("--headless")
        else:
            _check_free(ui_port, "--ui-port")
            command += ["--ui-port", str(ui_port), "--ui-disable-news-fetch"]
        log.truncate(0)
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        streams["pass_fds"] = [lock.fileno()]
        environment = os.environ | _NO_OUTSIDE_CALLS
        # Very rarely the server crashes as it starts, and a second try then works.
        for _ in range(2):
            process = stack.enter_context(tethered(command, patience=5, env=environment, **streams))
            if (is_up := _set_up(process, port, namespace)) or process.poll() is None:
                break
        if not is_up:
            # A crash is followed by a long stack trace, so the cause is at the beginning.
            said = Path(log.name).read_text(errors="replace").strip()[:300]
            raise UnavailableError(f"the embedded Temporal did not start; see {log.name}. {said}")
        _stamp(database, version)
        yield process


def _set_up(process: "subprocess.Popen[bytes]", port: int, namespace: str) -> bool:
    """Wait for the server, and set the namespace's retention. Return False if it never answers."""
    server = Server(None, namespace, None)
    server.use_embedded(port)
    request = UpdateNamespaceRequest()
    request.config.workflow_execution_retention_ttl.FromTimedelta(timedelta(days=30))
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            hub().wait(server.rpc("update_namespace", request))
        except UnavailableError:
            time.sleep(0.1)
        else:
            return True
    return False
