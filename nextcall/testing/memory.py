"""The `Store` of a test: entries in memory, and an agenda on a virtual clock."""

import heapq
import itertools
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from nextcall.calls.call import Call
from nextcall.model import ids, records
from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Command
from nextcall.model.crons.record import CronRecord
from nextcall.model.current import Current
from nextcall.model.jobs import lines
from nextcall.model.jobs.batches import BatchRecord, Seal
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat, batch_ended
from nextcall.model.jobs.lines import Line, Report, Stored
from nextcall.model.jobs.record import DeadJobs, JobRecord, Replacement
from nextcall.model.messages import MessageRecord
from nextcall.model.names import ALL_QUEUES
from nextcall.model.notices import Removal
from nextcall.model.receipts import Receipt
from nextcall.model.records import Sent, check_same
from nextcall.model.store import QueueStatus
from nextcall.model.views import show
from nextcall.model.views.found import (
    Found,
    FoundAgent,
    FoundCron,
    FoundDead,
    FoundJobs,
    found_jobs,
    once_each,
)
from nextcall.model.views.lines import addressed, with_line
from nextcall.model.views.runs import Ran
from nextcall.model.views.selection import Selection
from nextcall.testing.batches import OpenBatch
from nextcall.testing.schedule import Schedule


class Memory:
    durable = False

    def __init__(self, now: float) -> None:
        self.clock = now
        self.added: list[Call] = []
        self.stored: dict[str, AgentRecord | JobRecord | Schedule] = {}
        self.ended: dict[str, tuple[JobRecord, Ended]] = {}
        # The run in progress, by its entry's id.
        self.running: dict[str, Current] = {}
        # The `life` of each job that was replaced.
        self.replaced: set[str] = set()
        # Every run and every skipped firing, in order.
        self.history: list[Ran] = []
        # The `on_remove` hooks are owed a call for these.
        self.removals: list[Removal] = []
        # Whether each queue is paused. The key "*" stands for all other queues.
        self._paused: dict[str, bool] = {}
        self._paused_groups: set[str] = set()
        self._batches: dict[str, OpenBatch] = {}
        # The ids of the jobs that came in a pack, which keeps no results.
        self._packed: set[str] = set()
        self._lines: dict[str, Line] = {}
        # How each agent and each keyed job has ended, by its `life`, since ids are used again.
        self._endings: dict[str | None, Found | None] = {}
        self._put_once: set[tuple[str, str]] = set()
        self._receipts: dict[str, Receipt] = {}
        self._agenda: list[tuple[float, int, int, str]] = []
        self._count = itertools.count()

    def now(self) -> float:
        return self.clock

    async def sync_clock(self) -> None:
        """The virtual clock is always right."""

    def save(self, id: str, item: AgentRecord | JobRecord | Schedule) -> None:
        self.stored[id] = item
        if isinstance(item, AgentRecord) and item.ended:
            self._endings[item.life] = self.found(id)
        if (due := self._due(item)) is not None:
            priority = (item.cron if isinstance(item, Schedule) else item).priority
            heapq.heappush(self._agenda, (max(due, self.clock), priority, next(self._count), id))

    def pop_due(self, until: float) -> AgentRecord | JobRecord | Schedule | None:
        """Move the clock to the next thing that is due, and return that.

        The agenda may hold outdated times, which are skipped.
        """
        while self._agenda and self._agenda[0][0] <= until:
            at, _, _, id = heapq.heappop(self._agenda)
            item, line = self.stored.get(id), self._lines.get(id)
            if line and not item and line.due is not None and line.due <= at:
                self.clock = max(self.clock, at)
                self._tend(id)
            elif item and (due := self._due(item)) is not None and due <= at:
                self.clock = max(self.clock, at)
                return item
        return None

    def is_queue_paused(self, queue: str) -> bool:
        return self._paused.get(queue, self._paused.get(ALL_QUEUES, False))

    def _due(self, item: AgentRecord | JobRecord | Schedule) -> float | None:
        if isinstance(item, Schedule):
            # A schedule keeps firing while its queue is paused, though the firings cannot run.
            return item.next_firing if self.is_queue_paused(item.cron.queue) else item.due
        if isinstance(item, JobRecord) and item.pause_keys & self._paused_groups:
            return None
        is_dead = isinstance(item, DeadJobs)
        return None if is_dead or self.is_queue_paused(item.queue) else item.due

    async def put(self, record: Sent, *, pack: bool = False) -> str:
        new: Sent = records.load(Sent, records.dump(record))
        if isinstance(new, MessageRecord):
            await self._leave_message(new)
            return new.id
        known = self.stored.get(new.id)
        if isinstance(new, JobRecord):
            self.added += [
                Call.shown(job.call(item)) for job in new.one_by_one() for item in job.items
            ]
            for job in (new.only([item]) for item in new.items):
                if len(new.items) > 1:
                    self._packed.add(job.id)
                self._put_job(job)
                for batch in self._batches.values():
                    if batch.record.life == job.member_of:
                        batch.remaining.add(job.id)
                        if (line := self._lines.get(job.id)) and line.is_held_by_dead:
                            batch.note_end(job.id, self.ended[job.id][1])
            return new.id
        self.added.append(Call.shown(new.call))
        if isinstance(new, AgentRecord):
            if isinstance(known, AgentRecord):
                check_same(known, new)
                new = known.added_again(new, during_run=new.id in self.running)
            self.save(new.id, new)
        elif isinstance(known, Schedule):
            check_same(known.cron, new)
            self._rewrite(known, known.cron.added_again(new))
        else:
            schedule = Schedule(new)
            schedule.fire_after(self.clock)
            self.save(new.id, schedule)
        return new.id

    async def _leave_message(self, message: MessageRecord) -> None:
        message = addressed(message, found := self.found(message.id))
        if isinstance(found, FoundAgent):
            await self.send(found.record, Command.to_send(message))
            return
        line = self._line(message.id)
        line.receive(lines.MESSAGE, message)
        if isinstance(found, FoundDead) and not line.dead:
            line.apply(Report(run_id="", dead=found.id))
        self._tend(message.id)

    def _put_job(self, job: JobRecord) -> None:
        line = self._line(job.id)
        gives_way = job.id in self.stored and not isinstance(job, Replacement)
        if job.is_appended:
            line.receive(lines.APPEND, job)
        elif isinstance(job, Replacement) and job.cancels:
            self._tell_to_stop(job.id)
            if isinstance(old := self.stored.pop(job.id, None), JobRecord):
                self.replaced.add(old.life)
            line.receive(lines.REPLACE, job)
        elif not (line.items or line.is_held_by_dead or gives_way):
            line.items.append(job)
        self._tend(job.id)

    def _line(self, id: str) -> Line:
        return self._lines.get(id) or self._lines.setdefault(id, Line(id=id))

    def _tend(self, id: str) -> None:
        """Do at once what the workflow of a line would."""
        line = self._line(id)
        if line.dead not in self.stored:
            line.dead = None
        if id not in self.stored and (job := line.job_to_store(self.clock, most=1)):
            line.apply(Stored.of(job, ""))
            self.save(id, job)
        if id not in self.stored and line.due is not None:
            heapq.heappush(self._agenda, (max(line.due, self.clock), 0, next(self._count), id))
        if line.is_empty or not (line.items or line.dead or id in self.stored):
            del self._lines[id]

    async def put_to_wait_for(self, job: JobRecord) -> Found | None:
        id = await self.put(job)
        return found_jobs(id, show.jobs(job), job) if job.is_appended else self.found(id)

    async def amend(self, cron: CronRecord) -> bool:
        return cron.id in self.stored and bool(await self.put(cron))

    async def checkpoint(self, record: Sent) -> str:
        return ""

    async def put_once(self, record: Sent, checkpoint: str) -> None:
        if (record.id, record.life) not in self._put_once:
            await self.put(record)
            self._put_once.add((record.id, record.life))

    async def receipt(self, key: str, new: Receipt | None = None) -> Receipt | None:
        return self._receipts.setdefault(key, new) if new else self._receipts.get(key)

    async def open_batch(self, batch: BatchRecord) -> bool:
        return self._batches.setdefault(batch.id, OpenBatch(batch)).record is batch

    async def is_open(self, batch: BatchRecord) -> bool:
        return batch.id in self._batches and self._batches[batch.id].record is batch

    async def put_member(self, jobs: JobRecord) -> str:
        return await self.put(jobs)

    async def note_producer_alive(self, batch: BatchRecord) -> None:
        """Do nothing, since a producer cannot be lost while the test goes on."""

    async def seal_batch(self, batch: BatchRecord, seal: Seal) -> None:
        if open_batch := self._batches.get(batch.id):
            open_batch.seal = seal
            self._end_if_over(open_batch)

    def end(self, job: JobRecord, ended: Ended | None) -> None:
        """Record how a job's step has ended. If `ended` is None, the job was removed."""
        self.stored.pop(job.id, None)
        if ended and not ended.next:
            self.ended[job.id] = (job, ended)
            if ids.of(job.id).is_keyed_job and (found := self._found_alone(job.id)):
                self._endings[found.life] = found
        if ended and (ended.next or ended.dead):
            rest = [ended.next] if ended.next else []
            report = Report(run_id="", rest=rest, dead=ended.dead, is_appended=job.is_appended)
            self._line(job.id).apply(report)
        self._tend(job.id)
        if ended and ended.next:
            return
        for batch in [one for one in self._batches.values() if job.id in one.remaining]:
            batch.note_end(job.id, ended)
            self._end_if_over(batch)

    def _end_if_over(self, batch: OpenBatch) -> None:
        if result := batch.result:
            del self._batches[result.id]
            self.ended[result.id] = (batch.record, batch_ended(result))
            self._endings[batch.record.life] = self.found(result.id)
            if then := batch.record.then_after(result, self.clock):
                self.added.append(Call.shown(then.call(then.items[0])))
                self.save(then.id, then)

    async def changes(self, found: Found) -> AsyncGenerator[None, None]:
        """Yield once, since the clock was already moved as far as it may go."""
        yield

    def _rewrite(self, schedule: Schedule, cron: CronRecord) -> None:
        """Change a schedule's record. If its times stay the same, a firing that is due is kept."""
        before, after = schedule.cron.options.settings, cron.options.settings
        was_paused, schedule.cron = schedule.cron.paused_at is not None, cron
        if was_paused or (before.cron, before.tz) != (after.cron, after.tz):
            schedule.fire_after(self.clock)
        self.save(cron.id, schedule)

    def _tell_to_stop(self, id: str) -> None:
        if id in self.running:
            self.running[id].stopping = True

    def _heartbeat(self, id: str) -> JobHeartbeat | None:
        """Return what a worker would say about the entry's run, if one is in progress."""
        return JobHeartbeat(progress=self.running[id].reported) if id in self.running else None

    def members(self, id: str) -> set[str]:
        """Return the ids of a batch's jobs that have not ended. Any other entry has none."""
        return self._batches[id].remaining if id in self._batches else set()

    async def read(self, id: str) -> Found | None:
        return self.found(id)

    async def read_again(self, found: Found) -> Found | None:
        return self.found_again(found)

    def found_again(self, found: Found) -> Found | None:
        latest = self.found(found.id)
        if found.is_same_as(latest):
            return latest
        return found if found.waits_behind(latest) else self._endings.get(found.life)

    def found(self, id: str) -> Found | None:
        found = self._found_alone(id)
        if isinstance(found, FoundDead) and found.id == id:
            in_line = self.found(root) if (root := found.record.root) in self._lines else None
            return in_line if in_line and in_line.id == id else found
        if (line := self._lines.get(id)) is None or not isinstance(found, FoundJobs | None):
            return found
        return with_line(found, line)

    def _found_alone(self, id: str) -> Found | None:
        if id in self._batches:
            return self._batches[id].found()
        item, live = self.stored.get(id), self._heartbeat(id)
        if isinstance(item, AgentRecord):
            return FoundAgent(id, show.agent(item, live), item)
        if isinstance(item, JobRecord):
            return found_jobs(id, show.jobs(item, live), item)
        if isinstance(item, Schedule):
            begun = [
                JobHeartbeat(attempts=job.attempts) for job in item.open if job.attempts.last_run
            ]
            last = item.last.heartbeat if item.last else None
            if begun:
                last = begun[-1]
            entry = show.cron(item.cron, self.clock, item.runs, last, live, open=bool(begun))
            found = FoundCron(
                id, [replace(entry, result=item.last and item.last.result)], item.cron
            )
            dropped_since = item.cron.dropped_since(item.log, item.drops)
            found.note_skips(item.log, dropped_since, are_recent=True)
            return found
        if id not in self.ended:
            return None
        job, ended = self.ended[id]
        if ended.dead:
            return self._found_alone(ended.dead)
        if id in self._packed:
            has_expired = bool(ended.heartbeat.expired)
            return found_jobs(
                id, [show.finished_in_pack(job, job.items[0], has_expired=has_expired)], job
            )
        return found_jobs(id, show.jobs(job, ended=ended), job)

    async def scan(
        self, kinds: Sequence[str], selection: Selection, *, thorough: bool = False
    ) -> list[Found]:
        listed = {*self.stored, *self.ended.keys() - self._packed, *self._batches, *self._lines}
        known = [id for id in listed if ids.of(id).kind in kinds]
        found = [await self.read(id) for id in known]
        return once_each(filter(None, found), kinds)

    async def send(self, record: AgentRecord | CronRecord, command: Command) -> bool:
        item = self.stored.get(record.id)
        if isinstance(item, AgentRecord):
            self.save(item.id, after := item.after_command(command, self.clock))
            if command.verb in ("pause", "remove") or after.call != item.call:
                self._tell_to_stop(item.id)
        elif isinstance(item, Schedule) and command.verb == "remove":
            del self.stored[record.id]
        elif isinstance(item, Schedule):
            if command.verb == "run_now":
                # Move the clock a little, so that the run comes after any pause, and is not taken
                # for a firing.
                self.clock += 0.001
                item.trigger(self.clock, command.at)
            elif command.verb == "pause":
                self.clock += 0.001
            self._rewrite(item, item.cron.after_command(replace(command, time=self.clock)))
        return item is not None

    async def drop(self, found: Found, *, has_hooks: bool = False) -> bool:
        removals = []
        if has_hooks and isinstance(found, FoundJobs):
            whole_key = found.line.jobs if found.line and found.takes_line else []
            own = [found.record] if whole_key and found.id in self.stored else []
            removals = Removal.all_of(found, own + whole_key)
        if was_there := self._drop(found):
            self.removals += removals
        return was_there

    def _drop(self, found: Found) -> bool:
        if not isinstance(found, FoundJobs) or found.id in self._batches:
            self.ended.pop(found.id, None)
            return self._batches.pop(found.id, None) is not None
        line = self._lines.get(found.id) if found.keeps_line else self._lines.pop(found.id, None)
        if line and found.keeps_line:
            line.receive(lines.SKIP, found.life)
        if line and line.is_held_by_dead:  # The id goes on leading to the dead job.
            self._lines.setdefault(found.id, line.without_jobs())
        else:
            self.ended.pop(found.id, None)
        if not line and found.id not in self.stored:
            return False
        self._tell_to_stop(found.id)
        self.end(found.record, None)
        if isinstance(found, FoundDead):
            self._tend(found.record.root)
        return True

    async def revive(self, found: FoundDead) -> bool:
        alive = found.record.revived(self.clock)
        if alive.id in self.stored:
            return False
        self.save(alive.id, alive)
        for batch in self._batches.values():
            if found.belongs_to(batch.record):
                batch.note_resumed(alive.id)
        return await self.drop(found)

    async def runs(self, id: str, last: int) -> list[Ran] | None:
        runs = [run for run in reversed(self.history) if run.id == id][:last]
        return runs if runs or id in self.stored else None

    async def queue(self, name: str) -> QueueStatus:
        return QueueStatus(name, ["testing"], paused=self.is_queue_paused(name))

    async def served_queues(self) -> set[str]:
        return set()

    async def is_paused(self, queue: str) -> bool:
        return self._paused.get(queue, False)

    async def should_be_paused(self, queue: str) -> bool:
        return self.is_queue_paused(queue)

    async def set_paused(self, queue: str, paused: bool) -> None:
        if queue == ALL_QUEUES:
            self._paused = dict.fromkeys(self._paused, paused)
        self._paused[queue] = paused
        self._plan_anew()

    async def paused_groups(self) -> frozenset[str]:
        return frozenset(self._paused_groups)

    async def set_group_paused(self, group: str, paused: bool) -> None:
        (self._paused_groups.add if paused else self._paused_groups.discard)(ids.pause_key(group))
        self._plan_anew()

    def _plan_anew(self) -> None:
        for id, item in self.stored.items():
            self.save(id, item)

    async def differs(self, found: FoundCron) -> bool:
        return False
