"""Jobs that are appended to a key run one at a time, in the order in which they were added."""

import asyncio

import pytest

from nextcall import InvalidError
from nextcall.base.loops import hub
from nextcall.client import queues
from tests.waiting import until

JOBS = "testing/going_on_jobs.py"


def append(s, endpoint, event, how="", **options):
    return s.app.add(s.deliver(endpoint, event, how), key=endpoint, if_exists="append", **options)


def test_the_order_holds_through_retries_and_steps(world):
    s = world
    hows = ["flaky", "", "steps", "", "flaky", "steps", "steps", ""]
    for event, how in enumerate(hows):
        id = append(s, "a", event, how)
    s.app.add_many((s.deliver("a", n) for n in range(8, 260)), key="a", if_exists="append")
    calls = (s.deliver(endpoint, event) for event in range(40) for endpoint in "bc")
    assert s.app.add_many(calls, key_by="endpoint", if_exists="append") == 80
    assert s.app.run(s.deliver("a", 260), key="a", if_exists="append", timeout="2m") == 260
    assert s.app.wait(id, timeout="1m").state == "finished"
    s.reach(lambda: len(s.notes("stopped")) == 341)
    assert (s.notes("a"), s.notes("b"), s.notes("c")) == ([*range(261)], [*range(40)], [*range(40)])


@pytest.mark.parametrize("verb", ["resume", "remove"])
def test_a_dead_job_holds_its_key_until_it_is_resumed_or_removed(world, verb):
    s = world
    id = append(s, "a", 0, "dies")
    dead = s.entry(id, state="dead")
    for event in (1, 2, 3):
        append(s, "a", event)
    s.app.add(s.deliver("a", 9), key="a")
    s.app.wait(append(s, "b", 0), timeout="1m")
    assert (s.app.get(id).behind, s.app.get(dead.id).behind, s.notes("a")) == (3, 3, [])
    s.reach(
        lambda: [p.why for p in s.app.status().problems] == ["3 waiting behind it; Fatal: gone"]
    )
    (waiting,) = s.reach(lambda: [one for one in s.app.list(kind="job") if one.id == id])
    assert (waiting.call, waiting.next_run) == (s.deliver("a", 1, ""), None)
    assert s.app.remove(error="dead") == s.app.remove(error="deliver") == 0
    s.open_gate("mended")
    assert getattr(s.app, verb)(id if verb == "resume" else dead.id) == 1
    assert s.app.wait(id, timeout="1m").result == 3
    assert s.notes("a") == ([0, 1, 2, 3] if verb == "resume" else [1, 2, 3])


def test_remove_takes_all_jobs_of_a_key_unless_its_filters_match_only_the_first(world):
    s = world
    hows = ["waits", "", "waits", "", ""]
    s.app.add_many((s.deliver("a", *job) for job in enumerate(hows)), key="a", if_exists="append")
    id = s.entry(
        s.app.add(s.deliver("a", 5), key="a", if_exists="append"), state="retrying", behind=5
    ).id
    assert s.app.remove(state="retrying") == 1
    s.entry(id, call=s.deliver("a", 2, "waits"), state="retrying", behind=3)
    assert (s.app.remove(id, dry_run=True), s.app.remove(id), s.app.get(id)) == (4, 4, None)
    s.app.wait(append(s, "a", 6), timeout="1m")
    assert s.notes("a") == [1, 6]


@pytest.mark.parametrize("by_group", [True, False])
def test_removing_a_group_or_a_key_takes_a_dead_job_and_those_behind_it(world, by_group):
    s = world
    for event, how in enumerate(["dies", "", ""]):
        id = append(s, "a", event, how, group="acme")
    s.entry(id, state="dead", behind=2)
    removed = s.app.remove(group="acme") if by_group else s.app.remove(id)
    assert (removed, s.app.get(id)) == (3, None)
    s.app.wait(append(s, "a", 3, group="acme"), timeout="1m")
    assert s.notes("a") == [3]


def test_the_order_holds_through_a_pause_of_the_group(world):
    s = world
    s.app.pause(group="acme")
    s.wait_for_pause()
    s.app.add_many(
        (s.deliver("a", n) for n in range(30)), key="a", if_exists="append", group="acme"
    )
    id = append(s, "a", 30, group="acme")
    s.entry(id, state="paused", behind=30)
    s.wait_for_pause()
    s.app.resume(group="acme")
    assert s.app.wait(id, timeout="1m").result == 30
    assert s.notes("a") == list(range(31))


def test_append_needs_a_key(world):
    with pytest.raises(InvalidError, match="add key= or key_by="):
        world.app.add(world.deliver("a", 0), if_exists="append")


def test_wait_waits_for_the_jobs_behind_one_that_was_not_appended(world):
    s = world
    s.app.add(s.deliver("a", 1), key="a", delay=0.5)
    assert s.app.wait(append(s, "a", 2), timeout="1m").result == 2


def test_a_dead_job_keeps_its_key_and_its_messages_when_those_behind_it_are_removed(world):
    s = world
    id = s.app.add(s.order(-1), key="a", if_exists="append")
    s.open_gate("orders")
    dead = s.entry(id, state="dead")
    s.app.add(s.order(2), key="a", if_exists="append")
    s.app.send(id, "paid", 900)
    assert s.app.remove(state="waiting") == 1
    s.app.add(s.order(3, timeout=0.01), key="a", if_exists="append")
    assert (s.app.get(id).id, s.app.get(id).behind) == (dead.id, 1)
    s.open_gate("mended")
    assert s.app.resume(id) == 1
    assert s.app.wait(id, timeout="1m").state == "finished"
    assert s.notes("decide") == ["paid", "paid", None, None]


def test_an_older_dead_job_is_not_resumed_while_a_dead_appended_one_keeps_the_key(world):
    s = world
    older = s.entry(s.app.add(s.deliver("a", 0, "dies"), key="a"), state="dead")
    id = append(s, "a", 1, "dies")
    s.entry(id, state="dead", call=s.deliver("a", 1, "dies"))
    with pytest.raises(InvalidError, match="same key"):
        s.app.resume(older.id)


def test_a_dead_job_with_a_message_is_listed_while_another_waits_under_its_key(world):
    s = world
    dead = s.entry(id := s.app.add(s.deliver("a", 0, "dies"), key="a"), state="dead")
    s.app.send(id, "go")
    s.app.add(s.deliver("a", 1).on("later"), key="a")
    s.reach(lambda: [entry.id for entry in s.app.list(state="dead")] == [dead.id])


def test_messages_go_with_a_key_that_is_removed_while_its_first_job_is_dead(service):
    s = service.use(JOBS)
    worker = service.worker()
    ids = {key: append(s, key, 0, "dies", group=key) for key in ("alone", "by id", "by group")}
    for key, id in ids.items():
        service.entry(id, state="dead")
        if key != "alone":
            append(s, key, 1, group=key)
        s.app.send(id, "go", "stale")
    service.stop(worker)
    assert s.app.remove(s.app.get(ids["alone"]).id) == 1
    assert s.app.remove(ids["by id"]) == s.app.remove(group="by group") == 2
    for key in ids:
        s.app.add(s.deliver(key, 7).on("go"), key=key, group=key, if_exists="append")
    assert [s.app.get(id).next_run for id in ids.values()] == [None] * 3
    service.drain()
    assert [service.notes(key) for key in ids] == [[]] * 3


def test_a_removal_leaves_the_messages_of_a_dead_job_that_is_being_resumed(service):
    s = service.use(JOBS)
    worker = service.worker()
    dead = service.entry(id := append(s, "a", 0, "dies"), state="dead")
    s.app.send(id, "go")
    service.stop(worker)
    store = s.app.temporal()
    found = hub().wait(store.read(dead.id))
    # This is the first of the two writes of a `resume`.
    hub().wait(queues.start(store.server, found.record.revived(store.now()), reuse_id=True))
    hub().wait(store.drop(found))
    s.app.add(s.deliver("a", 1).on("go"), key="a", if_exists="append")
    service.open("mended")
    service.worker()
    assert service.noted(2, "a") == [0, 1]


def before_the_next_drop(s, monkeypatch, meanwhile):
    """Have something happen between a removal's scan and its write."""
    store = s.app.temporal()
    drop = store.drop

    async def drop_late(found, **options):
        monkeypatch.setattr(store, "drop", drop)
        await meanwhile(store)
        return await drop(found, **options)

    monkeypatch.setattr(store, "drop", drop_late)


def test_a_removal_takes_the_jobs_whose_dead_first_one_has_gone_since_its_scan(
    service, monkeypatch
):
    s = service.use(JOBS)
    worker = service.worker()
    dead = service.entry(append(s, "a", 0, "dies"), state="dead")
    append(s, "a", 1, "holds")
    append(s, "a", 2)
    until(lambda: s.app.list(state="waiting"))

    async def remove_the_first(store):
        await store.drop(await store.read(dead.id))
        await asyncio.to_thread(service.noted, 1, "holding")

    before_the_next_drop(s, monkeypatch, remove_the_first)
    assert s.app.remove(state="waiting") == 2
    service.open()
    service.stop(worker)
    service.drain()
    assert 2 not in service.notes("a")


@pytest.mark.parametrize("how", ["", "dies"])
def test_a_run_that_is_replaced_meanwhile_may_finish_but_leaves_no_dead_job(world, how):
    s = world
    id = s.app.add(s.outdate("a", how), key="a")
    s.reach(lambda: s.notes("a") == [2])
    stops = [["outdate", "finished"]] * (1 if how else 2)
    s.reach(lambda: s.notes("stopped") == stops)
    assert (s.app.get(id).state, s.app.list(state="dead")) == ("finished", [])


def test_a_batch_counts_an_appended_job_that_has_died_behind_others_and_keeps_its_key(world):
    s, options = world, {"key_by": "endpoint", "if_exists": "append"}
    s.app.add_many([s.deliver("a", 0), s.deliver("a", 1, "dies")], **options)
    s.entry(s.app.add(s.deliver("a", 2), **options), state="dead")
    counts = s.app.wait(s.app.batch([s.deliver("a", 9)], key_by="endpoint"), timeout="1m").result
    assert (counts["finished"], counts["dead"]) == (0, 1)


def test_an_import_does_not_repeat_a_job_after_a_later_one_was_removed_from_its_line(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.deliver("a", 1).on("go"), key="a")
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    s.app.send(id, "go")
    assert s.app.wait(id, timeout="1m").result == 1
    s.app.run(s.deliver("a", 2), key="a", timeout="1m")
    assert s.app.remove(s.app.add(s.deliver("a", 3).on("go"), key="a")) == 1
    assert "Stored 0 of 1" in service.cli("import", "jobs.jsonl", "--apply").stdout


def test_a_removal_spares_the_dead_first_job_and_a_message_that_came_since_its_scan(
    service, monkeypatch
):
    s = service.use(JOBS)
    worker = service.worker()
    dead = service.entry(id := append(s, "a", 0, "dies"), state="dead")
    append(s, "a", 1)
    until(lambda: s.app.list(state="waiting"))
    service.stop(worker)

    async def send_and_resume(store):
        await asyncio.to_thread(s.app.send, id, "go")
        assert await store.revive(await store.read(dead.id))

    before_the_next_drop(s, monkeypatch, send_and_resume)
    assert s.app.remove(state="waiting") == 1
    s.app.add(s.deliver("a", 2).on("go"), key="a", if_exists="append")
    service.open("mended")
    service.worker()
    assert service.noted(2, "a") == [0, 2]


def test_a_dry_run_of_a_removal_leaves_a_dead_jobs_messages(offline):
    s = offline.use(JOBS)
    with s.app.testing(raise_errors=False) as t:
        id = append(s, "a", 0, "dies")
        s.app.add(s.deliver("a", 1).on("go"), key="a", if_exists="append")
        t.advance()
        s.app.send(id, "go")
        assert s.app.remove(id, dry_run=True) == 2
        offline.open("mended")
        s.app.resume(id)
        t.advance()
    assert offline.notes("a") == [0, 1]
