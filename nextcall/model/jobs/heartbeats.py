"""What is stored about jobs while they run, and once they have ended."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_json

from nextcall.base.text import one_line
from nextcall.calls.call import CallData
from nextcall.model.current import BatchResult
from nextcall.model.heartbeats import Heartbeat
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.batches import BatchCount
from nextcall.model.jobs.record import DeadJobs, JobRecord, KeyedJob
from nextcall.model.outcomes import Ending, Outcome, Progress

_Part = Annotated[DeadJobs | JobRecord, Field(union_mode="left_to_right")]

# A step or a cron run keeps notes on this many of its latest runs, with this much of each error.
KEPT_RUNS = 6
_ERROR_CHARS = 120
# A note leaves out arguments or a result that are larger than this.
_CALL_BYTES = 500


@dataclass(slots=True)
class RunNote:
    """A note on one run, since Temporal keeps only an activity's last attempt."""

    at: float
    seconds: float
    attempt: int
    ending: Ending
    error: str | None
    # The run's call and time, unless they are those in the activity's input.
    call: CallData | None = None
    due: float | None = None
    # What an appended job returned. The activity's own result is that of its last job.
    result: Any = None

    def keep_call(self, call: CallData) -> None:
        self.call = call if len(to_json(call)) <= _CALL_BYTES else CallData(call.name, ["…"])


@dataclass(slots=True)
class JobHeartbeat(Heartbeat):
    """A job's heartbeat details, which Temporal keeps from one delivery to the next.

    Only the methods here change them.
    """

    attempts: Annotated[Attempts, Field(alias="tally")] = field(default_factory=Attempts)
    # The deliveries that a worker has answered. Each other delivery means that a worker was lost.
    answered: int = 0
    # Only a single job has these.
    runs: list[RunNote] = field(default_factory=list)
    # How many of its followers have begun, and the step that the latest job has gone on to.
    followers_begun: int = 0
    step: KeyedJob | None = None

    # The places of a pack's remaining jobs, or None if all remain, and of those that are running.
    left: list[int] | None = None
    running: list[int] = field(default_factory=list)
    # The parts or the dead job that are about to be stored, without the arguments that the input
    # has. If the worker is lost meanwhile, the next one or `remove` stores the very same, so that
    # no job ends up in two places.
    handing_on: list[_Part] = field(default_factory=list)
    # The parts that it has handed on, which a list may not show yet, and how many jobs have died.
    part_ids: Annotated[list[str], Field(alias="children")] = field(default_factory=list)
    died: int = 0
    # The places of the jobs that have expired, and of those that `remove` has had taken out.
    expired: list[int] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)

    # How far a batch has counted its jobs.
    count: BatchCount | None = None

    def remaining(self, record: JobRecord, *, is_held: bool = False) -> JobRecord:
        """Return the record without the jobs and steps that are done, handed on or removed.

        While a worker holds it, a removed job remains until its run has ended.
        """
        if self.has_gone_on:
            job, *followers = record.one_by_one()[self.followers_begun :]
            return replace(self.step or job, attempts=self.attempts, followers=followers)
        left = {item[0] for item in record.items} if self.left is None else set(self.left)
        left -= set(self.removed).difference(self.running if is_held else ())
        return record.only([item for item in record.items if item[0] in left], self.attempts)

    def announced_parts(self, pack: JobRecord) -> list[JobRecord]:
        """Return the parts in `handing_on`, with their arguments."""
        return [
            part.with_arguments_from(pack) if part.step == pack.step else part
            for part in self.handing_on
        ]

    @property
    def has_gone_on(self) -> bool:
        return bool(self.followers_begun or self.step)

    def put_back(self, attempts: Attempts, delivery: int) -> "JobHeartbeat":
        """Return the details that Temporal should keep for the next delivery."""
        return replace(
            self,
            attempts=attempts,
            answered=delivery,
            waiting=False,
            stuck=None,
            conditions=[],
            running=[],
        )

    def note_delivery(self, delivery: int, now: float, chance: float) -> bool:
        """Count the deliveries that no worker answered as losses. Return whether there were any."""
        lost, self.answered = delivery - 1 - self.answered, delivery - 1
        if lost > 0:
            self.attempts = self.attempts.after_losses(lost, now, chance)
        return lost > 0

    def note_run(self, job: JobRecord, outcome: Outcome, ended_at: float) -> None:
        self.progress = outcome.progress
        if outcome.is_put_back:
            return
        at, seconds = round(ended_at - outcome.seconds, 3), round(outcome.seconds, 4)
        error = outcome.error and one_line(outcome.error, _ERROR_CHARS)
        note = RunNote(at, seconds, self.attempts.spent + 1, outcome.ending, error)
        if self.has_gone_on:
            note.due = job.at
            note.keep_call(job.call(job.items[0]))
        if job.followers and len(to_json(outcome.result)) <= _CALL_BYTES:
            note.result = outcome.result
        done = [one for one in self.runs if one.ending in ("ok", "expired")]
        failed = [one for one in self.runs if one not in done][1 - KEPT_RUNS :]
        self.runs = [*(one for one in self.runs if one in done or one in failed), note]

    def note_going_on(self, step: JobRecord | None, at: float) -> None:
        """The activity goes on at this time: with this step, or else with the next follower."""
        self.step, self.progress, self.attempts = step, None, Attempts(retry_at=at)
        self.followers_begun += step is None

    def note_places(self, left: Iterable[int], running: list[int]) -> None:
        self.left, self.running = list(left), running

    def note_expired(self, places: Iterable[int]) -> None:
        self.expired = [*self.expired, *places]

    def note_removed(self, places: Iterable[int]) -> None:
        self.removed = sorted({*self.removed, *places})

    def note_handing_on(self, parts: Sequence[JobRecord]) -> None:
        self.handing_on = list(parts)

    def note_handed_on(self, parts: Sequence[JobRecord]) -> None:
        places = {item[0] for part in parts for item in part.items}
        self.left = self.left and [place for place in self.left if place not in places]
        self.handing_on = [part for part in self.handing_on if part.items[0][0] not in places]
        dead = [part for part in parts if isinstance(part, DeadJobs)]
        self.part_ids = self.part_ids + [
            part.id for part in parts if not isinstance(part, DeadJobs)
        ]
        self.died += sum(len(part.items) for part in dead)

    def note_count(self, count: BatchCount, *, has_advanced: bool = False) -> None:
        """A batch waits ever longer for one record, and starts afresh with the next."""
        self.count = count
        if has_advanced:
            self.attempts = Attempts()


@dataclass(slots=True, kw_only=True)
class Ended:
    """The result of a job's activity. `dead` is the id of the dead job that it left, if any."""

    v: Literal[1] = 1
    result: Any = None
    # Why the result would not read back as it was returned.
    result_error: str | None = None
    dead: str | None = None
    # The job's next step, if that needs another activity. The job's line stores it.
    next: KeyedJob | None = None
    heartbeat: Annotated[JobHeartbeat, Field(alias="pulse")] = field(default_factory=JobHeartbeat)


def succeeded(attempts: Attempts, outcome: Outcome, details: JobHeartbeat | None = None) -> Ended:
    heartbeat = replace(_kept_of(details, attempts), progress=outcome.progress)
    heartbeat.note_expired([0] if outcome.ending == "expired" else [])
    return Ended(result=outcome.result, result_error=outcome.result_error, heartbeat=heartbeat)


def died(attempts: Attempts, dead_id: str | None, details: JobHeartbeat | None = None) -> Ended:
    return Ended(dead=dead_id, heartbeat=_kept_of(details, attempts))


def _kept_of(details: JobHeartbeat | None, attempts: Attempts) -> JobHeartbeat:
    kept = JobHeartbeat(attempts=attempts)
    if details:
        kept.runs, kept.step = details.runs, details.step
        kept.followers_begun = details.followers_begun
    return kept


def pack_ended(details: JobHeartbeat) -> Ended:
    """Only what became of the jobs is kept."""
    return Ended(
        heartbeat=replace(details, attempts=Attempts(), left=None, conditions=[], running=[])
    )


def batch_ended(result: BatchResult) -> Ended:
    heartbeat = JobHeartbeat(progress=Progress(result.total, result.total))
    return Ended(result=asdict(result), heartbeat=heartbeat)
