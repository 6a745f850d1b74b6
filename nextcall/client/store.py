"""The `Store` that keeps its records in Temporal."""

from collections.abc import AsyncGenerator, Sequence
from functools import partial

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError, NotFoundError, UnavailableError
from nextcall.base.limits import WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.base.tracebacks import describe
from nextcall.client import (
    agents,
    batches,
    changes,
    cron_entries,
    dead,
    deduplication,
    earlier,
    history,
    lines,
    notices,
    pack_removal,
    pauses,
    placeholders,
    queues,
    restarts,
    schedules,
    single_jobs,
    task_queues,
)
from nextcall.client.admission import Admission
from nextcall.client.clocks import ClockSetter
from nextcall.client.packed_jobs import JobSearch
from nextcall.client.packer import Packer
from nextcall.client.pause_watcher import PauseWatcher
from nextcall.client.scanning import Scanner
from nextcall.client.server import GoneError, Server
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Command
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.batches import BatchRecord, Seal
from nextcall.model.jobs.joining import is_joinable
from nextcall.model.jobs.lines import MESSAGE, Line
from nextcall.model.jobs.record import JobRecord
from nextcall.model.messages import MessageRecord
from nextcall.model.notices import Notice, Removal
from nextcall.model.receipts import KEPT_FOR, Receipt
from nextcall.model.records import Sent, is_in_order
from nextcall.model.store import QueueStatus
from nextcall.model.views import show
from nextcall.model.views.found import (
    Found,
    FoundAgent,
    FoundBatch,
    FoundCron,
    FoundDead,
    FoundJobs,
    Unreadable,
    once_each,
)
from nextcall.model.views.lines import addressed
from nextcall.model.views.runs import Ran
from nextcall.model.views.selection import Selection

# These limit how long the work on one entry may take, and a scan of all entries.
_ENTRY_DEADLINE = 30.0
_SCAN_DEADLINE = 300.0


class TemporalStore:
    durable = True

    def __init__(self, app: str, server: Server) -> None:
        self.app = app
        self.server = server
        self.pauses = PauseWatcher(server, app)
        self._clock_setter = ClockSetter(server, app)
        self._packer = Packer(self._start)
        # Each kind has its own, so that schedules which are slow to answer hold up no queued job.
        self._admissions = {kind: Admission() for kind in ("agent", "cron", "job")}
        self._scanner = Scanner(app, server, self._read_stored)

    def now(self) -> float:
        return clock.now()

    async def sync_clock(self) -> None:
        await self._clock_setter.sync()

    async def _start(
        self, jobs: JobRecord, waiting_since: float | None = None, request_id: str | None = None
    ) -> str | None:
        async with self._admissions["job"].slot(waiting_since):
            run_id = await single_jobs.add(self.server, jobs, request_id=request_id)
        self._scanner.note_write(jobs.id)
        return run_id

    async def put(self, record: Sent, *, pack: bool = False) -> str:
        if isinstance(record, JobRecord):
            if pack and is_joinable(record):
                return await self._packer.add(record)
            await self._start(record)
            return record.id
        if isinstance(record, MessageRecord):
            await self._leave_message(record)
            return record.id
        async with self._admissions[record.kind].slot(), self.server.within(_ENTRY_DEADLINE):
            if isinstance(record, AgentRecord):
                await agents.add(self.server, record)
            else:
                await schedules.add(self.server, record)
        self._scanner.note_write(record.id)
        return record.id

    async def _leave_message(self, message: MessageRecord) -> None:
        found = await self.read(message.id)
        message = addressed(message, found)
        self._scanner.note_write(message.id)
        if not isinstance(found, FoundAgent):
            await lines.send(self.server, message.id, MESSAGE, message, message.life)
        elif not await self.send(found.record, Command.to_send(message)):
            raise NotFoundError(f"{message.id} has just ended")

    async def amend(self, cron: CronRecord) -> bool:
        self._scanner.note_write(cron.id)
        async with self.server.within(_ENTRY_DEADLINE):
            return await schedules.amend(self.server, cron)

    async def checkpoint(self, record: Sent) -> str:
        async with self.server.within(_ENTRY_DEADLINE):
            return await deduplication.checkpoint(self.server, record)

    async def put_once(self, record: Sent, checkpoint: str) -> None:
        if not is_in_order(record) and not isinstance(record, MessageRecord):
            async with self.server.within(_ENTRY_DEADLINE):
                await deduplication.put(self.server, record, checkpoint)
            self._scanner.note_write(record.id)
        elif await deduplication.was_received(
            self.server, record, checkpoint, self.let_lists_catch_up
        ):
            return
        elif isinstance(record, JobRecord):
            await self._start(record, request_id=record.life)
        else:
            await self.put(record)

    async def receipt(self, key: str, new: Receipt | None = None) -> Receipt | None:
        id = ids.own_queue(self.app, f"receipt/{ids.digest(key)}")
        if new and await placeholders.create(self.server, id, "receipt", lasts=KEPT_FOR, note=new):
            return new
        seen = await queues.describe(self.server, id, whole=True)
        if seen is None or (new is None and seen.info.status != queues.OPEN):
            return None
        return await self.server.decode(Receipt, seen.input.payloads[0])

    async def open_batch(self, batch: BatchRecord) -> bool:
        self._scanner.note_write(batch.id)
        return bool(await queues.start(self.server, batch))

    async def is_open(self, batch: BatchRecord) -> bool:
        return await batches.is_open(self.server, batch)

    async def put_member(self, jobs: JobRecord) -> str:
        added_at = clock.now()
        return await batches.name_in_seal(self.server, jobs, await self._start(jobs), added_at)

    async def note_producer_alive(self, batch: BatchRecord) -> None:
        await batches.note_producer_alive(self.server, batch)

    async def seal_batch(self, batch: BatchRecord, seal: Seal) -> None:
        await batches.store_seal(self.server, batch, seal)

    async def put_to_wait_for(self, job: JobRecord) -> Found | None:
        if (run_id := await self._start(job)) is None:
            return await self.read(job.id)
        return FoundJobs(job.id, list(show.jobs(job)), job, run_id)

    async def read_again(self, found: Found) -> Found | None:
        id = found.entries[0].id
        is_keyed = isinstance(found, FoundJobs) and ids.of(id).is_keyed_job
        run_id = found.run_id if isinstance(found, FoundJobs) and is_keyed else ""
        latest = await self.read(id, found.id)
        if not (is_keyed or isinstance(found, FoundAgent)) or found.is_same_as(latest):
            return latest
        if found.waits_behind(latest):
            return found
        if run_id and found.is_same_as(again := await self._read_stored(id, run_id)):
            return again
        if isinstance(latest, Unreadable):
            return None
        async with self.server.within(_SCAN_DEADLINE):
            await self._scanner.let_lists_catch_up()
            return await earlier.read(self.server, found)

    def changes(self, found: Found) -> AsyncGenerator[None, None]:
        id = found.entries[0].id
        if isinstance(found, FoundJobs):
            return changes.of_job(self.server, id, found.run_id if id == found.id else "")
        return changes.of_agent(self.server, id)

    async def read(self, id: str, last_seen_in: str | None = None) -> Found | None:
        if ids.dead_pack_of(id):
            return await dead.read_job(self.server, id)
        found = await self._read_stored(id)
        if found is None and (root := ids.root_of(id)):
            async with self.server.within(_SCAN_DEADLINE):
                return await JobSearch(self.server, self._scanner, id, root).find(last_seen_in)
        return found

    async def _read_stored(self, id: str, run_id: str = "") -> Found | None:
        """Read what Temporal has under exactly this id, without looking into packs."""
        readers = {"agent": agents.read, "cron": cron_entries.read, "dead": single_jobs.read_dead}
        read = queues.read if ids.is_pack(id) else readers.get(ids.of(id).kind, single_jobs.read)
        try:
            async with self.server.within(_ENTRY_DEADLINE):
                found = await (
                    queues.read(self.server, id, run_id) if run_id else read(self.server, id)
                )
                if isinstance(found, FoundBatch) and found.is_live:
                    return await batches.with_progress(self.server, found)
                return found
        except UnavailableError:
            raise
        except Exception as error:  # Anyone may have written it, and a codec may raise anything.
            why = str(error) if isinstance(error, InvalidError) else describe(error)
            return Unreadable.of(id, why)

    async def scan(
        self, kinds: Sequence[str], selection: Selection, *, thorough: bool = False
    ) -> list[Found]:
        found = []
        await self.sync_clock()
        async with self.server.within(_SCAN_DEADLINE):
            if thorough:
                await self._scanner.let_lists_catch_up()
            for kind in kinds:
                found += await self._scanner.scan(kind, selection, thorough=thorough)
        return once_each(found, kinds)

    async def let_lists_catch_up(self) -> None:
        async with self.server.within(_SCAN_DEADLINE):
            await self._scanner.let_lists_catch_up()

    async def send(self, record: AgentRecord | CronRecord, command: Command) -> bool:
        self._scanner.note_write(record.id)
        async with self.server.within(_ENTRY_DEADLINE):
            if isinstance(record, AgentRecord):
                return await agents.send(self.server, record, command)
            if command.verb == "remove":
                await deduplication.leave_tombstone(self.server, record.id)
            return await schedules.send(self.server, record, command)

    async def drop(self, found: Found, *, has_hooks: bool = False) -> bool:
        if not isinstance(found, FoundJobs):
            return await self._drop_unreadable(found.id)
        removals = Removal.all_of(found, await self._whole_key(found)) if has_hooks else []
        if was_there := await self._drop(found):
            owed = [Notice(removal=removal) for removal in removals]
            await each(owed, partial(notices.store, self.server, self.app), WRITES_AT_ONCE)
        return was_there

    async def _whole_key(self, found: FoundJobs) -> list[JobRecord]:
        has_line = found.line and found.takes_line
        line = await single_jobs.to_export(self.server, found) if has_line else None
        return line.jobs if isinstance(line, Line) else []

    async def _drop(self, found: FoundJobs) -> bool:
        if isinstance(found, FoundDead):
            if found.line:
                await single_jobs.discard_messages(self.server, found.record)
            was_there = await dead.remove(self.server, found, "removed")
            self._note_tombstones(found)
            return was_there
        if isinstance(found, FoundBatch):
            return await batches.remove(self.server, found.record)
        was_there = await self._drop_jobs(found)
        if not was_there and found.record.attempts.parked:
            await restarts.finish(self.server, found.id)
            return await self._drop_jobs(found)
        return was_there

    async def _drop_jobs(self, found: FoundJobs) -> bool:
        if found.rest:
            self._scanner.note_write(found.rest.part(found.rest.items).id)
        if ids.is_pack(found.id):
            async with self.server.within(_SCAN_DEADLINE):
                return await pack_removal.remove(self.server, found)
        if found.keeps_line:
            return await single_jobs.remove_first(self.server, found)
        if found.line and found.line.is_held_by_dead and not found.run_id:
            now = await single_jobs.read(self.server, found.id)  # A scan may be minutes old.
            if now and now.line and now.life != found.life and found.waits_behind(now):
                # The job in front stays, dead or resumed. With one write the id always leads to it.
                return await lines.start(self.server, now.line.without_jobs(), replacing=True)
        return await single_jobs.remove(self.server, found.id)

    async def _drop_unreadable(self, id: str) -> bool:
        kind = ids.of(id).kind
        if kind in ("job", "dead"):
            had_line = kind == "job" and await lines.terminate(self.server, id)
            return await queues.terminate(self.server, id, "removed") or had_line
        try:
            async with self.server.asking() as client:
                if kind == "agent":
                    await client.get_workflow_handle(id).terminate(reason="removed")
                else:
                    await client.get_schedule_handle(id).delete()
        except GoneError:
            return False
        return True

    async def revive(self, found: FoundDead) -> bool:
        was_revived = await dead.revive(self.server, found)
        self._scanner.note_write(found.record.revived(0).id)
        self._note_tombstones(found)
        return was_revived

    def _note_tombstones(self, found: FoundDead) -> None:
        if found.rest:
            for entry in found.entries:
                self._scanner.note_write(entry.id)

    async def differs(self, found: FoundCron) -> bool:
        return await schedules.differs(found.record, found.described)

    async def queue(self, name: str) -> QueueStatus:
        status = await task_queues.status(self.server, self.app, name)
        # A queue with no worker may have missed a pause of "*". Its first worker will apply that,
        # so we report it now.
        ask = pauses.is_paused if status.workers else pauses.should_be_paused
        status.paused = await ask(self.server, self.app, name)
        return status

    async def served_queues(self) -> set[str]:
        return await task_queues.served_queues(self.server, self.app)

    async def is_paused(self, queue: str) -> bool:
        return await pauses.is_paused(self.server, self.app, queue)

    async def should_be_paused(self, queue: str) -> bool:
        return await pauses.should_be_paused(self.server, self.app, queue)

    async def set_paused(self, queue: str, paused: bool) -> None:
        await pauses.set_paused(self.server, self.app, queue, paused)

    async def paused_groups(self) -> frozenset[str]:
        if not await self.server.has_standalone_activities():
            return frozenset()
        return await self.pauses.paused_groups(max_age=0)

    async def set_group_paused(self, group: str, paused: bool) -> None:
        if not await self.server.has_standalone_activities():
            return
        if not paused:
            await restarts.look_again_later(self.server, self.app, group)
        await pauses.set_group_paused(self.server, self.app, group, paused)
        if not paused:
            await self.restart_parked(group)

    async def restart_parked(self, group: str) -> None:
        found = await self.scan(["job"], Selection(group=group), thorough=True)
        await restarts.restart_parked(self.server, group, found)

    async def runs(self, id: str, last: int) -> list[Ran] | None:
        async with self.server.within(_SCAN_DEADLINE):
            return await history.runs(self.server, id, last)
