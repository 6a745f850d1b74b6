"""Reads cron jobs: one from its schedule and its latest firings, or many from two lists."""

from dataclasses import replace
from typing import Any

from temporalio.api.schedule import v1 as pb
from temporalio.api.workflowservice import v1 as service

from nextcall.base.clock import clock
from nextcall.client import executions, holders, schedules
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids, names
from nextcall.model.crons.firings import PUNCTUAL, FiringEnded
from nextcall.model.crons.log import OVERFLOWED, FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.heartbeats import JobHeartbeat
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.model.views.found import Found, FoundCron

# Up to this many cron jobs are read one by one. With more, we trust the lists where they say
# enough.
READ_EACH = 50
_IDS_PER_QUERY = 250


async def read(server: Server, id: str) -> Found | None:
    try:
        cron, seen = await schedules.describe(server, id)
    except GoneError:
        return None
    latest = _LatestFirings(cron, seen.info.action_count)
    for action in reversed(seen.info.recent_actions):
        if not await latest.look_at(server, action):
            break
    found = FoundCron(id, [latest.entry()], cron, seen.schedule, latest.waiting_since)
    holders.note_holder(found, latest.held_activity)
    log = latest.log or FiringLog()
    dropped_since = cron.dropped_since(
        log, schedules.drops(seen.info), unix_seconds(seen.info.create_time)
    )
    was_cleared = dropped_since.keys() == {OVERFLOWED} and not schedules.unnoticed_overflow(seen)
    # Without a log, we cannot know when those firings were dropped.
    found.note_skips(log, dropped_since, are_recent=latest.knows_its_log and not was_cleared)
    if cron.options.settings.missed == "all" and (lost := schedules.unnoticed_overflow(seen)):
        found.has_overflowed = True
        found.report_skipping(
            f"{lost:,} missed firings were not made up, since Temporal holds 1,000 at most; "
            "run them with `run-now --at`, and `resume` it to clear this"
        )
    return found


class _LatestFirings:
    """Goes back through a schedule's firings, as far as the latest one that ran and has ended."""

    def __init__(self, cron: CronRecord, firings: int) -> None:
        self.waiting_since: float | None = None
        self.log: FiringLog | None = None
        self.held_activity: Any = None
        self._cron = cron
        self._ended_firings = firings
        self._skipped = 0
        self._open: Entry | None = None
        self._last: FiringEnded | None = None

    @property
    def knows_its_log(self) -> bool:
        return self.log is not None or not self._ended_firings

    async def look_at(self, server: Server, action: pb.ScheduleActionResult) -> bool:
        """Read one firing, and return whether earlier ones are still needed."""
        started = action.start_workflow_result
        try:
            seen = await executions.describe(server, started.workflow_id, started.run_id)
        except GoneError:
            return False
        workflow = seen.workflow_execution_info
        if workflow.status == executions.RUNNING:
            self._ended_firings -= 1
            await self._look_at_open(server, action, next(iter(seen.pending_activities), None))
        elif names.STATE in workflow.memo.fields:
            ended: FiringEnded = await server.decode(FiringEnded, workflow.memo.fields[names.STATE])
            self.log, self._skipped = self.log or ended.log, max(self._skipped, ended.skipped)
            self._last = ended if ended.ran else None
        return self._last is None

    async def _look_at_open(self, server: Server, action: Any, activity: Any) -> None:
        details = activity.heartbeat_details.payloads if activity else ()
        is_held = bool(activity and holders.is_held(activity))
        if not details and not is_held:
            self.waiting_since = unix_seconds(action.actual_time)
        elif self._open is None:
            heartbeat = await server.decode(JobHeartbeat, details[0]) if details else JobHeartbeat()
            live, self.held_activity = (heartbeat, activity) if is_held else (None, None)
            self._open = show.cron(self._cron, clock.now(), 0, heartbeat, live, open=True)

    def entry(self) -> Entry:
        runs = max(0, self._ended_firings - self._skipped)
        return (
            replace(self._open, runs=runs)
            if self._open
            else _between_runs(self._cron, runs, self._last)
        )


def _between_runs(cron: CronRecord, runs: int, last: FiringEnded | None) -> Entry:
    entry = show.cron(cron, clock.now(), runs, last.heartbeat if last else None, None, open=False)
    if last is None:
        return entry
    # If no dead job was stored for a run that failed for good, the entry reports the failure
    # itself.
    has_no_dead_job = last.heartbeat.attempts.trouble and not last.dead
    return replace(entry, result=last.result, trouble="failing" if has_no_dead_job else None)


async def listed(server: Server, prefix: str) -> dict[str, pb.ScheduleListEntry]:
    request = service.ListSchedulesRequest(maximum_page_size=1000)
    return {
        entry.schedule_id: entry
        async for page in server.pages("list_schedules", request)
        for entry in page.schedules
        if entry.schedule_id.startswith(prefix)
    }


async def from_list(server: Server, entries: list[pb.ScheduleListEntry]) -> list[Found]:
    """Return the cron jobs that the lists describe fully.

    Describing each one would take many seconds.
    """
    latest = [entry.info.recent_actions[-1] for entry in entries if entry.info.recent_actions]
    memos = await _memos_of(server, [one.start_workflow_result.workflow_id for one in latest])
    found = []
    for entry in entries:
        try:
            found.append(await _from_list(server, entry, memos))
        except Exception:  # The caller then reads it alone, which reports the reason.
            continue
    return list(filter(None, found))


async def listed_record(server: Server, entry: pb.ScheduleListEntry) -> CronRecord | None:
    """Return the record in a schedule's memo, or None if it is missing, outdated or unreadable."""
    if names.STATE not in entry.memo.fields:
        return None
    try:
        cron: CronRecord = await server.decode(CronRecord, entry.memo.fields[names.STATE])
        comment = entry.info.spec.structured_calendar[0].comment
    except Exception:  # Anyone may have written it, and a codec may raise anything.
        return None
    return cron if comment.endswith(schedules.fingerprint(cron)) else None


async def _from_list(
    server: Server, entry: pb.ScheduleListEntry, memos: dict[str, Any]
) -> Found | None:
    cron = await listed_record(server, entry)
    if cron is None or cron.options.settings.missed == "all":
        return None
    settings, info = cron.options.settings, entry.info
    cron.paused_at = schedules.paused_at(info.paused, info.notes)
    if not info.recent_actions:
        return FoundCron(cron.id, [_between_runs(cron, 0, None)], cron, described=info)
    memo = memos.get(info.recent_actions[-1].start_workflow_result.run_id)
    last: FiringEnded | None = await server.decode(FiringEnded, memo) if memo else None
    if not (last and last.ran and last.log) or last.log.runs is None or settings.overlap == "allow":
        return None
    # If another firing has been due since, the server may have dropped it.
    following = cron.times(last.log.at, 1)[0]
    if not info.paused and following < max(last.log.ended_at, clock.now() - PUNCTUAL):
        return None
    found = FoundCron(cron.id, [_between_runs(cron, last.log.runs, last)], cron, described=info)
    found.note_skips(last.log, {}, are_recent=True)
    return found


async def _memos_of(server: Server, workflow_ids: list[str]) -> dict[str, Any]:
    """Return the memos of those firings that have ended, by their run id."""
    memos = {}
    # Our ids contain no quotes. Any other id could change the meaning of the query.
    quoted = [f"'{id}'" for id in workflow_ids if ids.parse(id)]
    for first in range(0, len(quoted), _IDS_PER_QUERY):
        query = f"WorkflowId IN ({', '.join(quoted[first : first + _IDS_PER_QUERY])})"
        async for info in executions.matching(server, query):
            if info.status != executions.RUNNING and names.STATE in info.memo.fields:
                memos[info.execution.run_id] = info.memo.fields[names.STATE]
    return memos
