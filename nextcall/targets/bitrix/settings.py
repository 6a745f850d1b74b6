"""Turns a checked `[bitrix]` table into the app's declarations."""

from dataclasses import dataclass

from nextcall.base.errors import InvalidError
from nextcall.declaring.registry import Queue, Registry
from nextcall.facade.verbs import Facade
from nextcall.model.options import Options
from nextcall.targets import php
from nextcall.targets.bitrix import watcher
from nextcall.targets.bitrix.follow import FollowedRows
from nextcall.targets.bitrix.imported import ImportedAgents
from nextcall.targets.bitrix.rules import RowFilter
from nextcall.targets.bitrix.site import Site


@dataclass(frozen=True, kw_only=True)
class Settings:
    site: Site
    follow: bool
    filter: RowFilter
    pace: int
    poll: int
    # These are the queue, priority and timeout of the site's agents.
    options: Options

    def declare(self, verbs: Facade, registry: Registry) -> None:
        rows = FollowedRows(self.site, self.follow, self.filter, self.pace, self.options)
        watching = watcher.Watcher(verbs, rows, self.poll)
        if self.follow:
            php.require_parser()
            if any(call.name == watcher.NAME for call in registry.added_at_start):
                raise InvalidError("this app follows another site; give each its own app name")
            registry.added_at_start.append(watching.first_call)
            # Every site has finders for these same names, and the first one that is asked wins. A
            # site that is not followed would end the agents, so this site's finders must go first.
            registry.finders[:0] = [watching.find, rows.find]
        else:
            registry.finders += [watching.find, rows.find]
        allowed = list(self.filter.names or ())
        registry.finders.append(ImportedAgents(registry, self.site, allowed, self.options).find)
        if "queue" in self.options:
            registry.declare_queue(Queue(self.options["queue"]))
