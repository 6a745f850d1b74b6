"""A worker whose standard streams are closed, or are read by nobody."""

import subprocess
import sys
from contextlib import contextmanager

JOBS = "worker/noisy_jobs.py"


@contextmanager
def worker_with(service, redirections):
    command = ["sh", "-c", f'exec "$0" -m nextcall worker {redirections}', sys.executable]
    options = {"cwd": service.folder, "env": service.environment(), "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def test_closed_streams_fail_no_job(service):
    s = service.use(JOBS)
    with worker_with(service, "<&- >&- 2>&-") as worker:
        s.app.run(s.shout(1), timeout=30)
        worker.terminate()
        assert worker.wait(30) == 0


def test_a_worker_whose_output_nobody_reads_goes_on_and_obeys_sigterm(service):
    s = service.use(JOBS)
    with worker_with(service, "2>&1") as worker:
        s.app.run(s.shout(20 * 2**20), timeout=30)
        worker.terminate()
        assert worker.wait(30) == 0


def test_a_reader_that_comes_back_learns_what_was_dropped_and_gets_the_last_lines(service):
    s = service.use(JOBS)
    with worker_with(service, "2>&1") as worker:
        s.app.run(s.shout(20 * 2**20), timeout=30)
        worker.stdout.read(2**20)
        worker.terminate()
        output = worker.stdout.read()
    assert b"bytes of output were dropped" in output and b"worker stops" in output
