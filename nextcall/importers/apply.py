"""Carries out a preview: declarations go into the TOML file, and entries into Temporal."""

import os
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from nextcall.app import App
from nextcall.base.errors import InvalidError
from nextcall.base.loops import each, hub
from nextcall.calls.call import Call
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.facade.sync import sync
from nextcall.importers import cron_tables
from nextcall.importers.preview import AgentRow, Hints, Preview
from nextcall.model.agents.record import AgentRecord
from nextcall.targets import file
from nextcall.targets.bitrix import rules


def apply(app: App, path: Path, head: dict[str, str], preview: Preview, hints: Hints) -> int:
    """Apply the preview, and return how many entries were new or changed.

    A new file begins with `head`. What happens to an entry that the file has already is added to
    the preview's notes.
    """
    old = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(old or tomlkit.dumps(head))
    agents = [row for row in preview.entries if isinstance(row, AgentRow)]
    aliases = cron_tables.merge(document, preview, app.registry.functions.keys())
    if agents:
        _allow(document, agents, hints)
    new = tomlkit.dumps(document)
    written = _read_back(new, document.unwrap(), path)
    # We declare only what is imported. The workers apply the rest of the file.
    part = {"cron": {alias: written["cron"][alias] for alias in aliases}}
    part |= {key: written[key] for key in ("tz", "bitrix") if key in written}
    registry = Registry(app.name, app.registry.tz)
    file.declare(app.aio, registry, part, path.parent)
    # Any request would do here. It raises if there is no server, before the file is changed.
    hub().wait(app.temporal().server.has_standalone_activities())
    if new != old:
        _write(path, new)
    return hub().wait(_store(app, registry, agents))


def _read_back(text: str, expected: dict[str, Any], path: Path) -> dict[str, Any]:
    """Parse the new text. tomlkit garbles it if it adds a table among dotted keys."""
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text) == expected:
            return expected
    raise InvalidError(
        f"cannot add to {path} in the way that it is written; "
        "put its settings under headers such as [cron.NAME] and [bitrix]"
    )


def _allow(document: Any, agents: list[AgentRow], hints: Hints) -> None:
    if "bitrix" not in document:
        if not hints.root:
            raise InvalidError("pass --root with the Bitrix site's document root")
        document["bitrix"] = {"root": os.path.abspath(hints.root), "php": hints.php}
    if document["bitrix"].get("follow"):
        raise InvalidError(
            "this app follows b_agent, so there is nothing to import; "
            "to leave Bitrix for good, set follow = false first"
        )
    allowed = document["bitrix"].setdefault("agents", tomlkit.array().multiline(True))
    known = set(map(rules.fold, allowed))
    for row in agents:
        # An agent may hand over to another method of its class.
        class_name, is_method, _ = row.name.partition("::")
        pattern = f"{class_name}::*" if is_method else row.name
        if rules.fold(pattern) not in known:
            known.add(rules.fold(pattern))
            allowed.append(pattern)


def _write(path: Path, text: str) -> None:
    """Write the file atomically. A new file is private, since a crontab may hold passwords."""
    target = path.resolve()
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as new:
        new.write(text)
    if target.exists():
        old = target.stat()
        os.chmod(new.name, old.st_mode)
        # Anyone may keep a group that they belong to, but only root may keep another owner.
        with suppress(PermissionError):
            os.chown(new.name, -1, old.st_gid)
            os.chown(new.name, old.st_uid, -1)
    os.replace(new.name, target)


async def _store(app: App, registry: Registry, agents: list[AgentRow]) -> int:
    store = app.temporal()

    async def add(row: AgentRow) -> bool:
        options: dict[str, Any] = {"every": row.every, "catch_up": row.catch_up, "at": row.next_run}
        options |= {"group": row.group, "paused": row.paused, "priority": row.priority}
        options["key"] = row.key
        record = plans.plan(registry, Call(row.name, *row.args), options, store.now())
        assert isinstance(record, AgentRecord)
        if row.catch_up and row.was_due:
            record = record.in_step_with(row.was_due.timestamp())
        # An agent that exists already, or has finished since, is left as it is.
        known = await store.read(record.id)
        if known and known.entries:
            return False
        await store.put(record)
        return True

    await store.sync_clock()
    added = sum(await each(agents, add))
    return added + len(await sync(registry, store, stored=[]))
