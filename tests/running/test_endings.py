"""A run ends at its timeout whatever it catches, and cannot end its worker."""

import pytest

JOBS = "running/ending_jobs.py"


@pytest.mark.parametrize("name", ["endless", "endless_async"])
def test_a_timeout_ends_a_run_that_swallows_exceptions(service, name):
    s = service.use(JOBS)
    call = getattr(s, name)()
    service.worker()
    entry = service.entry(s.app.add(call), state="retrying")
    assert (entry.last_error, entry.call) == ("timed out after 0.3s", call)


@pytest.mark.parametrize("name", ["leave", "leave_async"])
def test_sys_exit_in_a_job_does_not_end_the_worker(service, name):
    s = service.use(JOBS)
    worker = service.worker()
    for key in "ab":
        id = s.app.add(getattr(s, name)(), key=key)
        assert service.entry(id, state="dead").last_error == "SystemExit: 3"
    assert worker.poll() is None
