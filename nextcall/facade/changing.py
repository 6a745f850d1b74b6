"""`remove`, `pause` and `resume`, on one entry or on all that match some filters."""

from dataclasses import dataclass, replace

from nextcall.base.errors import InvalidError
from nextcall.base.limits import WRITES_AT_ONCE
from nextcall.base.log import log
from nextcall.base.loops import each
from nextcall.facade.finding import Finder, Key, Target, refuse_job, refuse_unreadable, unsent_rows
from nextcall.facade.sync import refuse_if_declared
from nextcall.model import ids
from nextcall.model.commands import Command, Verb
from nextcall.model.jobs.batches import BATCH_NAME, BatchRecord
from nextcall.model.views.entries import Entry
from nextcall.model.views.found import (
    Found,
    FoundAgent,
    FoundBatch,
    FoundCron,
    FoundDead,
    FoundJobs,
    Unreadable,
)
from nextcall.model.views.lines import spares_those_behind
from nextcall.model.views.selection import Filters, Selection

# A change by filters lists the entries at most this many times.
_ROUNDS = 20


@dataclass(frozen=True)
class Changer:
    """Applies one verb to the entries that a target or some filters select."""

    finder: Finder
    verb: Verb
    dry_run: bool

    async def apply(self, target: Target | None, key: Key, filters: Filters) -> list[Entry]:
        """Apply the verb, and return the entries that it changed, or in a dry run would change."""
        selection = self.finder.select(filters)
        are_sent = await self.finder.catch_up(all_rows=True)
        without_waiting = replace(self, finder=replace(self.finder, outboxes=()))
        changed = await without_waiting._apply(target, key, filters, selection)
        if not are_sent and (target is None or not changed):
            raise unsent_rows(f"{self.verb} found {len(changed)} so far")
        return changed

    async def _apply(
        self, target: Target | None, key: Key, filters: Filters, selection: Selection
    ) -> list[Entry]:
        verb = self.verb
        if target is None:
            # A missing tenant arrives as None, and that must not widen the selection.
            if selection == Selection() or None in filters.values() or key is not None:
                raise InvalidError(f"{verb} needs an id, a call, or filters that are not empty")
            if verb != "remove" and selection.only_group and not self.dry_run:
                await self.finder.store.set_group_paused(selection.only_group, verb == "pause")
            return await self._apply_to_matching(selection)
        if replace(selection, group=None) != Selection():
            raise InvalidError(f"{verb} takes one entry or filters, not both")
        self.finder.refuse_unless_own_id(target)
        found = await self.finder.one(target, selection.group, key)
        if verb != "remove":
            refuse_unreadable(found)
        if verb == "pause":
            refuse_job(verb, found)
        if verb == "resume" and isinstance(found, FoundJobs) and found.entries[0].state == "paused":
            raise InvalidError(
                f"{found.entries[0].id} waits because its group is paused; resume that"
            )
        if not found or not self._affects(found):
            return []
        # The id of a key stands for all its jobs, and a dead job's own id for that one alone.
        if verb == "remove" and isinstance(found, FoundDead) and target != found.id:
            behind = [found.waiting] if found.waiting and found.waiting.is_live else []
            return await self._act_on_each([*behind, found])
        if await self._act(found):
            return self._changed(found) + await self._apply_to_members(found)
        if verb == "resume" and isinstance(found, FoundDead):
            raise InvalidError(f"another job has the same key; resume {found.id} once that ends")
        return []

    def _changed(self, found: Found) -> list[Entry]:
        """Return its entries, which count the jobs behind them only if those are removed too."""
        if isinstance(found, FoundJobs) and found.takes_line:
            return found.entries
        return [replace(entry, behind=0) if entry.behind else entry for entry in found.entries]

    async def _apply_to_members(self, found: Found) -> list[Entry]:
        """If this is a batch, remove its jobs too.

        The batch is removed first. Otherwise it would see its jobs end, and add its `then`.
        """
        return await self.apply_to_jobs_of(found.record) if isinstance(found, FoundBatch) else []

    async def apply_to_jobs_of(self, batch: BatchRecord) -> list[Entry]:
        return await self._apply_to_matching(Selection(group=batch.group), batch)

    async def _apply_to_matching(
        self, selection: Selection, batch: BatchRecord | None = None
    ) -> list[Entry]:
        """Apply the verb to all that match. With a batch, only its jobs do."""
        kinds = self._kinds(selection)
        done: dict[str, Entry] = {}
        tried: set[str] = set()
        for _ in range(_ROUNDS):
            found = await self.finder.all(selection, kinds, thorough=True)
            found = [one for one in found if not batch or one.belongs_to(batch)]
            found = [one for one in found if one.id not in tried and self._affects(one)]
            tried.update(one.id for one in found)
            for one in found:
                if isinstance(one, FoundJobs) and one.entries[0].behind:
                    one.keeps_line = bool(batch) or spares_those_behind(selection)
            done.update((entry.id, entry) for entry in await self._act_on_each(found))
            # A pack may hand its jobs on while we list, so look until there is nothing new.
            if self.dry_run or not any(isinstance(one, FoundJobs) for one in found):
                break
            kinds = [kind for kind in kinds if kind in ("job", "dead")]
            if "job" not in kinds:
                break
        return list(done.values())

    async def _act_on_each(self, found: list[Found]) -> list[Entry]:
        """Apply the verb to each.

        Batches go first, or one would see its jobs end and add its `then`. Dead jobs go last, or
        the jobs behind one would start.
        """
        changed: list[Entry] = []
        batches: list[Found] = [one for one in found if isinstance(one, FoundBatch)]
        dead: list[Found] = [one for one in found if isinstance(one, FoundDead)]
        others = [one for one in found if not isinstance(one, FoundBatch | FoundDead)]
        # Workers go on splitting the large packs meanwhile, and each part costs another write.
        others.sort(key=lambda one: len(one.entries), reverse=True)
        for some in (batches, others, dead):
            results = await each(some, self._act, WRITES_AT_ONCE)
            for one, was_changed in zip(some, results, strict=True):
                if was_changed:
                    changed += self._changed(one) + await self._apply_to_members(one)
                elif self.verb == "resume" and isinstance(one, FoundDead):
                    log.warning("%s stays dead, because another job has its key", one.id)
        return changed

    def _kinds(self, selection: Selection) -> list[str]:
        kinds: tuple[str, ...]
        if self.verb == "remove":
            # Agents and cron jobs keep their last error too, and nobody expects to lose them by it.
            only_jobs = selection.error and not selection.kind
            kinds = ("job", "dead") if only_jobs else ids.KINDS
            return [kind for kind in selection.kinds(*kinds) if kind in kinds]
        about_jobs = selection.kind == "job" or selection.state == "dead" or selection.batch
        if self.verb == "pause" and about_jobs:
            raise InvalidError(
                "to hold back queued jobs, pause their queue or their group, with no other filter"
            )
        # Resuming a group only undoes its pause. Dead jobs are revived only if the filters ask for
        # them.
        revives = self.verb == "resume" and (about_jobs or selection.names or selection.error)
        kinds = ("agent", "cron", "dead") if revives else ("agent", "cron")
        return [kind for kind in selection.kinds(*kinds) if kind in kinds]

    def _affects(self, found: Found) -> bool:
        if isinstance(found, Unreadable):
            return self.verb == "remove"
        if self.verb == "resume":
            has_overflowed = isinstance(found, FoundCron) and found.has_overflowed
            return found.entries[0].state in ("paused", "dead") or has_overflowed
        if self.verb == "remove" and isinstance(found, FoundCron):
            refuse_if_declared(self.finder.registry, found.record)
        return found.is_live and not (isinstance(found, FoundJobs) and found.is_removed)

    async def _act(self, found: Found) -> bool:
        store = self.finder.store
        if self.verb == "resume" and isinstance(found, FoundDead):
            if await self.finder.is_key_in_use(found.record):
                return False
            return self.dry_run or await store.revive(found)
        if self.dry_run:
            return True
        if isinstance(found, FoundAgent | FoundCron):
            return await store.send(found.record, Command.of(self.verb, store.now()))
        return await store.drop(found, has_hooks=self._may_have_hooks(found))

    def _may_have_hooks(self, found: Found) -> bool:
        """Whether workers may have `on_remove` hooks. This process may lack some of the code."""
        registry = self.finder.registry
        names = {entry.name for entry in found.entries} - {BATCH_NAME}
        has_all_code = registry.has_imported_all() and all(map(registry.find, names))
        return bool(registry.on_remove) or not has_all_code
