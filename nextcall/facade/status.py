"""`status`: each queue's workers and backlog, and everything that is not running as it should."""

from collections.abc import Sequence
from dataclasses import replace

from nextcall.base.loops import each
from nextcall.declaring.registry import Registry
from nextcall.facade.sync import sync
from nextcall.model import ids
from nextcall.model.store import Store
from nextcall.model.views.selection import Selection
from nextcall.model.views.status import Status, build_status
from nextcall.outbox.protocols import Relayed
from nextcall.outbox.unsendable import unsendable_rows


async def status(registry: Registry, store: Store, outboxes: Sequence[Relayed]) -> Status:
    found = await store.scan(ids.KINDS, Selection())
    found = [one for one in found if one.is_live]
    names = {*registry.queue_names(), *(one.entries[0].queue for one in found)} - {""}
    queues = await each(sorted(names), store.queue)
    drift = await sync(registry, store, dry_run=True, stored=found)
    report = build_status(found, queues, drift, store.now())
    # A test's store is in memory, and the rows that wait for Temporal are none of its business.
    unsendable = await unsendable_rows(outboxes) if store.durable else []
    return replace(report, problems=[*report.problems, *unsendable])
