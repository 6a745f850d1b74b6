"""Keeps a worker going when its standard streams are closed, or when nobody reads them."""

import atexit
import os
import queue
import select
import stat
import sys
import threading
import time
from contextlib import suppress

# Up to this much output waits in memory while its reader is slow. It is read in pieces.
_WAITING_BYTES = 16 * 1024 * 1024
_PIECE_BYTES = 65536
# A reader that takes nothing for this long has stalled.
_PATIENCE = 1.0
# A pause after a small piece lets lines gather, so that a busy worker does not wake us for each.
_GATHERING = 0.005


def open_closed_streams() -> None:
    """Put the null device in the place of each standard stream that is closed.

    Otherwise the next file or socket gets its number, and receives whatever is printed.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: SIM115


def never_wait_for_readers() -> None:
    """Pass output that goes to a pipe or a socket through threads, which drop it if they must.

    It works on the descriptors, so it covers any log handler, `print`, and our child processes.
    """
    destinations: dict[int, list[int]] = {}
    for descriptor in (1, 2):
        file = os.fstat(descriptor)
        if stat.S_ISFIFO(file.st_mode) or stat.S_ISSOCK(file.st_mode):
            destinations.setdefault(file.st_ino, []).append(descriptor)
    for descriptors in destinations.values():
        atexit.register(_Forwarder(descriptors).finish)


class _Pieces(queue.Queue[bytes]):
    """A queue whose size is the memory that its pieces take, since a piece may be one line."""

    _bytes = 0

    def _qsize(self) -> int:
        return self._bytes

    def _put(self, item: bytes) -> None:
        super()._put(item)
        self._bytes += sys.getsizeof(item)

    def _get(self) -> bytes:
        item = super()._get()
        self._bytes -= sys.getsizeof(item)
        return item


class _Forwarder:
    """Stands between some of our descriptors and the one destination that they share."""

    def __init__(self, descriptors: list[int]) -> None:
        self._descriptors = descriptors
        self._destination = os.dup(descriptors[0])
        self._pieces = _Pieces(_WAITING_BYTES)
        self._source, entrance = os.pipe()
        self._redirect(entrance)
        self._writer = threading.Thread(target=self._write, name="nextcall-output", daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, name="nextcall-output", daemon=True).start()

    def finish(self) -> None:
        """Give the reader a moment to take the last lines."""
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        self._redirect(os.open(os.devnull, os.O_WRONLY))
        self._writer.join(2 * _PATIENCE)
        if not self._writer.is_alive():
            self._redirect(self._destination)

    def _redirect(self, target: int) -> None:
        for descriptor in self._descriptors:
            os.dup2(target, descriptor)
        os.close(target)

    def _read(self) -> None:
        dropped = 0
        while piece := os.read(self._source, _PIECE_BYTES):
            try:
                self._pieces.put(_notice(dropped) + piece, block=not dropped, timeout=_PATIENCE)
                dropped = 0
            except queue.Full:
                dropped += len(piece)
            if len(piece) < _PIECE_BYTES / 2:
                time.sleep(_GATHERING)
        if dropped:
            self._pieces.put(_notice(dropped))
        self._pieces.put(b"")

    def _write(self) -> None:
        while piece := self._pieces.get():
            with suppress(OSError):  # The reader has gone, which must fail no job.
                while piece:
                    select.select([], [self._destination], [])  # It may be non-blocking.
                    with suppress(BlockingIOError):
                        piece = piece[os.write(self._destination, piece) :]


def _notice(dropped: int) -> bytes:
    text = f"\nnextcall: {dropped:,} bytes of output were dropped, since nobody read them\n"
    return text.encode() if dropped else b""
