"""Kills the job processes when their supervisor has died or frozen.

A job process cannot do that itself, because a job that holds the GIL stops all its threads. So this
file also runs as a small program of its own. Each line on its input lists every job process, as
`mark:deadline`. It kills those whose deadline passes, and all of them when its input closes.

A job process's *mark* is its id and a random text, as `pid-text`. The programs that its runs start
carry it in their environment (`running/programs.py`).
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress


class Watchdog:
    """The supervisor's handle on the watchdog process."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        import subprocess  # We import it here, so that the watchdog process does not load it.

        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def tell(self, deadlines: dict[str, float]) -> None:
        """Give each process's mark, and the monotonic time at which to kill it."""
        if self._process.poll() is not None:
            self._start()
        assert self._process.stdin
        line = " ".join(f"{mark}:{deadline:.3f}" for mark, deadline in deadlines.items())
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        self._process.communicate()


def kill_group(pid: int) -> None:
    """Kill a job process, and the programs that are still in its process group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def kill_with_programs(mark: str) -> None:
    """Like `kill_group`, but on Linux it also finds the programs that have left the group."""
    kill_group(int(mark.partition("-")[0]))
    wanted = f"NEXTCALL_RUN={mark}/".encode()
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as environment:
            if wanted in environment.read():
                os.kill(int(pid), signal.SIGKILL)


def _watch() -> None:
    deadlines: dict[str, float] = {}
    unread = b""
    while True:
        wait = max(0, min(deadlines.values()) - time.monotonic()) if deadlines else None
        if not select.select([0], [], [], wait)[0]:
            kill_with_programs(mark := min(deadlines, key=deadlines.__getitem__))
            del deadlines[mark]
            continue
        if not (received := os.read(0, 65536)):
            break
        *lines, unread = (unread + received).split(b"\n")
        for line in lines:
            pairs = (word.split(b":") for word in line.split())
            deadlines = {mark.decode(): float(deadline) for mark, deadline in pairs}
    for mark in deadlines:
        kill_with_programs(mark)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _watch()
