"""What a worker needs from the operating system, and what it owes to it."""

import os
import resource
from collections.abc import Container
from contextlib import suppress

import psutil

from nextcall.base.errors import InvalidError

# The SDK runs each task queue's workflows on an event loop of its own, which takes this many files.
_FILES_FOR_A_QUEUE = 4
# A socket and a scoreboard.
_FILES_FOR_A_PROCESS = 2
# For connections, the agents' task queues and the start of a process.
_SPARE_FILES = 64


def reserve_files(queues: int, processes: int) -> None:
    """Raise the limit on open files as far as the worker needs, or refuse to start.

    A thread of the SDK that cannot open a file dies alone, and its queue would go unserved.
    """
    needed = psutil.Process().num_fds() + _SPARE_FILES
    needed += _FILES_FOR_A_QUEUE * queues + _FILES_FOR_A_PROCESS * processes
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (ValueError, OSError):
        raise InvalidError(
            f"a worker of {queues} queues needs {needed} open files, and the limit is {hard}; "
            "raise `ulimit -n`, or give each worker fewer queues"
        ) from None


def reap_orphans(own_children: Container[int]) -> None:
    """As process 1, collect the programs that have outlived their job process.

    Our own children are left to their owners, who need to know how they ended.
    """
    if os.getpid() != 1:
        return
    with suppress(ChildProcessError):
        while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if dead.si_pid in own_children:
                return
            os.waitpid(dead.si_pid, 0)
