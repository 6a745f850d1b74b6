"""How a command finds the entry that a user names."""

import asyncio

import pytest

from nextcall import InvalidError, NotFoundError
from nextcall.cli.targets import resolve
from nextcall.client.scanning import Scanner
from nextcall.client.store import TemporalStore


def test_a_name_is_found_although_the_lists_lag_behind_its_add(service, monkeypatch):
    s = service.use("cli/command_jobs.py")
    id = s.app.add(s.sync("a"))
    catch_up = Scanner.let_lists_catch_up

    async def show_nothing(*arguments, **options):
        return []

    async def end_the_lag(scanner):
        await catch_up(scanner)
        monkeypatch.undo()

    monkeypatch.setattr(Scanner, "scan", show_nothing)
    monkeypatch.setattr(Scanner, "let_lists_catch_up", end_the_lag)
    assert resolve(s.app, "sync", {}) == id


def test_a_call_is_refused_with_a_filter_that_would_be_ignored(offline):
    offline.use("cli/command_jobs.py")
    assert "only --group" in offline.refused("remove", "sync('a')", "--state", "dead")


def test_a_name_that_a_dead_job_and_a_waiting_one_share_is_refused_except_to_resume(offline):
    s = offline.use("cli/command_jobs.py")
    with s.app.testing(raise_errors=False) as t:
        s.app.add(s.shout("dies"), key=1)
        t.advance()
        (dead,) = s.app.list(state="dead")
        assert s.app.list(kind="job") == []
        s.app.add(s.shout("waits"), delay="1h")
        for filters in ({}, {"kind": "job"}):
            assert resolve(s.app, "shout", filters, to_resume=True) == dead.id
        with pytest.raises(InvalidError, match="2 entries are named shout"):
            resolve(s.app, "shout", {})


def test_a_name_finds_a_job_whose_group_is_paused(offline):
    s = offline.use("cli/command_jobs.py")
    with s.app.testing():
        id = s.app.add(s.shout("held"), group="g")
        s.app.pause(group="g")
        assert resolve(s.app, "shout", {}) == id
        s.app.add(s.shout("waits"), delay="1h")
        with pytest.raises(InvalidError, match="2 entries are named shout"):
            resolve(s.app, "shout", {})


@pytest.mark.parametrize(
    ("target", "key"), [("deliver", None), ("deliver", "a"), ("deliver('a', 0)", "a")]
)
def test_a_dead_job_that_others_wait_behind_stands_for_their_key(offline, target, key):
    s = offline.use("testing/going_on_jobs.py")
    with s.app.testing(raise_errors=False) as t:
        for event, how in enumerate(["dies", "", ""]):
            id = s.app.add(s.deliver("a", event, how), key="a", if_exists="append")
        t.advance()
        assert resolve(s.app, target, {}, key=key) == id
        assert resolve(s.app, "deliver", {"state": "dead"}) == s.app.get(id).id != id


def test_a_key_finds_a_dead_job_after_a_later_one_has_finished(offline):
    s = offline.use("testing/going_on_jobs.py")
    with s.app.testing(raise_errors=False) as t:
        for key, how in [("a", "dies"), ("b", "dies"), ("a", "")]:
            s.app.add(s.deliver(key, 0, how), key=key)
            t.advance()
        found = s.app.get(resolve(s.app, "deliver", {}, key="a"))
        assert found.call == s.deliver("a", 0, "dies")


def test_a_key_without_a_group_does_not_find_a_groups_job(offline, monkeypatch):
    s = offline.use("cli/command_jobs.py")
    monkeypatch.setattr(TemporalStore, "let_lists_catch_up", lambda store: asyncio.sleep(0))
    with s.app.testing(), pytest.raises(NotFoundError):
        s.app.add(s.shout("theirs"), key="a", group="acme")
        resolve(s.app, "shout", {}, key="a")


def test_a_key_tells_apart_the_jobs_that_have_reached_one_step(offline):
    s = offline.use("testing/going_on_jobs.py")
    with s.app.testing() as t:
        ids = [s.app.add(s.download(doc, then_wait=3600), key=doc) for doc in (1, 2)]
        t.advance()
        assert [resolve(s.app, "ocr", {}, key=key) for key in "12"] == ids


@pytest.mark.parametrize("filters", [{}, {"kind": "job"}, {"state": "waiting"}])
def test_a_name_costs_one_scan_of_each_kind(offline, monkeypatch, filters):
    s, scanned = offline.use("cli/command_jobs.py"), []
    with s.app.testing():
        id, scan = s.app.add(s.shout("waits"), delay="1h"), s.app.aio.store.scan

        def note_and_scan(kinds, *arguments, **options):
            scanned.extend(kinds)
            return scan(kinds, *arguments, **options)

        monkeypatch.setattr(s.app.aio.store, "scan", note_and_scan)
        assert resolve(s.app, "shout", filters) == id
    assert len(scanned) == len(set(scanned))
