"""Shared memory in which a job process records the status of each run.

The supervisor can read it when the process is hung or dead, and a write here costs far less than a
message. While a unit of work is in progress, only the job process writes to its row.
"""

import mmap
import os
import tempfile

from nextcall.model.jobs.packs import CHUNK_JOBS

# The statuses of a run. It is REPORTED once its outcome has been sent as a message.
WAITING, RUNNING, SUCCEEDED, REPORTED = range(4)

# These index the times of the run in progress, by the monotonic clock. `RunInFlight` says what they
# mean.
STARTED_AT, TIMES_OUT_AT, SEEN_AT = range(3)
# This indexes the system's id of the run's thread.
THREAD = 3

_FACTS_BYTES = 4 * 8
_ROW_BYTES = _FACTS_BYTES + CHUNK_JOBS


class Row:
    """One unit of work's row: the facts about its current run, and each run's status."""

    def __init__(self, memory: memoryview) -> None:
        self.facts = memory[:_FACTS_BYTES].cast("d")
        self.statuses = memory[_FACTS_BYTES:]


class Scoreboard:
    def __init__(self, descriptor: int) -> None:
        self._memory = memoryview(mmap.mmap(descriptor, 0))

    def row(self, number: int) -> Row:
        return Row(self._memory[number * _ROW_BYTES : (number + 1) * _ROW_BYTES])


def new_file(rows: int) -> int:
    """Create a nameless file for a scoreboard, and return its descriptor."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("nextcall-scoreboard")
    else:  # macOS has no file that lives only in memory.
        descriptor, path = tempfile.mkstemp()
        os.unlink(path)
    os.ftruncate(descriptor, rows * _ROW_BYTES)
    return descriptor
