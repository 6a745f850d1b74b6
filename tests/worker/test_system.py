"""A worker under a limit on open files, and as a container's first process."""

import shutil
import subprocess
import sys

import psutil
import pytest

from tests.waiting import until

JOBS = "worker/system_jobs.py"
NAMESPACE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


def worker_under(service, *command):
    """Start a worker by way of another program."""
    words = [*command, sys.executable, "-m", "nextcall", "worker"]
    return service.spawn("-c", f"import os; os.execvp({words[0]!r}, {words!r})")


def under_ulimit(options):
    return "sh", "-c", f'ulimit {options}; exec "$@"', "-"


def test_a_worker_raises_its_limit_on_open_files_as_far_as_its_queues_need(service):
    s = service.use(JOBS, queues=30)
    worker = worker_under(service, *under_ulimit("-Sn 100"))
    s.app.add(s.agent())
    assert service.noted(1) == ["agent"]
    assert "panicked" not in worker.log()


def test_a_worker_that_cannot_have_enough_files_says_so_and_exits(offline):
    offline.use(JOBS, queues=260)
    worker = worker_under(offline, *under_ulimit("-n 1024"))
    assert worker.wait(60) == 2
    assert "261 queues needs" in worker.log() and "the limit is 1024" in worker.log()


def test_as_process_1_a_worker_leaves_no_zombies(service):
    if not shutil.which("unshare") or subprocess.run([*NAMESPACE, "true"]).returncode:
        pytest.skip("it needs a namespace of process ids")
    s = service.use(JOBS)
    outside = psutil.Process(worker_under(service, *NAMESPACE).pid)
    dead = s.app.wait(s.app.add(s.leave_a_program(), key=1), timeout=60)
    assert dead.last_error == "crashed: its process exited with status 1"

    def is_tidy():
        try:
            return "sleep" not in [child.name() for child in outside.children(recursive=True)]
        except psutil.NoSuchProcess:
            return False

    until(is_tidy)
