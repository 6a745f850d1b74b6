"""A job with a key, or an agent, waits for a message."""

import asyncio

import pytest

from nextcall import InvalidError, NotFoundError

JOBS = "testing/going_on_jobs.py"


def test_a_job_waits_until_its_message_comes_and_its_retry_sees_the_same_one(world):
    s = world
    s.open_gate("orders")
    id = s.app.add(s.order(1), key=1)
    entry = s.entry(id, waits_for=("paid", "cancelled"))
    assert (entry.state, entry.call, entry.next_run) == ("waiting", s.decide(1), None)
    assert s.reach(lambda: s.app.list(kind="job")) == [entry]
    assert s.app.status().healthy
    s.app.send(id, "shipped")
    s.app.send(s.order(1), "paid", {"cents": 900}, key=1)
    assert s.app.wait(id, timeout="1m").result == ["paid", {"cents": 900}]
    assert s.notes("decide") == ["paid", "paid"]
    with pytest.raises(NotFoundError, match="no live job or agent"):
        s.app.send(id, "paid")


def test_an_early_message_is_kept_even_while_its_job_is_dead_and_is_for_no_later_job(world):
    s = world
    id = s.app.add(s.order(-1, timeout=0.1), key=1)
    s.app.send(id, "paid", 1)
    s.open_gate("orders")
    dead = s.entry(id, state="dead")
    asyncio.run(s.app.aio.send(dead.id, "cancelled", 2))
    s.open_gate("mended")
    assert s.app.resume(id) == 1
    assert s.app.wait(id, timeout="1m").result == ["paid", 1]
    assert s.app.run(s.order(2, timeout=0.1), key=1, timeout="1m") is None


def test_a_job_that_is_added_to_wait_can_be_replaced_or_removed(world):
    s = world
    id = s.app.add(s.decide(1).on("paid"), key="a")
    s.app.add(s.decide(2), key="a")
    s.entry(id, call=s.decide(1), waits_for=("paid",))
    s.app.add(s.decide(3).on("cancelled"), key="a", if_exists="replace")
    s.entry(id, call=s.decide(3), waits_for=("cancelled",))
    assert (s.app.remove(id), s.app.get(id), s.notes("decide")) == (1, None, [])


def test_an_agent_takes_its_messages_one_by_one_or_runs_at_its_timeout(world):
    s = world
    id = s.app.add(s.listen(timeout=0.1))
    s.reach(lambda: s.notes("heard") == [None, None])
    assert s.entry(id, waits_for=("say", "stop"), runs=2).next_run is None
    s.app.pause(id)
    for data in ("a", "fail", "b"):
        s.app.send(id, "say", data)
    for _ in range(2):
        asyncio.run(s.app.aio.once("key").send(id, "stop", "bye"))
    s.app.resume(id)
    assert s.app.wait(id, timeout="1m").state == "finished"
    assert s.notes("heard") == [None, None, "a", "fail", "fail", "b", "bye"]
    asyncio.run(s.app.aio.once("key").send(id, "stop", "bye"))


def test_a_bad_message_is_refused(world):
    s = world
    id, unkeyed = s.app.add(s.order(1), key=1, delay="1h"), s.app.add(s.order(2), delay="1h")
    with pytest.raises(InvalidError, match="only a job with a key or an agent"):
        s.app.send(unkeyed, "paid")
    with pytest.raises(InvalidError, match="the limit is 32 KiB"):
        s.app.send(id, "paid", "x" * 33_000)
    with pytest.raises(InvalidError, match="needs a key to wait"):
        s.app.add(s.decide(1).on("paid"))
    for _ in range(8):
        s.app.send(id, "paid", "x" * 32_000)
    with pytest.raises(InvalidError, match="has 8 messages that it has not waited for"):
        s.app.send(id, "paid", "x" * 32_000)


@pytest.mark.parametrize("how", ["", "dies"])
def test_the_id_of_a_removed_job_that_only_waited_leads_to_no_earlier_job(world, how):
    s = world
    earlier = s.app.wait(s.app.add(s.deliver("a", 0, how), key="a"), timeout="1m")
    id = s.app.add(s.deliver("a", 1).on("go"), key="a")
    assert (s.app.remove(id), s.app.get(id), s.app.remove(id)) == (1, None, 0)
    if how == "dies":
        s.open_gate("mended")
        assert s.app.resume(earlier.id) == 1
        assert s.app.wait(id, timeout="1m").result == 0
    assert s.app.run(s.deliver("a", 2), key="a", timeout="1m") == s.app.get(id).result == 2
