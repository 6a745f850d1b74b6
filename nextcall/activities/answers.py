"""The ways in which a worker answers an activity. `dispatch` passes them on to Temporal."""

import random
from dataclasses import dataclass
from typing import Any

from nextcall.base.clock import clock
from nextcall.base.log import log
from nextcall.model.agents.record import AgentRecord
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat
from nextcall.model.outcomes import Outcome
from nextcall.worker.task import Task

JobTask = Task[JobHeartbeat]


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


Answer = Complete | Fail | PutBack


def put_back_without_a_run(task: JobTask, wait: float | None = None) -> PutBack:
    """Return the answer for a job that got no run here.

    Without `wait`, the job waits longer each time.
    """
    outcome = task.outcome_without_a_run(wait)
    attempts = task.details.attempts.put_back(outcome, clock.now(), random.random())
    if wait is None and outcome.ending == "returned":
        expect_redelivery(task, attempts.retry_at)
    return PutBack(attempts)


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
