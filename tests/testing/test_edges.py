"""Ordinary programs at the edges of the rules, on `app.testing()` and on a real worker."""

from datetime import UTC, datetime

import pytest

from nextcall import InvalidError
from nextcall.base.limits import ID_BYTES

JOBS = "testing/edge_jobs.py"


@pytest.mark.parametrize(("verb", "cursors"), [("add", [0, 1, 0, 1]), ("run_now", [0, 1, 1])])
def test_an_add_or_a_run_now_during_the_last_run_is_not_dropped(world, verb, cursors):
    id = world.app.add(world.flush(verb))
    world.reach(lambda: len(world.notes("flush")) == len(cursors))
    world.entry(id, state="finished")
    assert [cursor for cursor, _ in world.notes("flush")] == cursors
    assert len({key for _, key in world.notes("flush")}) == len(cursors)


@pytest.mark.parametrize("at", [None, datetime(2020, 1, 1, tzinfo=UTC)])
def test_a_run_now_is_kept_when_an_add_during_the_last_run_starts_the_agent_anew(world, at):
    id = world.app.add(world.close_books(at))
    world.entry(id, state="finished")
    _, year = world.notes("closed")
    assert (year == 2020) == bool(at)


def test_an_odd_exception_is_a_failure_like_any_other(world):
    for error, said in (("empty", "EmptyError"), ("unprintable", "UnprintableError")):
        assert said in world.entry(world.app.add(world.raises(error)), state="retrying").last_error
        job = world.app.add(world.raises_once(error), key=error)
        assert said in world.entry(job, state="dead").traceback
    for error in ("busy", "oddly busy"):
        world.entry(world.app.add(world.raises_once(error), key=error), state="finished", runs=1)


def test_an_agent_that_hands_over_runs_on_the_other_ones_queue(world):
    app = world.app
    id = app.add(world.collect())
    assert world.reach(lambda: world.notes("deliver")) == ["mail"]
    app.update(id, call=world.sync("a"))
    assert app.get(id).queue == "default"


def test_a_resumed_cron_run_keeps_its_run_key(world):
    app = world.app
    app.run_now(app.add(world.report(), cron="0 0 1 1 *"))
    for count in (1, 2):
        world.reach(lambda count=count: len(world.notes("report")) == count)
        (dead,) = world.reach(lambda: app.list(state="dead"))
        app.resume(dead.id)
    keys = world.reach(lambda: len(world.notes("report")) == 3 and world.notes("report"))
    assert len(set(keys)) == 1


def test_update_refuses_a_call_that_would_be_another_entrys(world):
    app = world.app
    by_default = app.add(world.sync("a"), paused=True)
    by_name = app.add(world.report("a"), cron="0 0 1 1 *", key_by="tenant")
    for id, call in ((by_default, world.sync("b")), (by_name, world.report("b"))):
        with pytest.raises(InvalidError, match=r"identifies .* \(tenant\)"):
            app.update(id, call=call)
    app.update(by_default, call=world.sync("a", cursor=5))
    app.update(keyed := app.add(world.sync("a"), key="k", paused=True), call=world.sync("b"))
    assert (app.get(by_default).call, app.get(keyed).call) == (world.sync("a", 5), world.sync("b"))


def test_text_that_is_no_id_of_this_app_is_refused_and_not_counted_as_nothing(world):
    for verb in (world.app.remove, world.app.pause, world.app.resume):
        for text in ("sync", "another/agent/-/sync/-"):
            with pytest.raises(InvalidError, match="is not an id"):
                verb(text)


def test_the_longest_id_that_add_accepts_works_through_its_whole_life(world):
    app = world.app

    def add_with_the_longest_group(call, **options):
        for letters in range(ID_BYTES // 2, 0, -1):
            try:
                return app.add(call, group="я" * letters, **options)
            except InvalidError as error:
                assert "bytes" in str(error)
        raise AssertionError("no group was short enough")

    app.run_now(add_with_the_longest_group(world.report(), cron="0 0 1 1 *"))
    job = add_with_the_longest_group(world.report(), key="k")
    assert len(job.encode()) >= ID_BYTES - 1
    world.entry(add_with_the_longest_group(world.sync("a")), runs=1)
    world.reach(lambda: len(app.list(state="dead")) == 2)
    assert app.resume(state="dead") == 2
    world.reach(lambda: len(world.notes("report")) == 4 and len(app.list(state="dead")) == 2)
