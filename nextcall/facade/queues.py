"""`pause` and `resume` of a queue itself."""

from dataclasses import dataclass

from nextcall.base.errors import NotFoundError
from nextcall.base.loops import each
from nextcall.base.text import hint
from nextcall.declaring.registry import Registry
from nextcall.model import ids
from nextcall.model.names import ALL_QUEUES
from nextcall.model.store import Store
from nextcall.model.views.selection import Selection


@dataclass(frozen=True)
class QueuePauser:
    registry: Registry
    store: Store

    async def set_paused(self, queue: str, paused: bool, *, dry_run: bool = False) -> list[str]:
        """Pause or resume a queue, or with "*" all of them, and return their names."""
        if queue != ALL_QUEUES:
            await self._refuse_unknown(queue)
            return await self._set_each({queue}, paused, dry_run)
        # The queues with a worker come first, since finding the others may take a while.
        served = await self._declared_or_served()
        changed = await self._set_each(served, paused, dry_run)
        if not dry_run:
            await self.store.set_paused(ALL_QUEUES, paused)
        unserved = await self._in_use() - served
        changed += await self._set_each(unserved, paused, dry_run)
        return sorted(changed)

    async def states(self, in_use: set[str]) -> dict[str, bool]:
        """Return the pauses for an export, in the order in which `restore` must apply them."""
        all_paused = await self.store.is_paused(ALL_QUEUES)
        queues = sorted(in_use | await self._declared_or_served())
        states = zip(queues, await each(queues, self.store.should_be_paused), strict=True)
        exceptions = {queue: paused for queue, paused in states if paused != all_paused}
        return ({ALL_QUEUES: True} if all_paused else {}) | exceptions

    async def restore(self, states: dict[str, bool]) -> None:
        """Apply the pauses from an export. The queues need not be known here yet."""
        for queue, paused in states.items():
            if queue == ALL_QUEUES:
                await self.set_paused(queue, paused)
            else:
                await self.store.set_paused(queue, paused)

    async def _set_each(self, queues: set[str], paused: bool, dry_run: bool) -> list[str]:
        """Return the queues to report: all after a pause, and after a resume the paused ones."""

        async def set_one(queue: str) -> str | None:
            is_reported = paused or await self.store.is_paused(queue)
            if not dry_run:
                await self.store.set_paused(queue, paused)
            return queue if is_reported else None

        return list(filter(None, await each(sorted(queues), set_one)))

    async def _declared_or_served(self) -> set[str]:
        return {*self.registry.queue_names(), *await self.store.served_queues()}

    async def _in_use(self) -> set[str]:
        found = await self.store.scan(ids.KINDS, Selection())
        return {one.entries[0].queue for one in found if one.is_live} - {""}

    async def _refuse_unknown(self, queue: str) -> None:
        """Refuse an unknown queue.

        After a typo, the operator would believe that the real one had stopped.
        """
        if queue in self.registry.queue_names():
            return
        seen = await self.store.queue(queue)
        if seen.backlog or await self.store.is_paused(queue):
            return
        known = await self._declared_or_served()
        if queue in known:
            return
        known |= await self._in_use()
        if queue not in known:
            raise NotFoundError(
                f"there is no queue {queue!r}: it is not declared, and has no worker and no work"
                f"{hint(queue, known)}"
            )
