"""Batches, on a server and on the test clock alike."""

import asyncio
from datetime import UTC, datetime

import pytest

from nextcall import Call, InvalidError, NextcallError, NotFoundError, PartlyAddedError
from nextcall.base.errors import ThrottledError
from nextcall.base.loops import hub

JOBS = "testing/service_jobs.py"


def test_then_runs_once_after_every_job_has_finished_or_died(world):
    s = world
    id = s.app.batch((s.load(row) for row in range(200)), then=s.summary("rows"), group="acme")
    entry = s.app.wait(id, timeout="1m")
    outcome = {"id": id, "total": 200, "finished": 180, "dead": 20, "expired": 0}
    assert (entry.state, entry.result, entry.progress.done) == ("finished", outcome, 200)
    s.reach(lambda: s.notes("summary"))
    assert s.notes()[180:] == [["summary", "rows", outcome]]
    s.reach(lambda: len(s.app.list(state="dead", group="acme")) == 20)


def test_a_filter_selects_one_batchs_jobs(world):
    s, app = world, world.app
    first, second = (app.batch(map(s.load, rows)) for rows in ([1, 3, 13], [23]))
    app.add(s.load(33))
    s.reach(lambda: len(app.list(state="dead")) == 4)

    def dead_rows(**filters):
        return sorted(entry.call.kwargs["row"] for entry in app.list(state="dead", **filters))

    assert (dead_rows(batch=first), dead_rows(batch=second)) == ([3, 13], [23])
    assert dead_rows(batch=first, group="another") == []
    assert app.remove(batch=first, state="dead") == 2
    s.reach(lambda: dead_rows() == [23, 33])
    with pytest.raises(InvalidError, match="pause their queue or their group"):
        app.pause(batch=second)
    with pytest.raises(NotFoundError, match="there is no batch"):
        app.list(batch=first + "x")


@pytest.mark.parametrize("by_filter", [False, True])
def test_removing_a_batchs_jobs_leaves_those_that_were_appended_to_their_keys(world, by_filter):
    s, app = world, world.app
    id = app.batch([s.index("a", 0)], key_by="document", delay="1d")
    last = app.add(s.index("a", 1), key_by="document", if_exists="append", delay="1d")
    assert (app.remove(batch=id) if by_filter else app.remove(id) - 1) == 1
    s.entry(last, call=s.index("a", 1), behind=0)


def test_a_removed_job_whose_next_step_waits_lets_the_appended_ones_go_on(world):
    s, app = world, world.app
    id = app.batch([s.review("a")], then=s.summary("reviews"))
    s.entry(s.review("a"), waits_for=("approved",))
    app.add(s.review("a", version=1), if_exists="append")
    assert app.remove(batch=id) == 1
    s.reach(lambda: s.notes("summary") and s.notes("reviewed"))
    assert s.notes("reviewed") == [1]
    counts = {"id": id, "total": 1, "finished": 0, "dead": 0, "expired": 0}
    assert s.notes("summary") == [["reviews", counts]]


def test_removing_a_batch_takes_a_job_that_has_waited_for_a_message_from_its_start(world):
    s, app = world, world.app
    id = app.batch([s.review("a", version=0).on("approved")])
    last = app.add(s.review("a", version=1), if_exists="append")
    assert app.remove(id) == 2
    app.wait(last, timeout="1m")
    assert s.notes("reviewed") == [1]


def test_a_batch_waits_for_what_replaces_a_job_that_waits_for_a_message(world):
    s, app = world, world.app
    id = app.batch([s.review("a")])
    s.entry(s.review("a"), waits_for=("approved",))
    app.add(s.review("a", version=1), if_exists="replace", delay=2)
    assert app.wait(id, timeout="1m").result["finished"] == 1


def test_the_calls_of_a_batch_whose_key_is_in_use_give_no_warning(offline, recwarn):
    s = offline.use(JOBS)
    with s.app.testing():
        assert len({s.app.batch([s.load(1)], key="a.csv") for _ in range(2)}) == 1
    assert not recwarn.list


def test_a_batch_can_be_removed_by_its_key(world):
    s, app = world, world.app
    id = app.batch([s.load(1), s.load(2)], key="a.csv", group="acme", delay="1d")
    assert app.remove(Call("nextcall.batch"), key="a.csv", group="acme") == 3
    assert app.get(id) is None


def test_an_empty_batch_runs_then_at_once(world):
    s = world

    async def nothing():
        for call in ():
            yield call

    id = asyncio.run(s.app.aio.batch(nothing(), then=s.summary("none")))
    s.reach(lambda: s.notes("summary"))
    assert s.notes("summary") == [
        ["none", {"id": id, "total": 0, "finished": 0, "dead": 0, "expired": 0}]
    ]


def test_a_key_makes_one_batch_and_its_progress_shows(world):
    s = world
    calls = [s.load(0), s.load(1), s.load(2).after("1h")]
    id = s.app.batch(calls, then=s.summary("keyed"), key="import-7")
    assert s.app.batch(iter(calls), then=s.summary("twice"), key="import-7") == id
    s.reach(lambda: s.app.get(id).progress.done == 2)
    assert (s.app.get(id).state, s.app.get(id).progress.total) == ("running", 3)
    (late,) = s.app.list(kind="job", name="load")
    s.app.remove(late.id)
    s.reach(lambda: s.notes("summary"))
    assert s.notes("summary") == [
        ["keyed", {"id": id, "total": 3, "finished": 2, "dead": 0, "expired": 0}]
    ]


def test_removing_a_batch_removes_its_jobs_and_no_others(world):
    s = world
    other = s.app.add(s.load(0), delay="1h")
    id = s.app.batch([s.load(1), s.load(2)], then=s.summary("never"), delay="1h")
    assert s.app.remove(id) == 3
    assert [entry.id for entry in s.app.list(kind="job")] == [other]
    s.app.batch([s.load(1)], then=s.summary("never"), delay="1h", group="gone")
    assert s.app.remove(group="gone") == 2
    s.app.run(s.double(1))
    assert not s.notes()


def test_a_producer_that_fails_half_way_gets_no_then(world):
    s = world

    def rows():
        yield s.load(0)
        raise OSError("the file is cut short")

    with pytest.raises(PartlyAddedError, match="cut short"):
        s.app.batch(rows(), then=s.summary("never"), key="cut")
    s.reach(lambda: s.notes("loaded"))
    (problem,) = s.app.status().problems
    assert problem.kind == "abandoned"
    assert "the file is cut short" in problem.why
    assert s.app.wait(problem.id).trouble == "abandoned"
    with pytest.raises(InvalidError, match="remove it first"):
        s.app.batch([], key="cut")
    assert s.notes() == [["loaded", 0]]


def test_bad_input_stores_nothing(world):
    s = world
    with pytest.raises(InvalidError, match="then= takes a queued job"):
        s.app.batch([], then=s.count())
    with pytest.raises(InvalidError, match="expected a call"):
        s.app.batch([], then=s.summary)
    with pytest.raises(InvalidError, match="count is an agent"):
        s.app.batch([s.count()])
    assert not s.app.list(kind="job")


def test_a_batch_waits_for_the_job_that_replaced_one_of_its_own(world):
    s = world
    s.open_gate("quick")
    id = s.app.batch([s.index("a", 1)], then=s.summary("a"), key_by="document", delay="1h")
    s.app.add(s.index("a", 2), key_by="document", delay="2s", if_exists="replace")
    s.reach(lambda: s.notes("summary"))
    assert s.notes()[-1] == [
        "summary",
        "a",
        {"id": id, "total": 1, "finished": 1, "dead": 0, "expired": 0},
    ]
    assert s.notes("index") == [["in", 2], ["out", 2]]


def test_then_keeps_its_own_delay(world):
    s = world
    s.app.wait(s.app.batch([], then=s.summary("later").after("1h")))
    (then,) = s.reach(lambda: s.app.list(kind="job", name="summary"))
    assert (then.next_run - datetime.now(UTC)).total_seconds() > 3000


@pytest.mark.parametrize("then_its_key", ["is free", "was used before", "has an appended job"])
def test_a_removed_job_that_waited_for_a_message_does_not_count_as_finished(world, then_its_key):
    s, app = world, world.app
    if then_its_key == "was used before":
        app.run(s.review("a", version=1), timeout="1m")
    id = app.batch([s.review("a", version=0).on("approved")])
    if then_its_key == "has an appended job":
        app.add(s.review("a", version=1), if_exists="append")
    assert app.remove(batch=id) == 1
    counts = app.wait(id, timeout="1m").result
    assert counts == {"id": id, "total": 1, "finished": 0, "dead": 0, "expired": 0}


@pytest.mark.parametrize("how", ["gets its message", "is replaced", "is followed"])
def test_a_batch_waits_for_a_job_that_waits_for_a_message(world, how):
    s, app = world, world.app
    id = app.batch([s.review("a", version=0).on("approved")], then=s.summary("reviews"))
    if how == "is replaced":
        app.add(s.review("a", version=1), if_exists="replace")
    elif how == "is followed":
        app.add(s.review("a", version=1).on("never"), if_exists="append")
    if how != "is replaced":
        assert app.get(id).progress.done == 0
        app.send(s.review("a"), "approved")
    s.reach(lambda: s.notes("summary"))
    counts = {"id": id, "total": 1, "finished": 1, "dead": 0, "expired": 0}
    assert s.notes() == [["reviewed", int(how == "is replaced")], ["summary", "reviews", counts]]


def test_two_calls_with_one_key_are_one_job_however_far_apart_they_are(world):
    s, app = world, world.app
    waits = s.review("a", version=0).on("approved")
    id = app.batch([waits, *(s.load(10 * row) for row in range(1500)), waits])
    app.send(s.review("a"), "approved")
    counts = app.wait(id, timeout="1m").result
    assert counts == {"id": id, "total": 1501, "finished": 1501, "dead": 0, "expired": 0}


def test_jobs_that_the_server_refuses_at_first_are_stored_and_counted(world, monkeypatch):
    s, store = world, world.app.aio.store
    put_member = store.put_member

    async def refuse_once(jobs):
        monkeypatch.setattr(store, "put_member", put_member)
        raise ThrottledError("too many requests")

    monkeypatch.setattr(store, "put_member", refuse_once)
    id = s.app.batch([s.load(1), s.load(2)])
    assert s.app.wait(id, timeout="1m").result["total"] == 2
    assert sorted(s.notes("loaded")) == [1, 2]


def test_a_batch_waits_for_a_replacement_that_was_planned_before_it(world):
    s, app = world, world.app
    planned = app.aio.plan(s.review("a", version=1), {"if_exists": "replace", "delay": 2})
    app.batch([s.review("a", version=0).on("approved")], then=s.summary("reviews"))
    hub().wait(app.aio.put(planned))
    s.reach(lambda: s.notes("summary"))
    assert [note[0] for note in s.notes()] == ["reviewed", "summary"]


def test_a_job_that_had_a_calls_key_does_not_count_as_finished_if_it_is_removed(world):
    s, app = world, world.app
    earlier = app.add(s.review("a", version=0).on("approved"))
    id = app.batch([s.review("a", version=1)])
    assert (app.get(id).progress.done, app.remove(earlier)) == (0, 1)
    counts = app.wait(id, timeout="1m").result
    assert counts == {"id": id, "total": 1, "finished": 0, "dead": 0, "expired": 0}


def test_a_dead_job_that_keeps_a_calls_key_counts_as_dead(world):
    s, app = world, world.app
    s.entry(app.add(s.load(3), key_by="row", if_exists="append"), state="dead")
    id = app.batch([s.load(3)], key_by="row")
    counts = app.wait(id, timeout="20s").result
    assert counts == {"id": id, "total": 1, "finished": 0, "dead": 1, "expired": 0}


def test_a_batch_counts_a_replacement_and_not_a_later_job_with_its_key(world):
    s, app = world, world.app
    id = app.batch([s.load(1).after("1h"), s.review("a", version=0).after("1h")])
    app.run(s.review("a", version=1), if_exists="replace", timeout="1m")
    app.add(s.review("a", version=2), delay="1h")
    s.reach(lambda: app.get(id).progress.done == 1)


@pytest.mark.parametrize("verb", ["batch", "add_many"])
def test_one_call_in_place_of_many_is_refused_with_the_fix(offline, recwarn, verb):
    s = offline.use(JOBS)
    with s.app.testing():
        with pytest.raises(NextcallError, match=r"pass a list, such as \[load\(\.\.\.\)\]"):
            getattr(s.app, verb)(s.load(1))
        with pytest.raises(NextcallError, match="pass a list"):
            asyncio.run(getattr(s.app.aio, verb)(s.load(1)))
        assert not s.app.list(kind="job")
    assert not recwarn.list
