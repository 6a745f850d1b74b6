"""Jobs that are removed while they run."""

from tests.waiting import until

JOBS = "activities/removal_jobs.py"


def test_a_removed_job_shows_until_it_is_gone_and_its_successor_waits(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.block("blocks"), key="k")
    service.noted(1, "began")
    assert (s.app.remove(id), s.app.remove(id)) == (1, 0)
    (entry,) = s.app.list(kind="job")
    assert (entry.state, "it was removed" in entry.last_error) == ("running", True)
    assert "blocks" not in service.cli("export").stdout

    s.app.add(s.block("successor"), key="k")
    s.app.add(s.block("a duplicate"), key="k")
    seen = set()

    def successor_has_begun():
        has_begun = len(service.notes("began")) > 1
        seen.add((s.app.get(id).call.kwargs["label"], has_begun))
        return has_begun

    until(successor_has_begun)
    assert ("blocks", False) in seen
    assert ("blocks", True) not in seen
    service.entry(id, state="finished")
    assert service.notes("ended") == ["successor"]


def test_a_job_that_was_replaced_and_then_removed_is_interrupted_and_has_no_successor(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.block("blocks"), key="k")
    service.noted(1, "began")
    s.app.add(s.block("replacement"), key="k", if_exists="replace")
    assert s.app.remove(id) == 1
    until(lambda: s.app.get(id) is None)
    assert service.notes() == [["began", "blocks"]]


def test_removing_one_job_of_a_running_pack_leaves_its_neighbours_running(service):
    s = service.use(JOBS)
    service.worker()
    s.app.batch((s.slow(number) for number in range(6)), then=s.then(), delay=0.1)
    service.noted(6, "began")
    running = until(lambda: s.app.list(name="slow", state="running"))
    assert s.app.remove(running[0].id) == 1
    removed = running[0].call.kwargs["number"]
    assert service.noted(1, "stopped") == [removed]
    service.open()
    assert service.noted(1, "then") == [{"total": 6, "finished": 5}]
    assert sorted(service.notes("began")) == list(range(6))
    assert sorted(service.notes("ended")) == sorted(set(range(6)) - {removed})
    assert (service.notes("stopped"), s.app.list(state="dead")) == ([removed], [])
