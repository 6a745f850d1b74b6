"""Has a parked job delivered at once, when its group is resumed.

A worker parks the job of a paused group by putting it back for long. Nothing makes Temporal deliver
an activity earlier, so we cancel it and store it anew under the same id. A crash in between would
lose the job, so those two steps are a chore for a worker.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from nextcall.base.limits import WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.client import chores, queues
from nextcall.client.holders import HELD
from nextcall.client.server import Server
from nextcall.model import ids, names
from nextcall.model.views.found import Found, FoundJobs


@dataclass(frozen=True, slots=True)
class Restart:
    id: str
    run_id: str


async def restart_parked(server: Server, group: str, found: Iterable[Found]) -> None:
    """Ask for a restart of each of these records that is parked in this group."""
    jobs = [one for one in found if isinstance(one, FoundJobs) and one.run_id]
    parked = [one for one in jobs if one.record.attempts.parked and one.record.group == group]
    restarts = [Restart(one.id, one.run_id) for one in parked]
    await each(restarts, partial(ask_for, server), WRITES_AT_ONCE)


async def ask_for(server: Server, restart: Restart) -> None:
    await chores.store(server, ids.app_of(restart.id), names.RESTART, ids.token(), restart)


async def carry_out(server: Server, restart: Restart) -> None:
    """This is safe to repeat, and leaves a job alone that was removed, replaced or delivered."""
    while (seen := await queues.describe(server, restart.id, whole=True)) is not None:
        if seen.run_id != restart.run_id:
            return
        if queues.is_being_restarted(seen):
            jobs, heartbeat = (
                await queues.input_of(server, seen),
                await queues.heartbeat_of(server, seen),
            )
            jobs.attempts = replace((heartbeat or jobs).attempts, parked=False, waits=0)
            # A batch follows a keyed job by its run id, and has taken back its death already.
            jobs.is_resumed &= not ids.of(jobs.root).is_keyed_job
            await queues.start(server, jobs, reuse_id=True, request_id=restart.run_id)
            return
        if seen.info.status != queues.OPEN:
            return
        if seen.info.canceled_reason == queues.RESTARTED:
            await asyncio.sleep(0.2)  # A worker took it just as we cancelled it.
        elif seen.info.run_state in HELD or not await queues.cancel(
            server, restart.id, queues.RESTARTED, restart.run_id
        ):
            return
