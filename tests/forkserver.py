"""Starts Python programs by forking a process that has already imported nextcall.

Imports take most of the time of a command, and the tests run hundreds of commands. Each program
still imports its app, has its own session, folder and environment, waits for its threads and runs
its exit handlers. A worker's first job process is forked too: see `spare.py`.

This file is both sides: `start` runs in the tests, and `main` in the fork server.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

PRELOADED = (
    "croniter",
    "multiprocessing.spawn",
    "nextcall.activities.dispatch",
    "nextcall.cli.entries",
    "nextcall.cli.import_export",
    "nextcall.cli.schedules",
    "nextcall.cli.serving",
    "nextcall.cli.status",
    "nextcall.cli.viewing",
    "nextcall.client.store",
    "nextcall.targets.file",
    "nextcall.worker.child.main",
    "nextcall.worker.supervisor",
    "rich.console",
    "rich.table",
    "temporalio.envconfig",
    "tests.spare",
)

# The tests of the outboxes and of Django ask for these too.
DATABASE_LIBRARIES = (
    "django.core.management.commands.migrate",
    "django.test",
    "psycopg",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.ext.asyncio",
)

# These variables are read at start-up or on import, so a fork comes too late to change them.
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "NEXTCALL_LOST_AFTER")


class Process:
    """A forked program, with the methods of `subprocess.Popen` that wait for it and signal it."""

    def __init__(self, args, channel):
        self.args, self.returncode = args, None
        self._channel = channel
        self.pid = self._receive_number()

    def _receive_number(self):
        received = self._channel.recv(4, socket.MSG_WAITALL)
        assert received, "the fork server has died"
        return int.from_bytes(received, signed=True)

    def _wait(self, timeout):
        if self.returncode is None and select.select([self._channel], [], [], timeout)[0]:
            self.returncode = self._receive_number()
            self._channel.close()
        return self.returncode

    def poll(self):
        return self._wait(0)

    def wait(self, timeout=None):
        if self._wait(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(args, *, cwd, env, stdout, stderr, libraries=()):
    """Like `Popen` with a new session, for `python -m MODULE ...` or `python SCRIPT ...`.

    `libraries` names more modules that the program should find already imported.
    """
    read_at_start = frozenset(item for item in env.items() if item[0].startswith(READ_AT_START))
    ours, theirs = socket.socketpair()
    with theirs:
        descriptors = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
        socket.send_fds(_server(read_at_start, libraries), [b"."], descriptors)
    request = {"words": args[1:], "cwd": str(cwd), "env": env}
    ours.sendall(json.dumps(request).encode() + b"\n")
    return Process(args, ours)


@functools.cache
def _server(variables, libraries):
    """The socket of a fork server with these variables. The server exits when that closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(theirs.fileno()), *libraries],
            env=dict(variables),
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(ours.close)  # The last to be registered is the first to be called.
    return ours


def main():
    exit_status = []
    atexit.register(_exit_without_teardown, exit_status)  # The first is the last to be called.
    _preload(libraries=sys.argv[2:])
    gc.freeze()  # Otherwise each program's first collection would copy all this memory.
    reply, stdout, stderr = _fork_for_each_request(socket.socket(fileno=int(sys.argv[1])))
    with socket.socket(fileno=reply) as channel, channel.makefile("rb") as reader:
        request = json.loads(reader.readline())
        _fork_and_report_the_exit(channel)
        os.setsid()
        _send_number(channel, os.getpid())
    for given, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(given, standard)
        os.close(given)
    try:
        _run(**request)
    except SystemExit as ending:
        exit_status.append(ending.code or 0)
        raise
    exit_status.append(0)


def _exit_without_teardown(exit_status):
    """Freeing every object would copy all our memory, which takes longer than most commands."""
    if exit_status and isinstance(exit_status[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status[0])


def _preload(libraries):
    """Import the modules, and build the validators that every worker and most commands need."""
    from nextcall.activities import dispatch
    from nextcall.model import records
    from nextcall.model.agents.record import AgentRecord
    from nextcall.model.crons.record import CronRecord
    from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat
    from nextcall.model.jobs.record import JobRecord

    for name in (*PRELOADED, *libraries):
        importlib.import_module(name)
    shapes = (AgentRecord, CronRecord, JobRecord, JobHeartbeat, Ended)
    for shape in (*shapes, dispatch._Input):
        records.adapter(shape)


def _fork_for_each_request(requests):
    """Returns only in a child, with the descriptors that its request came with."""
    with requests:
        while descriptors := socket.recv_fds(requests, 1, 3)[1]:
            if os.fork() == 0:
                return descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            _reap_children()
    sys.exit()


def _reap_children():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_and_report_the_exit(channel):
    """Returns only in the child. Only a parent can learn an exit status, so one stays behind."""
    if child := os.fork():
        try:
            _send_number(channel, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        finally:
            os._exit(0)


def _send_number(channel, number):
    channel.sendall(number.to_bytes(4, signed=True))


def _run(words, cwd, env):
    from tests import spare

    if "worker" in words[:3] and spare.fork():
        return
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if words[0] == "-m":
        sys.argv = words[1:]
        sys.path.insert(0, cwd)
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path.insert(0, os.path.dirname(os.path.abspath(words[0])))
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    main()
