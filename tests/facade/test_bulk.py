"""Adding and removing many jobs at once."""

import asyncio

import pytest

from nextcall import App, PartlyAddedError

JOBS = "activities/queue_jobs.py"


def count_activities(service):
    query = f"ActivityId STARTS_WITH '{service.name}/job/'"
    return service.ask(lambda client: client.count_activities(query)).count


def test_concurrent_adds_are_packed_and_each_job_sees_its_own_id(service):
    s = service.use(JOBS)

    async def add_all():
        return await asyncio.gather(*(s.app.aio.add(s.note_ids(n)) for n in range(300)))

    added = asyncio.run(add_all())
    service.drain()
    runs = sorted(service.notes())
    assert [id for _, id, _ in runs] == added
    assert len({key for _, _, key in runs}) == 300
    assert count_activities(service) < 100


def test_add_many_streams_and_says_how_many_were_stored(service):
    s = service.use(JOBS)

    def calls():
        yield from (s.work(n) for n in range(2500))
        yield s.work("not a number")

    async def slowly():
        for call in calls():
            yield call

    with pytest.raises(PartlyAddedError, match=r"stored 2500 calls.*valid integer"):
        s.app.add_many(calls())
    with pytest.raises(PartlyAddedError) as raised:
        asyncio.run(s.app.aio.add_many(slowly()))
    assert raised.value.stored == 2500
    service.drain()
    assert sorted(service.notes()) == sorted(2 * list(range(2500)))


def test_large_arguments_make_smaller_packs(service):
    s = service.use(JOBS)
    s.app.add_many(s.note_size("x" * 250_000) for _ in range(20))
    service.drain()
    assert service.notes() == [250_000] * 20


def test_removing_a_group_catches_jobs_that_were_added_a_moment_before(service):
    s = service.use(JOBS)
    s.app.add_many((s.work(n) for n in range(3000)), group="gone")
    s.app.add(s.work(-1), group="kept")
    for n in range(50):
        s.app.add(s.work(n), group="gone")
    assert App(s.app.name, address=service.address).remove(group="gone") == 3050
    service.drain()
    assert service.notes() == [-1]
