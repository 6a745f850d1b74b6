"""How a command finds the entry that a user names."""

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
