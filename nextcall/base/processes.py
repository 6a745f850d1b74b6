"""Starts child processes."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any

# This script waits for its input to close, which happens however we die. It then ends the process
# group.
_WATCHER = 'read _; kill -s TERM -- "-$0"; sleep 2; kill -s KILL -- "-$0"'

# What our own imports create lives as long as the process, so the garbage collector need not look
# at it. That saves a sixth of the CPU time that the process takes to start and exit.
_LAUNCHER = (
    "import gc, sys; sys.path[:] = sys.argv[2:]; "
    "gc.disable(); import {module}; gc.freeze(); gc.enable(); "
    "{module}.main(sys.argv[1])"
)


def python_command(module: str, argument: str) -> list[str]:
    """Return a command that calls `main(argument)` in a module, with our flags and path."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *flags, "-c", _LAUNCHER.format(module=module), argument, *sys.path]


def describe_exit(status: int) -> str:
    """Describe a process's `returncode`, as the end of a sentence about that process."""
    if status >= 0:
        return f"exited with status {status}"
    names = {int(known): known.name for known in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def start_apart(command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
    """Start a program in a session of its own. It does not count among a run's programs."""
    return Context().run(lambda: subprocess.Popen(command, start_new_session=True, **options))


@contextmanager
def tethered(
    command: Sequence[str], *, patience: float = 1, **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command in a process group of its own, which ends with this block or with us.

    If it has exited by itself, what it put in the background is left alone.
    """
    with start_apart(command, **options) as process:
        watcher = None
        try:
            watcher = start_apart(
                ["/bin/sh", "-c", _WATCHER, str(process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            yield process
        finally:
            if process.poll() is None:
                _end(process, patience)
            if watcher:
                watcher.kill()
                watcher.communicate()


def _end(process: "subprocess.Popen[bytes]", patience: float) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(patience)
        os.killpg(process.pid, signal.SIGKILL)
