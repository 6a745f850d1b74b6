"""What a service with tenants needs, on a server and on the test clock alike."""

from datetime import UTC, datetime, timedelta

import pytest

from nextcall import InvalidError
from tests.support import add_together

JOBS = "testing/tenant_jobs.py"


def mailed(s):
    return sorted(to for to, _ in s.notes("mail"))


def test_a_paused_group_holds_its_jobs_and_no_others_until_it_is_resumed(world):
    s = world
    agent = s.app.add(s.sync(), group="acme", delay="1h")
    assert s.app.pause(group="acme") == 1
    s.wait_for_pause()
    plain = s.app.add(s.mail("acme 1"), group="acme")
    keyed = s.app.add(s.mail("acme 2"), group="acme", key="k")
    s.app.add_many((s.mail(f"acme {n}") for n in (3, 4)), group="acme")
    batch = s.app.batch([s.mail("acme 5"), s.mail("acme 6")], then=s.report(), group="acme")
    groups = ["Acme", "acme", "acme-2", None]
    add_together(s.app, ((s.mail(f"{group} 7"), group) for group in groups))
    s.reach(lambda: len(mailed(s)) == 3)

    s.reach(lambda: len(s.app.list(kind="job", state="paused")) == 7)
    assert [s.app.get(id).state for id in (agent, plain, keyed)] == ["paused"] * 3
    status = s.app.status()
    assert (status.healthy, status.paused_groups) == (True, ["acme"])
    assert s.app.add(s.mail("again"), group="acme", key="k") == keyed
    with pytest.raises(InvalidError, match="its group is paused"):
        s.app.resume(plain)
    assert mailed(s) == ["Acme 7", "None 7", "acme-2 7"]

    assert s.app.resume(group="acme") == 1
    assert s.app.wait(keyed, timeout=60).result == "acme 2"
    assert s.app.wait(batch, timeout=60).result["finished"] == 2
    s.reach(lambda: len(mailed(s)) >= 10)
    assert [to for to in mailed(s) if to.startswith("acme ")] == [f"acme {n}" for n in range(1, 8)]
    assert s.app.status().paused_groups == []


def test_a_pause_with_another_filter_leaves_the_groups_jobs_alone(world):
    s = world
    s.app.add(s.sync(), group="acme", delay="1h")
    assert s.app.pause(group="acme", kind="agent") == 1
    assert s.app.wait(s.app.add(s.mail("ada"), group="acme"), timeout=60).result == "ada"


def test_a_group_with_a_long_name_can_be_paused_alone(world):
    s = world
    paused, other = "é" * 40 + "1", "é" * 40 + "2"
    s.app.pause(group=paused)
    s.wait_for_pause()
    held, free = add_together(s.app, [(s.mail("held"), paused), (s.mail("free"), other)])
    s.entry(free, state="finished")
    assert s.app.get(held).state == "paused"
    s.reach(lambda: s.app.status().paused_groups == [paused])


def test_every_id_that_add_returns_can_be_read_awaited_and_removed(world):
    s = world
    s.pause_queue("default")
    first, removed, last = add_together(s.app, ((s.mail(to), to) for to in ("a", "b", "c")))
    entry = s.app.get(last)
    assert (entry.id, entry.state, entry.group, entry.call) == (last, "waiting", "c", s.mail("c"))
    assert s.app.get(last.replace("/c/", "/a/")) is None
    assert (s.app.remove(removed), s.app.remove(removed), s.app.get(removed)) == (1, 0, None)

    s.app.resume(queue="default")
    assert [s.app.wait(id, timeout=60).state for id in (first, last)] == ["finished"] * 2
    assert sorted(s.notes("mail")) == [["a", first], ["c", last]]
    assert (s.app.get(first).state, s.app.get(first).last_error) == ("finished", None)
    assert (s.app.remove(first), s.app.get(removed)) == (0, None)


def test_an_id_follows_its_job_through_death_and_resumption(world):
    s = world
    ids = add_together(s.app, ((s.fragile(name), name) for name in "abcd"))
    dead = [s.app.wait(id, timeout=60) for id in ids]
    assert [(entry.state, entry.group) for entry in dead] == [("dead", name) for name in "abcd"]
    s.reach(lambda: [e.group for e in s.app.list(state="dead", group="b")] == ["b"])
    assert (s.app.remove(ids[0]), s.app.get(ids[0])) == (1, None)

    s.open_gate("mended")
    assert s.app.resume(ids[1]) == 1
    assert s.app.wait(ids[1], timeout=60).state == "finished"
    assert s.app.get(ids[2]).state == "dead"
    assert s.app.resume(state="dead") == 2
    assert [s.app.wait(id, timeout=60).state for id in ids[2:]] == ["finished"] * 2
    assert sorted(s.notes("fragile")) == ["b", "c", "d"]


def test_an_expired_job_of_a_pack_says_so_and_no_packed_job_claims_a_result(world):
    s = world
    s.pause_queue("default")
    past = datetime.now(UTC) - timedelta(hours=1)
    s.app.add_many([s.mail("a"), s.mail("b")], at=past, expires="1m")
    s.app.add_many([s.mail("c"), s.mail("d")])
    s.reach(lambda: len(s.app.list(kind="job")) == 4)
    ids = {entry.call.kwargs["to"]: entry.id for entry in s.app.list(kind="job")}
    s.app.resume(queue="default")
    expired, finished = (s.app.wait(ids[name], timeout=60) for name in "bd")
    assert (expired.last_error, finished.last_error) == ("it expired", None)
    assert (expired.expired, finished.expired) == (True, False)
    assert finished.result is None and "key=" in finished.result_error


def test_pages_of_a_list_hold_each_entry_once_though_entries_go_meanwhile(world):
    s = world
    s.pause_queue("default")
    s.app.add_many((s.mail(str(n)) for n in range(12)), group="a")
    add_together(s.app, ((s.mail(str(n)), f"g{n % 4}") for n in range(12)))
    whole = s.reach(lambda: len(entries := s.app.list(kind="job")) == 24 and entries)
    assert [entry.call.kwargs["to"] for entry in whole[:12]] == [str(n) for n in range(12)]
    seen = []
    while page := s.app.list(kind="job", limit=5, after=seen[-1] if seen else None):
        assert len(page) <= 5
        seen += [entry.id for entry in page]
        s.app.remove(page[-1].id)
    assert seen == [entry.id for entry in whole]
    for mistake in ({"limit": 0}, {"limit": "5"}, {"after": "acme"}, {"after": whole[0]}):
        with pytest.raises(InvalidError, match=next(iter(mistake))):
            s.app.list(**mistake)
