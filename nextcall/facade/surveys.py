"""What a page shows at one glance: more than one verb returns, from a single reading."""

from collections.abc import Container
from dataclasses import dataclass

from nextcall.base.loops import hub
from nextcall.facade.finding import Finder
from nextcall.facade.status import status
from nextcall.model import ids
from nextcall.model.views.entries import Entry
from nextcall.model.views.found import Found, FoundDead
from nextcall.model.views.pages import Page
from nextcall.model.views.selection import Filters, Selection
from nextcall.model.views.status import Status


@dataclass(frozen=True)
class Located:
    entry: Entry
    # The id under which Temporal has it, which may be that of a pack.
    stored_as: str
    # A dead job has an id of its own, and goes on under this one when it is resumed.
    resumed_as: str


@dataclass(frozen=True)
class Surveyor:
    finder: Finder

    async def entries(self, filters: Filters, among: Container[str] = ids.KINDS) -> list[Entry]:
        """Like `list`, but with queued and dead jobs even if no filter asks for them."""
        await hub().run(self.finder.store.sync_clock())  # `since` counts back from the present.
        selection = self.finder.select(filters)
        kinds = [kind for kind in selection.kinds(*ids.KINDS) if kind in among]
        return _entries(await hub().run(self.finder.all(selection, kinds)))

    async def status(self, group: str | None) -> tuple[Status, list[Entry]]:
        """Return the status and the entries behind it. A group's status tells of no other's."""
        found = await hub().run(self.finder.all(Selection(group=group), list(ids.KINDS)))
        report, entries = await hub().run(status(self.finder, found)), _entries(found)
        if group is None:
            return report, entries
        own = {entry.id for entry in entries}
        is_paused = ids.pause_key(group) in map(ids.pause_key, report.paused_groups)
        paused = [group] if is_paused else []
        return Status([], [one for one in report.problems if one.id in own], paused), entries

    async def locate(self, id: str) -> Located | None:
        """Like `get`, but an entry that cannot be read is returned too."""
        found = await hub().run(self.finder.one(id, None, None))
        if not found or not found.entries:
            return None
        entry = found.entries[0]
        if not isinstance(found, FoundDead):
            return Located(entry, found.id, entry.id)
        alive = found.record.revived(0)
        return Located(entry, found.id, alive.id_of(alive.items[0]))


def _entries(found: list[Found]) -> list[Entry]:
    return Page(None, None).of_entries(entry for one in found for entry in one.entries)
