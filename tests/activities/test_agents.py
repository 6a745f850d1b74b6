"""The promises about agents that need a real server and real workers."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextcall import App, Call, UnavailableError
from tests.support import most_at_once, until

WEEKLY = """
@app.agent(every="7d")
def weekly(shop: str = "a", n: int = 0) -> Call:
    note(shop, n)
    return weekly(shop, n + 1)
"""

HELD = """
@app.agent(every="1h")
def held(n: int = 0) -> Call:
    note("edge", "in")
    note("call", n)
    try:
        hold()
    finally:
        note("edge", "out")
    return held(n + 1)
"""


def test_eight_processes_adding_at_once_make_one_agent(service):
    s = service.write(WEEKLY)
    script = "from service import *; hold(); print(app.add(weekly()))"
    adders = [service.spawn("-c", script) for _ in range(8)]
    service.worker()
    service.open()
    assert [adder.wait(60) for adder in adders] == [0] * 8
    (id,) = {adder.log().strip() for adder in adders}
    service.entry(id, runs=1)
    assert [entry.id for entry in s.app.list()] == [id]
    assert service.notes() == [["a", 0]]


def test_an_update_during_a_run_beats_the_returned_call(service):
    s = service.write(HELD)
    service.worker()
    id = s.app.add(s.held())
    service.entry(id, state="running")
    s.app.update(id, call=s.held(100))
    service.open()
    assert service.entry(id, runs=1).call == s.held(100)


def test_a_removal_during_a_run_beats_the_returned_call(service):
    s = service.write(HELD)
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
    s = service.write(HELD)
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
    s = service.write(HELD)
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
    s = service.write(HELD)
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


@pytest.mark.parametrize(("define", "wait"), [("def", "time"), ("async def", "await asyncio")])
def test_a_timeout_ends_a_run_that_swallows_exceptions(service, define, wait):
    s = service.write(f"""
        @app.agent(every="1h", timeout=0.3)
        {define} endless() -> Call:
            while True:
                with contextlib.suppress(Exception):
                    {wait}.sleep(0.02)
    """)
    service.worker()
    entry = service.entry(s.app.add(s.endless()), state="retrying")
    assert (entry.last_error, entry.call) == ("timed out after 0.3s", s.endless())


def test_with_no_worker_every_verb_tells_the_truth_and_holds_later(service):
    s = service.write(WEEKLY)
    kept, paused, removed = (s.app.add(s.weekly(shop), key=shop) for shop in "kpr")
    s.app.pause(paused)
    s.app.remove(removed)
    s.app.update(kept, call=s.weekly("k", 9), every="2d")
    assert s.app.get(removed) is None
    listed = [(e["id"], e["state"], e["schedule"]) for e in service.json("list")]
    assert listed == [(kept, "waiting", "2d"), (paused, "paused", "7d")]
    service.drain()
    assert service.notes() == [["k", 9]]


def test_a_run_that_was_queued_before_a_pause_or_a_removal_does_not_start(service):
    s = service.write(WEEKLY + "app.queue('other')")
    paused, removed = (s.app.add(s.weekly(shop), key=shop) for shop in "pr")
    service.drain("other")  # Their workflows run, and leave their activities in the default queue.
    s.app.pause(paused)
    s.app.remove(removed)
    service.drain()
    assert service.notes() == []
    assert s.app.get(paused).state == "paused"


def test_a_long_list_tells_the_truth_with_no_worker(service):
    s = service.write(WEEKLY)
    s.app.add_many((s.weekly(str(n)) for n in range(210)), key_by="shop", delay="1d")
    service.drain()
    first, second, *_ = s.app.list()
    service.cli("pause", first.id)
    service.cli("remove", second.id)
    states = {entry["id"]: entry["state"] for entry in service.json("list")}
    assert (len(states), states[first.id], second.id in states) == (209, "paused", False)


def test_the_facade_works_from_threads_event_loops_and_forked_children(service):
    s = service.write(WEEKLY)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: s.app.add(s.weekly(), key=f"thread{n}"), range(8)))
    for n in range(3):
        asyncio.run(s.app.aio.add(s.weekly(), key=f"loop{n}"))
    script = """if True:
        from service import *
        app.add(weekly(), key="parent")
        for n in range(3):
            if not (child := os.fork()):
                app.add(weekly(), key=f"child{n}")
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        app.add(weekly(), key="parent again")
    """
    service.python("-c", script)
    until(lambda: len(s.app.list()) == 16)


def test_no_signal_or_memo_is_lost_across_continue_as_new(service):
    s = service.write(WEEKLY)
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
    s = service.write("""
        @app.agent(every="1h")
        def once() -> None:
            note("ran")
    """)
    service.worker()
    for count in range(1, 6):
        id = s.app.add(s.once())
        while s.app.get(id).state != "finished":
            pass
        assert len(service.notes()) == count


def test_editing_the_code_takes_effect_and_a_rename_keeps_the_agent(service):
    s = service.write(WEEKLY)
    id = s.app.add(s.weekly())
    service.drain()
    s = service.write("""
        @app.agent(every="1d", aliases=["weekly"])
        def daily(shop: str = "a", n: int = 0, added: str = "new") -> Call:
            note(added, n)
            return daily(shop, n + 1)
    """)
    s.app.run_now(s.daily())
    service.drain()
    assert s.app.add(s.daily()) == id
    (entry,) = s.app.list(name="daily")
    assert (entry.schedule, entry.name, service.notes()[1]) == ("1d", "daily", ["new", 1])


@pytest.mark.parametrize("code", ["", "@app.agent(every=1)\ndef weekly(other: int): ..."])
def test_an_agent_waits_for_a_worker_that_can_run_it_and_says_why(service, code):
    s = service.write(WEEKLY)
    id = s.app.add(s.weekly("b"))
    service.write(code)
    old = service.worker()
    assert "weekly" in service.entry(id, trouble="unknown").last_error
    service.stop(old)
    service.write(WEEKLY)
    service.worker()
    assert service.entry(id, runs=1).last_error is None


def test_a_migration_goes_on_from_its_checkpoint_after_a_kill(service):
    s = service.write("""
        @app.agent(every=0)
        def migrate(at: int = 0) -> Call | None:
            note(at, current().run_key)
            if at == 150 and first_time("kill"):
                os.kill(os.getppid(), signal.SIGKILL)
                hold()
            time.sleep(0.01)
            current().progress(at, total=200)
            return migrate(at + 1) if at < 200 else None
    """)
    id = s.app.add(s.migrate())
    assert service.worker().wait(60) == -signal.SIGKILL
    service.worker()
    entry = service.entry(id, state="finished")
    assert (entry.progress.done, entry.runs) == (200, 201)
    steps = service.notes()
    assert len({tuple(step) for step in steps}) == len({key for _, key in steps}) == 201
    assert len(steps) < 201 + 90


def test_apps_and_groups_keep_apart(service):
    s = service.write(WEEKLY)
    groups = ["tenant-7", "tenant-70", "Tenant-7", "tenant-7/x", "' OR ''='", "%", "-", "магазин"]
    for group in groups:
        s.app.add(s.weekly(), group=group)
    other = App(s.app.name + "x", address=service.address)
    other.add(Call("weekly"), every="1h", group="tenant-7")
    for group in groups:
        assert [entry.group for entry in s.app.list(group=group)] == [group]
    assert s.app.remove(group="tenant-7") == 1
    assert (len(s.app.list()), len(other.list())) == (len(groups) - 1, 1)


def test_with_no_server_a_verb_names_the_address_and_the_fix(alone):
    s = alone.write(WEEKLY)
    with pytest.raises(UnavailableError, match=rf"{alone.address}.*nextcall dev"):
        s.app.add(s.weekly())
    alone.server.start()
    id = s.app.add(s.weekly())
    alone.server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(UnavailableError, match="no answer in 4 s"):
        s.app.get(id)


def test_an_unknown_namespace_is_an_error_and_not_an_unknown_entry(service):
    with pytest.raises(UnavailableError, match="nowhere"):
        App("x", address=service.address, namespace="nowhere").get("x/agent/-/a/-")
