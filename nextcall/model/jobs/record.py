"""The record of queued jobs, and what is stored while they run and once they have ended."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import Field

from nextcall.base.limits import ARGUMENT_BYTES
from nextcall.base.times import utc
from nextcall.calls.call import CallData
from nextcall.model import ids
from nextcall.model.crons.log import FiringLog
from nextcall.model.current import Current, Headers
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.batches import BatchCount, BatchResult, Seal
from nextcall.model.options import DEFAULT_PRIORITY, SINCE_FORMAT_2, Options
from nextcall.model.outcomes import Outcome, Progress
from nextcall.model.views.entries import Entry, Heartbeat, State, diagnose
from nextcall.model.views.runs import RunNote

# An item is one job of a record: its place in the pack that it was added in, and its arguments.
Item = tuple[int, list[Any], dict[str, Any]]


@dataclass(slots=True, kw_only=True)
class Death:
    """What a record gains when its jobs die. `id` is the id that the dead jobs are stored under."""

    id: str
    # This is Temporal's id of the run that died.
    run_id: str
    traceback: str | None


@dataclass(frozen=True, slots=True)
class Failure:
    """How some jobs of a pack last failed. Only dead jobs keep their traceback."""

    error: str | None
    traceback: str | None = None


@dataclass(slots=True)
class JobHeartbeat(Heartbeat):
    """A job's heartbeat details, which Temporal keeps from one delivery to the next."""

    attempts: Annotated[Attempts, Field(alias="tally")] = field(default_factory=Attempts)
    # This counts the deliveries that a worker has answered. Each other delivery means that a worker
    # was lost.
    answered: int = 0
    # These are the places of a pack's remaining jobs. None means that all of them remain.
    left: list[int] | None = None
    # These are the places of the jobs that are running.
    running: list[int] = field(default_factory=list)
    # These are the parts that a pack is about to hand on, without their arguments. If its worker is
    # lost meanwhile, the next one stores the very same parts, so that no job ends up in two.
    handing_on: list["JobRecord"] = field(default_factory=list)
    # These are the ids of the parts that the pack has handed on, which a list may not show yet.
    part_ids: Annotated[list[str], Field(alias="children")] = field(default_factory=list)
    # This counts the jobs that the pack has stored as dead.
    died: int = 0
    # A batch keeps here how far it has counted its jobs.
    count: BatchCount | None = None
    # A record with a single job keeps notes on its latest runs here.
    runs: list[RunNote] = field(default_factory=list)

    def put_back(self, attempts: Attempts, delivery: int) -> "JobHeartbeat":
        """Return the details that Temporal should keep for the next delivery."""
        return replace(
            self, attempts=attempts, answered=delivery, waiting=False, stuck=None, running=[]
        )


@dataclass(slots=True, kw_only=True)
class Ended:
    """The result of a job's activity, or of a cron run."""

    v: Literal[1] = 1
    ran: bool = True
    result: Any = None
    result_error: str | None = None
    dead: str | None = None
    heartbeat: Annotated[JobHeartbeat, Field(alias="pulse")] = field(default_factory=JobHeartbeat)
    # For a cron run, the schedule's runs kept it busy between these two times.
    busy: tuple[float, float] = (0, 0)
    # This counts the schedule's firings so far that did not run.
    skipped: int = 0
    # A cron run has a log, unless a worker of format 1 ran it.
    log: FiringLog | None = None


@dataclass(slots=True, kw_only=True)
class JobRecord:
    """Calls of one name, queue, group and priority. A record with several is called a pack."""

    # A worker of format 1 leaves a record of format 2 alone. See `needs_format_2`.
    v: Literal[1, 2] = 1
    kind: Literal["job"] = "job"
    # This is the id of the first job. The ids of the other jobs, and of the pack, derive from it.
    root: str
    name: str
    items: list[Item]
    queue: str
    priority: int
    options: Options
    # This is when the jobs are first due.
    at: float
    # This token is made by `add`. It tells this job from others that had the same id.
    life: str
    attempts: Annotated[Attempts, Field(alias="tally")] = field(default_factory=Attempts)
    death: Death | None = None
    # A pack's jobs have all had the same number of attempts, but each has its own error. These are
    # the distinct failures, and for each job's place the index of its own.
    failures: list[Failure] = field(default_factory=list)
    failure_of: dict[int, int] = field(default_factory=dict)
    # This counts how many times these jobs were handed on from one record to another.
    generation: int = 0
    # If this is a cron run that was resumed as a queued job, this is the id that it first ran
    # under.
    first_id: str | None = None
    resumed_at: float | None = None
    # The jobs share `headers`. A job with other headers has them in `own_headers`, under its place.
    headers: Headers = field(default_factory=dict)
    own_headers: dict[int, Headers] = field(default_factory=dict)
    # These say whether the job was added with if_exists="replace", and if so, when.
    replaces: bool = False
    added_at: float = 0
    # A batch is stored as a record of this kind too. Its jobs have its `life` in `member_of`, and
    # its `then` learns from `after_batch` how they went.
    batch: "Batch | None" = None
    member_of: str | None = None
    after_batch: BatchResult | None = None

    @property
    def needs_format_2(self) -> bool:
        """Whether a worker of format 1 would run it wrongly."""
        is_about_a_batch = self.batch or self.member_of or self.after_batch
        return bool(self.failures or is_about_a_batch or SINCE_FORMAT_2 & self.options.keys())

    def stamp_format(self) -> None:
        self.v = 2 if self.needs_format_2 else 1

    @property
    def id(self) -> str:
        """The id to store it under.

        A pack's id comes from its content, so storing the same part twice makes no second copy.
        """
        if self.death:
            return self.death.id
        if len(self.items) == 1:
            return self.id_of(self.items[0])
        places = [item[0] for item in self.items]
        content = [places, self.generation] if self.generation else places
        return f"{self.root}-{ids.digest(content)[:12]}"

    def id_of(self, item: Item) -> str:
        return f"{self.root}.{item[0]}" if item[0] else self.root

    @property
    def due(self) -> float:
        return self.attempts.retry_at or self.at

    @property
    def group(self) -> str | None:
        return ids.of(self.root).group

    @property
    def packable(self) -> bool:
        """Whether it may be packed with jobs that others add at the same moment."""
        return self.root.rpartition("/")[2].startswith(ids.UNTRACKED)

    def call(self, item: Item) -> CallData:
        return CallData(self.name, item[1], item[2])

    def current(self, item: Item) -> Current:
        id = self.id_of(item)
        attempt, seed = self.attempts.spent + 1, (self.first_id or id, self.life)
        headers = self.own_headers.get(item[0], self.headers)
        current = Current(id, self.name, self.queue, attempt, self.at, seed, headers)
        current.batch = self.after_batch
        return current

    def merge(self, other: "JobRecord", items: Sequence[Item]) -> None:
        """Add another record's jobs to this pack. `items` are those jobs, in their places here."""
        self.items += items
        if other.headers != self.headers:
            self.own_headers.update((item[0], other.headers) for item in items)

    def _own_headers_of(self, items: Sequence[Item]) -> dict[int, Headers]:
        own = self.own_headers
        return {item[0]: own[item[0]] for item in items if item[0] in own} if own else {}

    def failure(self, item: Item) -> Failure:
        if (index := self.failure_of.get(item[0])) is not None:
            return self.failures[index]
        return Failure(self.attempts.error, self.death.traceback if self.death else None)

    def only(self, items: Sequence[Item], attempts: Attempts | None = None) -> "JobRecord":
        """Return this record with only these jobs, and optionally with other attempts."""
        return replace(
            self,
            items=list(items),
            attempts=attempts or self.attempts,
            own_headers=self._own_headers_of(items),
        )

    def part(
        self,
        items: Sequence[Item],
        attempts: Attempts | None = None,
        failures: Sequence[Failure] | None = None,
    ) -> "JobRecord":
        """Return some of a pack's jobs as a new record, which has its own id.

        If `failures` is given, it replaces each job's last failure.
        """
        attempts = attempts or self.attempts
        failures = list(map(self.failure, items)) if failures is None else failures
        part = replace(
            self.only(items, replace(attempts, error=failures[0].error)),
            generation=self.generation + 1,
            failures=[],
            failure_of={},
        )
        if len(items) > 1 and (attempts.last_run or attempts.losses or failures[0].error):
            indexes = {failure: index for index, failure in enumerate(dict.fromkeys(failures))}
            part.failures = list(indexes)
            places = (item[0] for item in items)
            part.failure_of = dict(zip(places, map(indexes.__getitem__, failures), strict=True))
        part.stamp_format()
        return part

    def to_run(self, items: Sequence[Item]) -> "JobRecord":
        """Return only what a job process needs to run these jobs."""
        return replace(self.only(items), failures=[], failure_of={})

    def without_arguments(self) -> "JobRecord":
        return replace(self, items=[(item[0], [], {}) for item in self.items], own_headers={})

    def with_arguments_from(self, pack: "JobRecord") -> "JobRecord":
        places = {item[0] for item in self.items}
        items = [item for item in pack.items if item[0] in places]
        return replace(self, items=items, own_headers=pack._own_headers_of(items))

    def remaining(self, heartbeat: JobHeartbeat | None) -> "JobRecord":
        """Return the record without the jobs that the heartbeat says are done or handed on."""
        if heartbeat is None:
            return self
        left = None if heartbeat.left is None else set(heartbeat.left)
        remaining = [item for item in self.items if left is None or item[0] in left]
        return self.only(remaining, heartbeat.attempts)

    def dead(self, attempts: Attempts, traceback: str | None, run_id: str) -> "JobRecord":
        """Return the record of these jobs as dead ones.

        `run_id` tells this death from earlier ones of a job with the same key.
        """
        death = Death(id=ids.of_dead(self.id, run_id), run_id=run_id, traceback=traceback)
        return replace(self, attempts=attempts, death=death)

    def revived(self, now: float) -> "JobRecord":
        """Return the dead jobs as a record to run, with a fresh set of attempts."""
        alive = self.part(self.items, Attempts(retry_at=now), [Failure(None)] * len(self.items))
        alive.death, alive.resumed_at = None, now
        if ids.of(self.root).kind == "cron":
            alive.root, alive.first_id = ids.of_resumed_cron_run(self.root, self.id), self.root
        return alive

    def entry_id(self, item: Item) -> str:
        if self.death is None:
            return self.id_of(item)
        return f"{self.death.id}.{item[0]}" if ids.is_pack(self.death.id) else self.death.id

    def entries(
        self, heartbeat: JobHeartbeat | None = None, ended: Ended | None = None
    ) -> Iterator[Entry]:
        """Yield an entry for each job.

        Pass `heartbeat` while a worker holds the jobs, and `ended` once they have succeeded.
        """
        for item in self.items:
            is_idle = heartbeat and len(self.items) > 1 and item[0] not in heartbeat.running
            yield self._entry(item, None if is_idle else heartbeat, ended)

    def _entry(self, item: Item, heartbeat: Heartbeat | None, ended: Ended | None) -> Entry:
        attempts = ended.heartbeat.attempts if ended else self.attempts
        state = self._state(heartbeat, ended)
        heartbeat = heartbeat or (ended.heartbeat if ended else Heartbeat())
        failure = Failure(attempts.error) if ended else self.failure(item)
        trouble, error = diagnose(attempts.trouble, failure.error, attempts.losses, heartbeat)
        return Entry.of(
            self.entry_id(item),
            "job",
            self.call(item),
            queue=self.queue,
            state=state,
            next_run=utc(self.due) if state in ("waiting", "retrying") else None,
            last_run=utc(attempts.last_run),
            last_error=error,
            runs=attempts.spent + bool(ended),
            progress=heartbeat.progress,
            result=ended.result if ended else None,
            result_error=ended.result_error if ended else None,
            traceback=failure.traceback,
            trouble="dead" if self.death else trouble,
        )

    def _state(self, heartbeat: Heartbeat | None, ended: Ended | None) -> State:
        if self.death:
            return "dead"
        if ended:
            return "finished"
        if heartbeat and not heartbeat.waiting:
            return "running"
        return "retrying" if self.attempts.last_run or self.attempts.spent else "waiting"


@dataclass(slots=True, kw_only=True)
class Batch:
    """The fields that only a batch's own record has."""

    then: JobRecord | None
    then_delay: float = 0
    # The producer stores the seal separately. It is in this field only after an export.
    seal: Seal | None = None
    count: BatchCount = field(default_factory=BatchCount)

    def then_after(self, result: BatchResult, now: float) -> JobRecord | None:
        at = now + self.then_delay
        return replace(self.then, v=2, at=at, after_batch=result) if self.then else None


def unreadable(id: str, task_queue: str, payload: bytes, now: float) -> JobRecord:
    """Return a job that stands for a payload which we cannot read. Its argument is the payload."""
    app, _, queue = map(unquote, task_queue.partition("/"))
    known = ids.parse(id) or ids.Id(app, "job", None, "unreadable", ids.DIGEST + ids.digest(id))
    # As escaped JSON, one byte may take six.
    item: Item = (0, [payload[:ARGUMENT_BYTES].decode(errors="backslashreplace")], {})
    return JobRecord(
        root=str(known),
        name="unreadable",
        items=[item],
        queue=queue,
        priority=DEFAULT_PRIORITY,
        options={},
        at=now,
        life=id,
    )


def batch_ended(result: BatchResult) -> Ended:
    heartbeat = JobHeartbeat(progress=Progress(result.total, result.total))
    return Ended(result=asdict(result), heartbeat=heartbeat)


def succeeded(attempts: Attempts, outcome: Outcome) -> Ended:
    heartbeat = JobHeartbeat(progress=outcome.progress, attempts=attempts)
    return Ended(result=outcome.result, result_error=outcome.result_error, heartbeat=heartbeat)
