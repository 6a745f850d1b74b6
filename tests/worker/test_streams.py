"""A worker whose standard streams are closed, or are read by nobody."""

import subprocess
import sys
from contextlib import contextmanager

from tests.waiting import until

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


def test_short_lines_are_kept_for_a_reader_that_has_stalled(tmp_path):
    """Each line is written once the last has been taken from the pipe, so none share a piece."""
    program = """if True:
        import os, pathlib, select, sys
        from nextcall.base import streams

        streams._GATHERING, streams._PATIENCE = 0, 0
        forwarder = streams._Forwarder([1])
        for _ in range(2000):
            os.write(1, b"x" * 99 + b"\\n")
            while select.select([forwarder._source], [], [], 0)[0]:
                pass
        pathlib.Path("written").touch()
        streams._PATIENCE = 30
        forwarder.finish()
    """
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as writer:
        until((tmp_path / "written").exists)
        assert writer.stdout.read().count(b"x") == 2000 * 99


def test_a_reader_that_comes_back_learns_what_was_dropped_and_gets_the_last_lines(service):
    s = service.use(JOBS)
    with worker_with(service, "2>&1") as worker:
        s.app.run(s.shout(20 * 2**20), timeout=30)
        worker.stdout.read(2**20)
        worker.terminate()
        output = worker.stdout.read()
    assert b"bytes of output were dropped" in output and b"worker stops" in output
