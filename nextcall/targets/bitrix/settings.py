"""Turns a checked `[bitrix]` table into the app's declarations."""

from nextcall.base.errors import InvalidError
from nextcall.declaring.registry import Queue, Registry
from nextcall.facade.verbs import Facade
from nextcall.targets import php
from nextcall.targets.bitrix import watcher
from nextcall.targets.bitrix.follow import FollowedRows
from nextcall.targets.bitrix.imported import ImportedAgents


def declare(verbs: Facade, registry: Registry, rows: FollowedRows, poll: int) -> None:
    watching = watcher.Watcher(verbs, rows, poll)
    if rows.follow:
        php.require_parser()
        if any(call.name == watcher.NAME for call in registry.added_at_start):
            raise InvalidError("this app follows another site; give each its own app name")
        registry.added_at_start.append(watching.first_call)
        # Every site has finders for these same names, and the first one that is asked wins. A
        # site that is not followed would end the agents, so this site's finders must go first.
        registry.finders[:0] = [watching.find, rows.find]
    else:
        registry.finders += [watching.find, rows.find]
    allowed = list(rows.filter.names or ())
    registry.finders.append(ImportedAgents(registry, rows.site, allowed, rows.options).find)
    if "queue" in rows.options:
        registry.declare_queue(Queue(rows.options["queue"]))
