"""Works out an entry's runs from what Temporal has kept. Each function returns the oldest first."""

from collections.abc import Iterator
from dataclasses import replace

from nextcall.calls.call import CallData
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.firings import FiringEnded
from nextcall.model.crons.log import PAUSED, Drops, FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat, RunNote
from nextcall.model.outcomes import Ending
from nextcall.model.views.runs import Ran


def of_agent(sent: AgentRecord, report: AgentRecord, began: float, ended: float) -> Iterator[Ran]:
    """Yield the runs of one activity: the steps that succeeded, and then any that did not."""
    if report.last_run is None or report.last_run == sent.last_run:
        return
    steps, ending = report.runs - sent.runs, _last_ending(sent, report)
    if steps:
        at = report.last_run if steps == 1 and ending == "ok" else began
        seconds = (ended if ending == "ok" else report.last_run) - at
        late_error = report.last_error if ending == "ok" and not report.failures else None
        yield replace(_agents_run(sent, at, seconds), count=steps, error=late_error)
    if ending != "ok":
        last = _agents_run(sent, report.last_run, ended - report.last_run)
        if steps:
            last = Ran.of(
                sent.id,
                report.call,
                report.last_run,
                report.last_run,
                seconds=last.seconds,
                attempt=1,
                outcome=ending,
            )
        yield replace(last, outcome=ending, error=None if ending == "retry" else report.last_error)


def of_lost_agent(sent: AgentRecord, began: float, ended: float) -> Ran:
    return replace(
        _agents_run(sent, began, ended - began), outcome="lost", error="its worker was lost"
    )


def _agents_run(sent: AgentRecord, at: float, seconds: float) -> Ran:
    due, attempt = sent.current().scheduled_at.timestamp(), sent.current().attempt
    return Ran.of(
        sent.id, sent.call, at, due, seconds=max(seconds, 0), attempt=attempt, outcome="ok"
    )


def _last_ending(sent: AgentRecord, report: AgentRecord) -> Ending:
    """Work out how an activity's last run ended, by comparing its report with what was sent."""
    has_advanced = report.runs > sent.runs
    if report.halts > sent.halts:
        return "fatal"
    if sent.reruns.owed:
        has_failed = report.reruns.failures > sent.reruns.failures
        if has_advanced:
            return "ok"
        return "failed" if has_failed else "retry"
    if report.failures > (0 if has_advanced else sent.failures):
        return "failed"
    is_postponed = report.clock.retry_at is not None and not report.waits
    return "ok" if has_advanced and not is_postponed else "retry"


def of_job(
    id: str, call: CallData, due: float, heartbeat: JobHeartbeat, ended: Ended | None, until: float
) -> list[Ran]:
    """Return the runs of a job or a firing.

    `ended` is None while its activity is open. `until` is the time at which the last run ended.
    """
    rows = [
        Ran.of(
            id,
            note.call or call,
            note.at,
            note.due or due,
            seconds=note.seconds,
            attempt=note.attempt,
            outcome=note.ending,
            error=note.error,
            result=note.result,
        )
        for note in heartbeat.runs or _only_the_last(heartbeat, ended, until)
    ]
    if rows and rows[-1].outcome == "ok":
        rows[-1] = replace(rows[-1], result=ended.result if ended else rows[-1].result)
    elif rows and rows[-1].error:  # A note holds only the beginning of the error.
        rows[-1] = replace(rows[-1], error=heartbeat.attempts.error)
    return rows


def _only_the_last(heartbeat: JobHeartbeat, ended: Ended | None, until: float) -> list[RunNote]:
    """Reconstruct the last run of a job that has no notes, as format 1 stores it."""
    attempts = heartbeat.attempts
    if attempts.last_run is None:
        return []
    is_ok = ended is not None and not attempts.trouble
    seconds, attempt = max(until - attempts.last_run, 0), max(attempts.spent + is_ok, 1)
    ending: Ending = "ok" if is_ok else "failed" if attempts.spent else "retry"
    return [RunNote(attempts.last_run, seconds, attempt, ending, attempts.error)]


def of_firing(cron: CronRecord, at: float, ended: FiringEnded, closed: float) -> list[Ran]:
    """Return the firings that the server dropped just before this one, and then its own runs."""
    log = ended.log or FiringLog()
    rows = of_gap(cron, log.gap_at, log.gap)
    if ended.ran:
        return rows + of_job(cron.id, cron.call, at, ended.heartbeat, ended, closed)
    return [*rows, Ran.skipped(cron.id, cron.call, at, log.reason or PAUSED)]


def of_gap(cron: CronRecord, first_at: float, drops: Drops) -> list[Ran]:
    return [Ran.skipped(cron.id, cron.call, first_at, why, count) for why, count in drops.items()]
