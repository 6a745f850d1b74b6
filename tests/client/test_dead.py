"""A `resume` that ends half way can be repeated."""

import pytest

from nextcall import UnavailableError
from nextcall.client import dead


@pytest.mark.parametrize("has_run_meanwhile", [False, True])
@pytest.mark.parametrize("jobs", [1, 3])
def test_to_repeat_a_resume_runs_no_job_twice(service, monkeypatch, jobs, has_run_meanwhile):
    s = service.use("client/stored_jobs.py")
    s.app.add_many(map(s.fail_once, range(jobs)))
    service.drain()

    async def fail(*args):
        raise UnavailableError("cut off")

    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(dead, "remove", fail)
        s.app.resume(state="dead")
    if has_run_meanwhile:
        service.drain()
    assert s.app.resume(state="dead") == jobs
    service.drain()
    assert sorted(service.notes("worked")) == list(range(jobs))
    assert s.app.list(state="dead") == []
