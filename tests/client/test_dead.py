"""A `resume` that ends half way can be repeated."""

import pytest

from nextcall import UnavailableError
from nextcall.client import dead


@pytest.fixture
def resume_half_way(service, monkeypatch):
    """Give a function that lets some jobs die, and queues them but leaves their dead record."""
    s = service.use("client/stored_jobs.py")

    async def fail(*args):
        raise UnavailableError("cut off")

    def resume_half_way(jobs):
        s.app.add_many(map(s.fail_once, range(jobs)))
        service.drain()
        with monkeypatch.context() as patch, pytest.raises(UnavailableError):
            patch.setattr(dead, "remove", fail)
            s.app.resume(state="dead")

    return resume_half_way


@pytest.mark.parametrize("meanwhile", ["waited", "ran", "were removed"])
@pytest.mark.parametrize("jobs", [1, 3])
def test_after_a_repeated_resume_each_job_has_run_once(service, resume_half_way, jobs, meanwhile):
    resume_half_way(jobs)
    if meanwhile == "ran":
        service.drain()
    if meanwhile == "were removed":
        assert service.app.remove(state="waiting") == jobs
    assert service.app.resume(state="dead") == jobs
    service.drain()
    assert sorted(service.notes("worked")) == list(range(jobs))
    assert service.app.list(state="dead") == []
