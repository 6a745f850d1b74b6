"""Turns each kind of record into its entries."""

from collections.abc import Iterator
from dataclasses import replace

from nextcall.base.times import utc
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.record import CronRecord
from nextcall.model.heartbeats import Heartbeat, Trouble, describe_losses, is_suspect
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.batches import BatchRecord
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat
from nextcall.model.jobs.record import DeadJobs, Failure, Item, JobRecord
from nextcall.model.outcomes import Progress
from nextcall.model.views.entries import Entry, State

# `status` reports an entry that has raised `Retry` with no wait this many times in a row.
_LONG_STREAK = 8


def agent(record: AgentRecord, heartbeat: Heartbeat | None = None) -> list[Entry]:
    """Return the agent's entry, or none if it was removed.

    Pass `heartbeat` while a worker holds one of its runs.
    """
    if record.ended == "removed":
        return []
    is_running = heartbeat is not None and not heartbeat.waiting
    heartbeat = heartbeat or Heartbeat()
    trouble, error = _diagnose(record, record.last_error, heartbeat)
    entry = Entry.of(
        record.id,
        "agent",
        record.call,
        queue=record.queue,
        state=_state_of_agent(record, is_running=is_running),
        schedule=record.options.merged.get("every"),
        next_run=None if is_running else utc(record.due),
        last_run=utc(record.last_run),
        last_error=error,
        runs=record.runs,
        progress=heartbeat.progress or record.progress,
        waits_for=record.wait.names if record.wait else (),
        trouble=trouble,
        headers=record.headers,
    )
    return [entry]


def _state_of_agent(record: AgentRecord, *, is_running: bool) -> State:
    if record.ended:
        return "finished"
    if record.paused:
        return "paused"
    if is_running:
        return "running"
    has_asked_for_a_retry = record.clock.retry_at and record.last_run and not record.waits
    is_retrying = record.failures or record.reruns.failures or has_asked_for_a_retry
    return "retrying" if is_retrying else "waiting"


def agent_if_stopped(record: AgentRecord, before: AgentRecord) -> list[Entry]:
    """Return the entry for the `on_stop` hooks, if the agent has stopped since `before`."""
    return agent(record) if record.ended or record.halts > before.halts else []


def cron(
    record: CronRecord,
    now: float,
    runs: int,
    last: JobHeartbeat | None,
    live: Heartbeat | None,
    open: bool,
) -> Entry:
    """Return the cron job's entry.

    `last` has the details of the latest run, and `open` says that this run has not ended. `live` is
    its heartbeat, while a worker holds it.
    """
    settings, last = record.options.settings, last or JobHeartbeat()
    attempts, upcoming = last.attempts, record.times(now, 1)
    state: State = "waiting"
    if record.paused_at is not None:
        state, upcoming = "paused", []
    elif live and not live.waiting:
        state = "running"
    elif open and attempts.last_run:
        state = "retrying"
    trouble, error = _diagnose(attempts, attempts.error, live or Heartbeat())
    return Entry.of(
        record.id,
        "cron",
        record.call,
        queue=record.queue,
        state=state,
        schedule=settings.cron,
        tz=settings.tz,
        next_run=utc(upcoming[0]) if upcoming else None,
        last_run=utc(attempts.last_run),
        last_error=error,
        runs=runs,
        progress=last.progress,
        trouble=trouble if open else None,
        headers=record.headers,
    )


def jobs(
    record: JobRecord, heartbeat: JobHeartbeat | None = None, ended: Ended | None = None
) -> Iterator[Entry]:
    """Yield an entry for each job.

    Pass `heartbeat` while a worker holds the jobs, and `ended` once they have succeeded.
    """
    for item in record.items:
        own: Heartbeat | None = heartbeat
        if heartbeat and (record.is_pack or heartbeat.conditions):
            own = heartbeat.of_packed_job(item[0]) if item[0] in heartbeat.running else None
        yield _job(record, item, own, ended)


def finished_in_pack(pack: JobRecord, item: Item, *, has_expired: bool) -> Entry:
    """A pack keeps nothing about its finished jobs but which of them have expired."""
    attempts = replace(pack.attempts, error="it expired" if has_expired else None, trouble=None)
    why = "it ran together with other jobs, so its result was not kept; add it with key="
    details = JobHeartbeat(attempts=attempts, expired=[item[0]] if has_expired else [])
    return _job(pack, item, None, Ended(result_error=why, heartbeat=details))


def _job(record: JobRecord, item: Item, heartbeat: Heartbeat | None, ended: Ended | None) -> Entry:
    attempts = ended.heartbeat.attempts if ended else record.attempts
    state = _state_of_job(record, heartbeat, ended)
    heartbeat = heartbeat or (ended.heartbeat if ended else Heartbeat())
    failure = Failure(attempts.error) if ended else record.failure(item)
    trouble, error = _diagnose(attempts, failure.error, heartbeat)
    return Entry.of(
        record.entry_id(item),
        "job",
        record.call(item),
        group=record.group_of(item),
        queue=record.queue,
        state=state,
        next_run=utc(record.due) if state in ("waiting", "retrying") else None,
        last_run=utc(attempts.last_run or record.previous_run),
        last_error=error,
        runs=record.step + attempts.spent + bool(ended),
        progress=heartbeat.progress,
        result=ended.result if ended else None,
        result_error=ended.result_error if ended else None,
        expired=bool(ended and ended.heartbeat.expired),
        traceback=failure.traceback,
        trouble="dead" if state == "dead" else trouble,
        waits_for=record.wait.names if record.wait else (),
        behind=len(record.followers),
        headers=record.own_headers.get(item[0], record.headers),
    )


def _state_of_job(record: JobRecord, heartbeat: Heartbeat | None, ended: Ended | None) -> State:
    if isinstance(record, DeadJobs):
        return "dead"
    if ended:
        return "finished"
    if heartbeat and not heartbeat.waiting:
        return "running"
    return "retrying" if record.attempts.last_run or record.attempts.spent else "waiting"


def open_batch(
    record: BatchRecord, total: int | None, remaining: int, abandoned: str | None
) -> Entry:
    """Return the entry of a batch that has not ended.

    `total` is None while its jobs are being added.
    """
    call = record.call(record.items[0])
    entry = Entry.of(
        record.id, "job", call, queue=record.queue, state="waiting", headers=record.headers
    )
    if abandoned:
        why = f"{abandoned}, so its `then` will not run; remove the batch, and add it again"
        return replace(entry, trouble="abandoned", last_error=why)
    done = 0 if total is None else max(total - remaining, 0)
    return replace(entry, state="running" if done else "waiting", progress=Progress(done, total))


def _diagnose(
    counts: Attempts | AgentRecord, error: str | None, heartbeat: Heartbeat
) -> tuple[Trouble | None, str | None]:
    """Return an entry's `trouble` and `last_error`, from the stored ones and a heartbeat."""
    if heartbeat.stuck:
        return "stuck", heartbeat.stuck
    if is_suspect(counts.losses):
        return "lost", describe_losses(counts.losses)
    if counts.retries >= _LONG_STREAK and counts.trouble != "unknown":
        return "retrying", f"it has raised Retry {counts.retries} times in a row"
    return counts.trouble, error


def as_removed(entry: Entry) -> Entry:
    if entry.trouble == "stuck":
        return replace(entry, last_error=f"it was removed, and is {entry.last_error}")
    return replace(entry, last_error="it was removed, and its run has not ended yet", trouble=None)
