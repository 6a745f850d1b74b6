"""`wait` and `run`, when the server does not answer."""

from nextcall import UnavailableError
from nextcall.base.loops import hub


def test_a_wait_goes_on_when_an_outage_begins_just_before_it_reads_the_job(service, monkeypatch):
    s = service.use("testing/service_jobs.py")
    service.worker()
    store, outages = s.app.temporal(), [UnavailableError("no answer")]
    read = store.read

    async def read_after_an_outage(*arguments):
        if outages:
            raise outages.pop()
        return await read(*arguments)

    monkeypatch.setattr(store, "read", read_after_an_outage)
    assert (s.app.run(s.double(2)), outages) == (4, [])


def test_a_job_that_has_ended_is_still_found_after_another_has_taken_its_key(service):
    s = service.use("testing/service_jobs.py")
    store = s.app.temporal()
    s.app.add(s.double(0), key="k", delay="1h")
    replacement = s.app.aio.plan(s.double(1), {"key": "k", "if_exists": "replace"})
    mine = hub().wait(store.put_to_wait_for(replacement))
    service.worker()
    service.entry(mine.id, state="finished", result=2)
    assert s.app.run(s.double(5), key="k") == 10
    assert hub().wait(store.read_again(mine)).entries[0].result == 2


def test_run_reads_a_result_by_a_last_step_that_the_caller_has_not_imported(service):
    s = service.use("facade/included_jobs.py")
    (service.folder / "last_step.py").write_text(s.LAST_STEP)
    service.worker()
    caller = service.python("-c", "from service import app, plan; print(repr(app.run(plan())))")
    assert caller.stdout == "datetime.date(2027, 1, 1)\n"
