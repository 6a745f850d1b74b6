"""How a command finds the entry that a user names."""

import pytest

from nextcall import InvalidError
from nextcall.cli.targets import resolve
from nextcall.client.scanning import Scanner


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


def test_a_name_that_a_dead_job_and_a_waiting_one_share_is_refused_for_a_removal(offline):
    s = offline.use("cli/command_jobs.py")
    with s.app.testing(raise_errors=False) as t:
        s.app.add(s.shout("dies"), key=1)
        t.advance()
        (dead,) = s.app.list(state="dead")
        assert s.app.list(kind="job") == []
        s.app.add(s.shout("waits"), delay="1h")
        assert resolve(s.app, "shout", {}) == dead.id
        with pytest.raises(InvalidError, match="2 entries are named shout"):
            resolve(s.app, "shout", {}, to_remove=True)


def test_a_name_finds_a_job_whose_group_is_paused(offline):
    s = offline.use("cli/command_jobs.py")
    with s.app.testing():
        id = s.app.add(s.shout("held"), group="g")
        s.app.pause(group="g")
        assert resolve(s.app, "shout", {}) == id
        s.app.add(s.shout("waits"), delay="1h")
        with pytest.raises(InvalidError, match="2 entries are named shout"):
            resolve(s.app, "shout", {}, to_remove=True)
