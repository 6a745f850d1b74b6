"""The ways in which a worker answers an activity. `dispatch` passes them on to Temporal."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.client import restarts
from nextcall.model.agents.record import AgentRecord
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat
from nextcall.model.jobs.record import JobRecord
from nextcall.model.outcomes import Outcome
from nextcall.worker.task import Task

JobTask = Task[JobHeartbeat]

# Parked jobs come back after this long even so, in case nothing has restarted them.
_PARKED_FOR = 3600.0


@dataclass
class Complete:
    """The activity is finished, with this result."""

    result: AgentRecord | Ended


@dataclass
class Fail:
    """The job is dead, and is stored as such."""

    ended: Ended


@dataclass
class PutBack:
    """Have Temporal deliver the activity again, at `attempts.retry_at`."""

    attempts: Attempts

    def wait(self) -> float:
        return max((self.attempts.retry_at or 0) - clock.now(), 0.001)


@dataclass
class Park(PutBack):
    """Put back the jobs of a paused group for long. `resume` has them restarted."""

    pause_keys: set[str]

    def wait(self) -> float:
        return _PARKED_FOR


Answer = Complete | Fail | PutBack


def put_back_without_a_run(task: JobTask, wait: float | None = None) -> PutBack:
    """Return the answer for a job that got no run here.

    Without `wait`, the job waits longer each time.
    """
    outcome = task.outcome_without_a_run(wait)
    attempts = task.details.attempts.put_back(outcome, now := clock.now(), random.random())
    if wait is None and outcome.ending == "returned":
        back_off = (attempts.retry_at or now) - now
        attempts.retry_at = now + task.queue.wait_before_return(task.load, back_off)
        expect_redelivery(task, attempts.retry_at)
    return PutBack(attempts)


def park(task: JobTask, pause_keys: set[str]) -> Park:
    return Park(replace(task.details.attempts, parked=True), pause_keys)


async def restart_if_resumed(task: JobTask, parked: Park) -> None:
    """A `resume` that came before the server had our answer has not found the jobs parked."""
    worker, restart = task.worker, restarts.Restart(task.id, task.info.activity_run_id or "")
    while time.monotonic() < worker.stop_by:
        with suppress(UnavailableError):
            if parked.pause_keys.isdisjoint(await worker.pauses.paused_groups(max_age=0)):
                await restarts.ask_for(worker.server, restart)
            return
        await asyncio.sleep(1)


async def paused_among(task: JobTask, jobs: JobRecord) -> set[str]:
    """Return the pause keys of those of the jobs' groups that are paused.

    In an outage we know of none, and the jobs then get no turn either.
    """
    if groups := jobs.pause_keys:
        with suppress(UnavailableError):
            return groups & await task.worker.pauses.paused_groups()
    return set()


def leave_to_another(task: JobTask, outcome: Outcome) -> PutBack:
    """Return the answer for a job that only a worker with other code or settings can run."""
    log.warning("%s was put back: %s", task.id, outcome.error)
    return PutBack(task.details.attempts.put_back(outcome, clock.now(), random.random()))


def expect_redelivery(task: Task[Any], at: float | None) -> None:
    """Keep a `--drain` worker running until the activity is delivered again at `at`.

    The activity is due, and goes back only to wait for its turn.
    """
    task.worker.stay_for((at or 0) - clock.now() + 1)


def end_of(outcome: Outcome) -> float:
    """Return when a run ended, by the server's clock. A busy supervisor hears of that late."""
    return clock.now() if outcome.ended_at is None else clock.at(outcome.ended_at)
