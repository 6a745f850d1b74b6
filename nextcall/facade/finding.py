"""Finds what is stored for an id, a call or some filters."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from nextcall.base.errors import InvalidError, NotFoundError, UnavailableError
from nextcall.base.limits import MOST_RUNS
from nextcall.base.text import one_line
from nextcall.calls.call import Call
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.model import ids
from nextcall.model.commands import Verb
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.names import ALL_QUEUES
from nextcall.model.store import Store
from nextcall.model.views.found import (
    Found,
    FoundAgent,
    FoundBatch,
    FoundCron,
    FoundJobs,
    Unreadable,
)
from nextcall.model.views.runs import Ran
from nextcall.model.views.selection import Filters, Selection
from nextcall.outbox.background import wait_for_sends
from nextcall.outbox.protocols import Relayed

Target = str | Call
Key = str | int | None


@dataclass(frozen=True)
class Finder:
    """Looks entries up in one app's store."""

    registry: Registry
    store: Store
    outboxes: Sequence[Relayed] = ()

    async def catch_up(self, *, all_rows: bool = False) -> bool:
        """Wait until this process's commits are sent, or with `all_rows` those of any process.

        Return False if some may still be in an outbox.
        """
        sends = (one.background().hurry(all_rows=all_rows) for one in self.outboxes)
        return await wait_for_sends(sends)

    def select(self, filters: Filters) -> Selection:
        selection = Selection.of(filters, self.store.now())
        names = self.registry.names(*selection.names) if selection.names else ()
        return replace(selection, names=names)

    async def all(
        self, selection: Selection, kinds: list[str], *, thorough: bool = False
    ) -> list[Found]:
        if selection.queue == ALL_QUEUES:
            raise InvalidError(
                'queue="*" goes only with pause and resume, and with no other filter'
            )
        await self.catch_up()
        scan = self._scan_batch if selection.batch else self.store.scan
        found = await self._with_pauses(await scan(kinds, selection, thorough=thorough))
        shown = (one.filtered(selection.matches) for one in found if selection.state or one.is_live)
        return sorted(filter(None, shown), key=lambda one: one.id)

    async def _scan_batch(
        self, kinds: Sequence[str], selection: Selection, *, thorough: bool
    ) -> list[Found]:
        """Scan for a batch's jobs. With the filter of another group, this tells nothing of it."""
        self.refuse_unless_own_id(id := selection.batch or "")
        if selection.group not in (None, group := ids.of(id).group):
            return []
        if not isinstance(batch := await self.store.read(id), FoundBatch):
            raise NotFoundError(
                f"there is no batch {id}; one that has ended is kept for the retention period"
            )
        found = await self.store.scan(kinds, replace(selection, group=group), thorough=thorough)
        return [one for one in found if one.belongs_to(batch.record)]

    async def one(self, target: Target, group: str | None, key: Key) -> Found | None:
        return await self.first_of_all(self.candidates(target, group, key))

    def candidates(self, target: Target, group: str | None, key: Key) -> list[str]:
        if not isinstance(target, str):
            return plans.ids_of(self.registry, target, group, key)
        if group is not None or key is not None:
            raise InvalidError("an id holds its group and key already; pass them with a call only")
        id = ids.parse(target)
        if id is None or id.app != self.registry.app:
            return []
        # An outbox gives the id of the present name, and the entry may have a former one.
        has_present_name = id.is_reusable and self.registry.names(id.name)[0] == id.name
        former = plans.candidates(self.registry, target)[1:] if has_present_name else []
        return [target, *former]

    async def first_of_all(self, candidates: Sequence[str]) -> Found | None:
        """Like `first`, but with what the outboxes still hold, and with the pauses."""
        are_sent = await self.catch_up()
        found = await self.first(candidates)
        if found is None and self.outboxes and are_sent:
            # Another process may have only just committed it.
            are_sent = await self.catch_up(all_rows=True)
            found = await self.first(candidates)
        if found is None and not are_sent:
            raise unsent_rows("the entry was not found")
        return found and (await self._with_pauses([found]))[0]

    async def _with_pauses(self, found: list[Found]) -> list[Found]:
        """Show the waiting jobs of paused groups as paused."""
        jobs = [one for one in found if isinstance(one, FoundJobs) and one.may_be_paused]
        if jobs and (paused := await self.store.paused_groups()):
            for one in jobs:
                one.note_paused_groups(paused)
        return found

    async def scheduled(
        self, verb: Verb, target: Target, group: str | None, key: Key
    ) -> FoundAgent | FoundCron:
        """Return a live agent or cron job, or raise."""
        found = await self.one(target, group, key)
        refuse_job(verb, found)
        refuse_unreadable(found)
        if isinstance(found, FoundAgent | FoundCron) and found.is_live:
            return found
        shown = describe_target(target)
        raise NotFoundError(
            f"there is no live agent or cron job {shown}; "
            "with a call, pass the group= and key= that it was added with"
        )

    async def runs(self, target: Target, group: str | None, key: Key, last: int) -> list[Ran]:
        self.refuse_unless_own_id(target)
        found = await self.one(target, group, key)
        if isinstance(last, bool) or not isinstance(last, int) or not 1 <= last <= MOST_RUNS:
            raise InvalidError(f"last={last!r} must be a whole number from 1 to {MOST_RUNS:,}")
        if isinstance(found, FoundJobs):
            # A dead job's runs are under the id that it had while it was alive.
            candidates = [found.record.id_of(found.record.items[0])]
        else:
            candidates = self.candidates(target, group, key)
        for id in [found.id] if found and found.id in candidates else candidates:
            if (runs := await self.store.runs(id, last)) is not None:
                return runs
        shown = describe_target(target)
        raise NotFoundError(
            f"{shown} has no history: it is unknown, is a job without a key, "
            "or ended before the namespace's retention"
        )

    def refuse_unless_own_id(self, target: Target) -> None:
        """Refuse text that is not an id of this app.

        Otherwise a verb that counts its changes would return 0, and hide the mistake.
        """
        if not isinstance(target, str):
            return
        id, shown = ids.parse(target), one_line(target, 100)
        if id is None:
            raise InvalidError(
                f"{shown!r} is not an id; pass one that add() gave, a call, or filters like name="
            )
        if id.app != self.registry.app:
            raise InvalidError(f"{shown} is not an id of the app {self.registry.app!r}")

    async def under_former_name(self, job: JobRecord) -> JobRecord:
        """Give the job the id of an unfinished one that has its key under a former name, if any."""
        if len(self.registry.names(job.name)) > 1 and ids.of(job.root).is_keyed_job:
            for id in plans.candidates(self.registry, job.root):
                known = await self.store.read(id) if id != job.root else None
                if known and known.has_its_key:
                    followers = [replace(one, root=id) for one in job.followers]
                    return replace(job, root=id, followers=followers)
        return job

    async def is_key_in_use(self, dead: DeadJobs) -> bool:
        """Whether another job has its key, under any name of their function."""
        if ids.of(dead.root).is_keyed_job:
            for id in plans.candidates(self.registry, dead.root):
                other = await self.store.read(id)
                if other and other.has_its_key and other.life != dead.life:
                    return True
        return False

    async def first(self, candidates: Iterable[str]) -> Found | None:
        """Return the first candidate that is live, or else the first that has finished."""
        finished = None
        for id in candidates:
            found = await self.store.read(id)
            if found and found.is_live:
                return found
            finished = finished or (found if found and found.entries else None)
        return finished


def unsent_rows(outcome: str) -> UnavailableError:
    return UnavailableError(
        f"{outcome}, but committed jobs could not be sent from the outbox in time; try again, "
        "and on SQLite do so outside a transaction"
    )


def describe_target(target: Target) -> str:
    """Name a target in an error. A call's arguments are left out, because they may be secret."""
    return one_line(target if isinstance(target, str) else target.name, 250)


def refuse_job(verb: Verb, found: Found | None) -> None:
    if isinstance(found, FoundJobs):
        raise InvalidError(f"{found.id} is a queued job, which has no {verb}; remove it and add it")


def refuse_unreadable(found: Found | None) -> None:
    if isinstance(found, Unreadable):
        raise InvalidError(f"{found.id} cannot be read: {found.why}")
