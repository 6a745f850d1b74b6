"""Has a parked job delivered at once, when its group is resumed.

A worker parks the job of a paused group by putting it back for long. Nothing makes Temporal deliver
an activity earlier, so we cancel it and store it anew under the same id. A crash in between would
lose the job, so those two steps are a chore for a worker.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nextcall.base.clock import clock
from nextcall.base.limits import WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.client import chores, pack_locks, queues
from nextcall.client.holders import HELD
from nextcall.client.server import Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids, names
from nextcall.model.jobs.heartbeats import JobHeartbeat
from nextcall.model.views.found import Found, FoundJobs

# We do not restart what comes back this soon by itself. A worker could take it before our
# cancellation arrives, and would take that for a removal.
_COMES_BACK_SOON = 30.0
_LOOK_AGAIN_AFTER = 60.0
# A search through many jobs may take minutes.
_LOOK_TAKES_AT_MOST = 600.0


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


async def look_again_later(server: Server, app: str, group: str) -> None:
    """Have a worker look for the parked jobs that a `resume` may miss.

    It misses some if it is interrupted, if a list lags, or if a worker dies just as it parks them.
    """
    timing = {"delay": _LOOK_AGAIN_AFTER, "lost_after": _LOOK_TAKES_AT_MOST}
    await chores.store(server, app, names.FIND_PARKED, ids.token(), group, **timing)


async def ask_for(server: Server, restart: Restart) -> None:
    await chores.store(server, ids.app_of(restart.id), names.RESTART, ids.token(), restart)


async def carry_out(server: Server, restart: Restart) -> None:
    """This is safe to repeat, and leaves a job alone that was removed, replaced or delivered."""
    while (seen := await queues.describe(server, restart.id, whole=True)) is not None:
        if seen.run_id != restart.run_id:
            return
        if seen.info.status != queues.OPEN:
            await _store_anew(server, seen)
            return
        if seen.info.canceled_reason == queues.RESTARTED:
            await asyncio.sleep(0.2)  # A worker took it just as we cancelled it.
        elif ids.is_pack(restart.id) and await pack_locks.asked_for(server, restart.id):
            await asyncio.sleep(0.2)  # `remove` may be storing its jobs anew.
        elif not await _is_parked(server, seen) or not await queues.cancel(
            server, restart.id, queues.RESTARTED, restart.run_id
        ):
            return


async def _is_parked(server: Server, seen: Any) -> bool:
    """A pack that has begun since would run some jobs again, if it were stored anew."""
    if unix_seconds(seen.info.next_attempt_schedule_time) < clock.now() + _COMES_BACK_SOON:
        return False
    details = await queues.present_details(server, seen) or JobHeartbeat()
    return details.attempts.parked and details.left is None and seen.info.run_state not in HELD


async def finish(server: Server, id: str) -> None:
    """Take a restart's second step, if its chore has not done so yet."""
    if (seen := await queues.describe(server, id, whole=True)) is not None:
        await _store_anew(server, seen)


async def _store_anew(server: Server, seen: Any) -> None:
    """Store a described record anew, if it was cancelled for a restart."""
    if not queues.is_being_restarted(seen):
        return
    jobs = await queues.input_of(server, seen)
    if details := await queues.present_details(server, seen):
        jobs = details.remaining(jobs)
    jobs.attempts = replace(jobs.attempts, parked=False, waits=0)
    await queues.start(server, jobs, reuse_id=True, request_id=seen.run_id)
