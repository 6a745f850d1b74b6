"""An agent's workflow keeps every change: during a run, with no worker, and as it starts anew."""

import pytest

from tests.support import most_at_once
from tests.waiting import until

JOBS = "activities/agent_jobs.py"


def test_an_update_during_a_run_beats_the_returned_call(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.held())
    service.noted(1, "call")
    s.app.update(id, call=s.held(100))
    service.open()
    assert service.entry(id, runs=1).call == s.held(100)


def test_a_removal_during_a_run_beats_the_returned_call(service):
    s = service.use(JOBS)
    worker = service.worker()
    id = s.app.add(s.held())
    service.noted(1, "call")
    assert s.app.remove(id) == 1
    assert s.app.get(id) is None
    service.open()
    service.ask(lambda client: client.get_workflow_handle(id).result())
    service.stop(worker)
    assert (s.app.get(id), s.app.list(), service.notes("call")) == (None, [], [0])


def test_a_pause_during_a_run_keeps_the_returned_call(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.held(), every=0)
    service.noted(1, "call")
    s.app.pause(id)
    until(lambda: _cancel_was_heard(service, id))
    service.open()
    entry = until(lambda: (e := s.app.get(id)).runs and e)
    assert (entry.state, entry.call) == ("paused", s.held(entry.runs))


def _cancel_was_heard(service, id):
    seen = service.ask(lambda client: client.get_workflow_handle(id).describe())
    return seen.raw_description.pending_activities[0].HasField("last_heartbeat_time")


def test_run_now_during_a_run_gives_exactly_one_more(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.held())
    service.noted(1, "call")
    for _ in range(3):
        s.app.run_now(id)
    service.open()
    entry = service.entry(id, runs=2, state="waiting")
    assert (entry.next_run - entry.last_run).total_seconds() > 3500
    assert service.notes("call") == [0, 1]
    assert most_at_once(service.notes("edge")) == 1


@pytest.mark.parametrize("by", ["remove", "the UI's cancel"])
def test_remove_then_add_during_a_run_never_gives_two_at_once(service, by):
    s = service.use(JOBS)
    service.worker()
    service.worker()
    id = s.app.add(s.held())
    service.noted(1, "call")
    if by == "remove":
        s.app.remove(id)
    else:
        service.ask(lambda client: client.get_workflow_handle(id).cancel())
        until(lambda: s.app.get(id) is None)
    s.app.add(s.held(50))
    until(lambda: _cancel_was_heard(service, id))
    assert service.notes("call") == [0]
    service.open()
    assert service.entry(id, runs=1).call == s.held(51)
    assert service.notes("edge") == ["in", "out", "in", "out"]


def test_with_no_worker_every_verb_tells_the_truth_and_holds_later(service):
    s = service.use(JOBS)
    kept, paused, removed = (s.app.add(s.weekly(shop), key=shop) for shop in "kpr")
    s.app.pause(paused)
    s.app.remove(removed)
    s.app.update(kept, call=s.weekly("k", 9), every="2d")
    assert s.app.get(removed) is None
    rows = until(lambda: len(rows := service.json("list")) >= 2 and rows)
    listed = [(row["id"], row["state"], row["schedule"]) for row in rows]
    assert listed == [(kept, "waiting", "2d"), (paused, "paused", "7d")]
    service.drain()
    assert service.notes() == [["k", 9]]


def test_no_signal_or_memo_is_lost_across_continue_as_new(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.weekly())
    runs_seen = set()
    for n in range(1, 70):
        service.entry(id, runs=n)
        s.app.update(id, every=f"{n}d")
        s.app.run_now(id)
        runs_seen.add(service.ask(lambda c: c.get_workflow_handle(id).describe()).run_id)
    assert service.entry(id, runs=70).schedule == "69d"
    assert service.notes() == [["a", n] for n in range(70)]
    assert len(runs_seen) >= 4

    async def shown(client):
        return await (await client.get_workflow_handle(id).describe()).memo_value("call")

    until(lambda: service.ask(shown) == "weekly(shop='a', n=70)")


def test_an_add_that_follows_the_last_run_at_once_is_not_lost(service):
    s = service.use(JOBS)
    service.worker()
    for count in range(1, 6):
        id = s.app.add(s.once())
        while s.app.get(id).state != "finished":
            pass
        assert len(service.notes()) == count
