"""Knows which programs each run has started, so that those of an interrupted run can be ended.

Runs share a process, so the system cannot tell their programs apart. We wrap the two places where
Python starts one, and note it there. A program also gets a mark in its environment, which its own
children inherit even if they leave their parent and their session.
"""

import os
import secrets
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from multiprocessing.process import BaseProcess
from typing import Any

import psutil

# The watchdog looks for this variable too.
_VARIABLE = "NEXTCALL_RUN"
# An interrupted run has this long to end its programs in its own way.
_NOTICE = 1.0
# A program has this long between SIGTERM and SIGKILL.
_PATIENCE = 0.5


class Programs:
    """The programs of one run."""

    # Each run's mark begins with that of its process, which the supervisor chooses.
    process_mark = ""

    # These defaults spare the many runs that start no program any work.
    _mark = ""
    _started: tuple[psutil.Process, ...] = ()

    def mark(self) -> str:
        with _changing:
            self._mark = self._mark or f"{self.process_mark}/{secrets.token_hex(8)}"
        return self._mark

    def add(self, pid: int) -> None:
        self.mark()
        with _changing, suppress(psutil.Error):
            self._started = (*filter(_is_alive, self._started), psutil.Process(pid))

    def end_soon(self) -> None:
        """End the present programs after a moment, since the run may be blocked waiting for one.

        Those that its `finally` blocks go on to start are left until the run has ended.
        """
        if started := self._started:
            timer = threading.Timer(_NOTICE, _end, [started])
            timer.daemon = True
            timer.start()

    def end(self) -> None:
        """End all the programs, and wait until they are gone."""
        if self._mark:
            _end((*self._started, *_marked(self._mark)))


_changing = threading.Lock()

# The programs of the run that some code is part of.
of_this_run: ContextVar[Programs | None] = ContextVar("nextcall.programs", default=None)


@cache
def start_noting() -> None:
    """Wrap `subprocess.Popen`, which asyncio uses too, and `multiprocessing.Process`."""
    setattr(subprocess.Popen, "__init__", _noting_popen(subprocess.Popen.__init__))  # noqa: B010
    setattr(BaseProcess, "start", _noting_start(BaseProcess.start))  # noqa: B010
    os.register_at_fork(after_in_child=lambda: of_this_run.set(None))


def _noting_popen(start: Callable[..., None]) -> Callable[..., None]:
    @wraps(start)
    def noting(process: Any, *args: Any, **options: Any) -> None:
        programs = of_this_run.get()
        if programs and len(args) <= 10:  # Otherwise `env` was given by position.
            given = options.get("env")
            options["env"] = {
                **(os.environ if given is None else given),
                _VARIABLE: programs.mark(),
            }
        start(process, *args, **options)
        if programs:
            programs.add(process.pid)

    return noting


def _noting_start(start: Callable[[Any], None]) -> Callable[[Any], None]:
    @wraps(start)
    def noting(process: Any) -> None:
        # A `ProcessPoolExecutor` starts its workers during whichever run needs them first, and
        # other runs may share it.
        module = getattr(getattr(process, "_target", None), "__module__", None)
        start(process)
        if (programs := of_this_run.get()) and module != "concurrent.futures.process":
            programs.add(process.pid)

    return noting


def _marked(mark: str) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (process := psutil.Process(pid)).environ().get(_VARIABLE) == mark:
                found.append(process)
    return found


def _end(programs: tuple[psutil.Process, ...]) -> None:
    """End the programs and their descendants. Whoever started one still collects its status."""
    left = set(programs)
    for send in (psutil.Process.terminate, psutil.Process.kill):
        for program in left.copy():
            with suppress(psutil.Error):
                left.update(program.children(recursive=True))
        for program in left:
            with suppress(psutil.Error):
                send(program)
        until = time.monotonic() + _PATIENCE
        while (left := set(filter(_is_alive, left))) and time.monotonic() < until:
            time.sleep(0.01)


def _is_alive(program: psutil.Process) -> bool:
    try:
        return bool(program.is_running() and program.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
