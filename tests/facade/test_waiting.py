"""`wait` and `run`, when the server does not answer."""

from nextcall import UnavailableError


def test_a_wait_goes_on_when_an_outage_begins_just_before_it_reads_the_job(service, monkeypatch):
    s = service.use("testing/service_jobs.py")
    service.worker()
    store, outages = s.app.temporal(), [UnavailableError("no answer")]
    read = store.read

    async def read_after_an_outage(id):
        if outages:
            raise outages.pop()
        return await read(id)

    monkeypatch.setattr(store, "read", read_after_an_outage)
    assert (s.app.run(s.double(2)), outages) == (4, [])
