"""Carries out a preview: declarations go into the TOML file, and entries into Temporal."""

import os
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import tomlkit

from nextcall.app import App
from nextcall.facade.sync import sync
from nextcall.importers.preview import AgentRow, CronRow, Hints, Preview
from nextcall.loops import each, hub
from nextcall.model import ids, plans
from nextcall.model.agents import AgentRecord
from nextcall.model.calls import Call
from nextcall.model.declarations import Registry
from nextcall.model.errors import InvalidError
from nextcall.targets import bitrix, file


def apply(app: App, path: Path, head: dict[str, str], preview: Preview, hints: Hints) -> int:
    """`head` is what a new file begins with. Returns how many entries were new or changed."""
    old = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(old or tomlkit.dumps(head))
    agents = [row for row in preview.entries if isinstance(row, AgentRow)]
    crons = {_put_cron(document, row): row for row in preview.entries if isinstance(row, CronRow)}
    if agents:
        _allow(document, agents, hints)
    # Only what is imported: the rest of the file is the workers' to apply.
    written = tomllib.loads(tomlkit.dumps(document))
    part = {"cron": {alias: written["cron"][alias] for alias in crons}}
    part |= {key: written[key] for key in ("tz", "bitrix") if key in written}
    registry = Registry(app.name, app.registry.tz)
    file.declare(registry, part, path.parent)
    for alias in crons.keys() - tomllib.loads(old).get("cron", {}).keys():
        if alias in app.registry.functions:
            raise InvalidError(f"the app has a function named {alias!r} already; rename one")
    hub().wait(app.temporal().server.has_queues())  # With no server, leave the file as it is.
    if tomlkit.dumps(document) != old:
        _write(path, tomlkit.dumps(document))
    return hub().wait(_store(app, registry, agents))


def _put_cron(document: Any, row: CronRow) -> str:
    tables = document.setdefault("cron", tomlkit.table(is_super_table=True))
    alias = row.name
    if alias in tables and tables[alias].get("group") != row.group:
        alias = f"{row.group}-{row.name}"
    if alias not in tables:
        tables[alias] = {"expression": row.cron, "tz": row.tz}
        tables[alias].update(({"group": row.group} if row.group else {}) | row.table)
    elif tables[alias].get("expression") != row.cron:
        tables[alias]["expression"] = row.cron
    return alias


def _allow(document: Any, agents: list[AgentRow], hints: Hints) -> None:
    if "bitrix" not in document:
        if not hints.root:
            raise InvalidError("pass --root with the Bitrix site's document root")
        document["bitrix"] = {"root": os.path.abspath(hints.root), "php": hints.php}
    allowed = document["bitrix"].setdefault("agents", tomlkit.array().multiline(True))
    known = set(map(bitrix.fold, allowed))
    for row in agents:
        if bitrix.fold(row.name) not in known:
            known.add(bitrix.fold(row.name))
            allowed.append(row.name)


def _write(path: Path, text: str) -> None:
    """Whole or not at all. A new file is private, since a crontab may hold passwords."""
    target = path.resolve()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as new:
        new.write(text)
    if target.exists():
        os.chmod(new.name, target.stat().st_mode)
    os.replace(new.name, target)


async def _store(app: App, registry: Registry, agents: list[AgentRow]) -> int:
    store = app.temporal()

    async def add(row: AgentRow) -> bool:
        options: dict[str, Any] = {"every": row.every, "catch_up": row.catch_up, "at": row.next_run}
        options |= {"group": row.group, "paused": row.paused, "priority": row.priority}
        if row.user:
            options["key"] = f"user-{row.user}-{ids.digest(row.args)}"
        record = plans.plan(registry, Call(row.name, *row.args), options, store.now())
        assert isinstance(record, AgentRecord)
        if row.catch_up and row.was_due:
            record = record.in_step_with(row.was_due.timestamp())
        # One that is there, or has finished since, is left as it is.
        known = await store.read(record.id)
        return not (known and known.entries) and bool(await store.put(record))

    added = sum(await each(agents, add))
    return added + len(await sync(registry, store, stored=[]))
