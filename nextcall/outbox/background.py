"""Sends what a process has committed, on a thread of its own, so that no commit waits for Temporal.

The rows are the durable write. If this thread does not get them sent, a worker does.
"""

import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar, cast

from nextcall.base.log import log
from nextcall.base.loops import PerProcess

_Database_contra = TypeVar("_Database_contra", bound=Hashable, contravariant=True)
_Database = TypeVar("_Database", bound=Hashable)

# After a send, the thread rests for this many times as long as that took. The commits that come
# meanwhile share packs, so the busier the server is, the fewer writes it gets.
_REST = 3
_LONGEST_REST = 0.5
_REST_AFTER_A_FAILURE = 5.0
# The thread ends after this long without a commit, and closes its connections.
_IDLE = 2.0
# A verb, or a process that is about to exit, waits this long for the thread.
_PATIENCE = 5.0
_BRIEFLY = 0.5


class Tables(Protocol[_Database_contra]):
    """What the thread asks of its outbox."""

    def send(self, database: _Database_contra, batches: list[str]) -> None:
        """Send the rows of these transactions."""

    def relay(self, older_than: float) -> int | None: ...

    def close(self) -> None:
        """Close the connections that this thread has opened."""

    def describe(self, error: Exception) -> str: ...


class BackgroundSender(Generic[_Database]):
    """The sending thread of one outbox in one process. It is started when there is work."""

    def __init__(self, tables: Tables[_Database]) -> None:
        self._tables = tables
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._committed: dict[_Database, list[str]] = defaultdict(list)
        self._wants_all_rows = False
        # These say whether the next send, or the one in progress, has succeeded.
        self._next: Future[bool] | None = None
        self._in_progress: Future[bool] | None = None
        self._began_at = 0.0
        self._has_failed = self._is_exiting = False
        _senders().append(self)

    def note_commit(self, database: _Database, batch: str) -> None:
        with self._changed:
            self._committed[database].append(batch)
            self._start()
            if len(self._committed[database]) == 1:
                self._changed.notify()

    def hurry(self, *, all_rows: bool = False) -> Future[bool] | None:
        """Send without a rest, and return a future for that, or None if there is nothing to await.

        With `all_rows`, also send the rows that other processes have committed.
        """
        with self._changed:
            if self._has_failed:
                (failed := _running_future()).set_result(False)
                return failed
            if not self._committed and not all_rows:
                return self._next or self._in_progress
            self._wants_all_rows |= all_rows
            self._next = self._next or _running_future()
            self._start()
            self._changed.notify()
            return self._next

    def wait_briefly(self) -> None:
        """Block until the rows are sent, unless Temporal is slow or down."""
        is_slow = self._in_progress and time.monotonic() > self._began_at + _BRIEFLY
        if not is_slow and (sent := self.hurry()):
            with suppress(TimeoutError):
                sent.result(_BRIEFLY)

    def finish(self) -> None:
        with self._changed:
            self._is_exiting, thread = True, self._thread
            self._changed.notify()
        if thread:
            thread.join(_PATIENCE)

    def _start(self) -> None:
        if self._thread is None:
            thread = threading.Thread(target=self._serve, name="nextcall-outbox", daemon=True)
            with suppress(RuntimeError):  # The interpreter is shutting down.
                thread.start()
                self._thread = thread

    def _serve(self) -> None:
        while True:
            while self._wait_for_work():
                self._send_and_rest()
            with suppress(Exception):
                self._tables.close()
            with self._changed:
                if not self._has_work():
                    self._thread, self._has_failed = None, False
                    return

    def _has_work(self) -> bool:
        return bool(self._committed or self._next)

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._has_work() or self._is_exiting, _IDLE)
            return self._has_work()

    def _send_and_rest(self) -> None:
        with self._changed:
            committed, self._committed = self._committed, defaultdict(list)
            all_rows, self._wants_all_rows = self._wants_all_rows, False
            done = self._in_progress = self._next or _running_future()
            self._next, self._began_at = None, time.monotonic()
        has_failed = False
        for database, batches in committed.items():
            has_failed |= not self._send(database, batches)
        has_left_rows = has_failed
        if all_rows:
            with suppress(Exception):  # The verb that asked for this reports an outage itself.
                has_left_rows |= self._tables.relay(0) is None
        rest = min(_REST * (time.monotonic() - self._began_at), _LONGEST_REST)
        with self._changed:
            self._in_progress, self._has_failed = None, has_failed
            done.set_result(not has_left_rows)
            rest = _REST_AFTER_A_FAILURE if has_failed else rest
            self._changed.wait_for(lambda: self._next or self._is_exiting, rest)
            self._has_failed = False

    def _send(self, database: _Database, batches: list[str]) -> bool:
        try:
            self._tables.send(database, batches)
        except Exception as error:
            why = self._tables.describe(error)
            log.warning("committed jobs stay in the outbox, for a worker to send: %s", why)
            with suppress(Exception):
                self._tables.close()
            return False
        return True


def _running_future() -> Future[bool]:
    """Return a future that several callers may await, and none can cancel."""
    future: Future[bool] = Future()
    future.set_running_or_notify_cancel()
    return future


async def wait_for_sends(sends: Iterable[Future[bool] | None]) -> bool:
    """Return whether all of them have succeeded in time."""
    if awaited := [asyncio.wrap_future(one) for one in sends if one]:
        await asyncio.wait(awaited, timeout=_PATIENCE)
    return all(one.done() and one.result() for one in awaited)


_senders: PerProcess[list[BackgroundSender[Any]]] = PerProcess(list)


def _finish_all() -> None:
    for sender in _senders():
        sender.finish()


# An async driver needs a thread pool to look up its host, and those stop before `atexit`. So we
# use the private hook that stops them, which calls the latest function first. Unlike `atexit`, it
# is also called in a child of `multiprocessing`.
with suppress(RuntimeError):  # The interpreter is shutting down.
    cast(Any, threading)._register_atexit(_finish_all)
# This is for the commits of other threads and of other exit hooks.
atexit.register(_finish_all)
