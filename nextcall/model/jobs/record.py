"""The records of queued jobs: waiting ones, dead ones, and ones that replace another."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import unquote

from pydantic import Field

from nextcall.base.limits import ARGUMENT_BYTES
from nextcall.calls.call import CallData
from nextcall.model import ids
from nextcall.model.current import BatchResult, Current, Headers
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.messages import MessageRecord, Wait
from nextcall.model.options import DEFAULT_PRIORITY, Options

_T = TypeVar("_T")

# An item is one job of a record: its place in the pack that it was added in, and its arguments.
Item = tuple[int, list[Any], dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Failure:
    """How some jobs of a pack last failed. Only dead jobs keep their traceback."""

    error: str | None
    traceback: str | None = None


@dataclass(frozen=True, slots=True)
class Traits:
    """A job's own values for these fields of its record, in a pack that joins several adds."""

    root: str
    name: str
    options: Options
    at: float


@dataclass(slots=True, kw_only=True)
class JobRecord:
    """One queued job, or a pack of several that have the same queue and priority."""

    # Only mixed packs need version 3, and only steps, waits and appended jobs version 4. A worker
    # leaves the records of a later version alone.
    v: Literal[1, 2, 3, 4] = 2
    kind: Literal["job"] = "job"
    # The id of the job in place 0. The ids of the other jobs, and of the pack, derive from it.
    root: str
    name: str
    items: list[Item]
    queue: str
    priority: int
    options: Options
    # When the jobs are first due.
    at: float
    # This token is made by `add`. It tells this job from others that had the same id.
    life: str
    attempts: Annotated[Attempts, Field(alias="tally")] = field(default_factory=Attempts)
    # A pack's jobs have all had the same number of attempts, but each has its own error. These are
    # the distinct failures, and for each job's place the index of its own.
    failures: list[Failure] = field(default_factory=list)
    failure_of: dict[int, int] = field(default_factory=dict)
    # How many times these jobs were handed on from one record to another.
    generation: int = 0
    # If this is a cron run that was resumed as a queued job, this is the id that it first ran
    # under.
    first_id: str | None = None
    resumed_at: float | None = None
    # Whether `resume` stored this very record. That is not true of its parts.
    is_resumed: bool = False
    # The jobs share `headers`. A job with other headers has them in `own_headers`, under its place.
    headers: Headers = field(default_factory=dict)
    own_headers: dict[int, Headers] = field(default_factory=dict)
    # In a pack that joins several adds, every job has its traits here, under its place.
    own_traits: dict[int, Traits] = field(default_factory=dict)
    # The jobs of a batch have its `life` here, and its `then` learns how they went.
    member_of: str | None = None
    after_batch: BatchResult | None = None
    # How many steps came before the one that `name` and `items` describe.
    step: int = 0
    # When the last run of the step before this one began.
    previous_run: float | None = None
    # The step waits for a message, and then has it, unless its timeout came first.
    wait: Wait | None = None
    message: MessageRecord | None = None
    is_appended: bool = False
    # `run` waits for this appended job, so it needs an activity of its own to keep its result.
    is_awaited: bool = False
    # The appended jobs that are stored together with this one, and run after it.
    followers: list["JobRecord"] = field(default_factory=list)

    @property
    def id(self) -> str:
        """The id to store it under.

        A pack's id comes from its content, so storing the same part twice makes no second copy.
        """
        if not self.is_pack:
            return self.id_of(self.items[0])
        places = [item[0] for item in self.items]
        content = [places, self.generation] if self.generation else places
        return f"{self.root}-{ids.digest(content)[:12]}"

    def traits(self, item: Item) -> "Traits | JobRecord":
        return self.own_traits.get(item[0], self)

    def id_of(self, item: Item) -> str:
        root = self.traits(item).root
        return f"{root}.{item[0]}" if item[0] else root

    def group_of(self, item: Item) -> str | None:
        return ids.of(self.traits(item).root).group

    def entry_id(self, item: Item) -> str:
        """Return the id that users see for one of the jobs."""
        return self.id_of(item)

    @property
    def is_pack(self) -> bool:
        return len(self.items) > 1

    @property
    def is_cron_run(self) -> bool:
        return ids.of(self.root).kind == "cron"

    @property
    def due(self) -> float:
        return self.attempts.retry_at or self.at

    @property
    def group(self) -> str | None:
        """The group of its jobs. A pack of several groups has none."""
        return ids.of(self.root).group

    @property
    def packable(self) -> bool:
        """Whether it may join the jobs that others add at the same moment, and so change its id."""
        return self.root.rpartition("/")[2].startswith(ids.PLAIN)

    @property
    def is_cancelling(self) -> bool:
        """Whether the job that has its key must be cancelled, together with all that it leaves."""
        return isinstance(self, Replacement) and self.cancels and not self.step

    def is_same_step(self, other: "JobRecord") -> bool:
        return (self.life, self.step) == (other.life, other.step)

    def may_share_activity(self, following: "JobRecord") -> bool:
        """Whether its activity could also run that job or step."""
        is_alike = (following.queue, following.priority) == (self.queue, self.priority)
        return is_alike and following.wait is None

    @property
    def addressee(self) -> str:
        """Which messages it may take. Those for an appended job are for all with its key."""
        return "" if self.is_appended else self.life

    @property
    def names(self) -> set[str]:
        return {traits.name for traits in self.own_traits.values()} or {self.name}

    @property
    def pause_keys(self) -> set[str]:
        """The groups of its jobs, in the form in which paused groups are stored."""
        roots = {traits.root for traits in self.own_traits.values()} or {self.root}
        return {ids.pause_key(group) for root in roots if (group := ids.of(root).group)}

    def call(self, item: Item) -> CallData:
        return CallData(self.traits(item).name, item[1], item[2])

    def current(self, item: Item) -> Current:
        id, traits = self.id_of(item), self.traits(item)
        attempt = self.attempts.spent + 1
        seed = [self.first_id or id, self.life, *([self.step] if self.step else [])]
        headers = self.own_headers.get(item[0], self.headers)
        current = Current(id, self.call(item), self.queue, attempt, traits.at, seed, headers)
        current.is_resumed_cron_run = self.first_id is not None
        current.batch = self.after_batch
        current.message = self.message.for_a_run() if self.message else None
        return current

    def failure(self, item: Item) -> Failure:
        if (index := self.failure_of.get(item[0])) is not None:
            return self.failures[index]
        return Failure(self.attempts.error)

    def only(self, items: Sequence[Item], attempts: Attempts | None = None) -> Self:
        """Return this record with only these jobs, and optionally with other attempts."""
        some = replace(
            self,
            items=list(items),
            attempts=attempts or self.attempts,
            own_headers=_of_items(self.own_headers, items),
            own_traits=_of_items(self.own_traits, items),
        )
        if some.own_traits:
            some._take_common_traits()
        return some

    def _take_common_traits(self) -> None:
        """Name the record after what its jobs have in common, so that it waits in their group."""
        first, *others = jobs = list(self.own_traits.values())
        self.at = min(job.at for job in jobs)
        if all(job.root == first.root and job.options == first.options for job in others):
            self.root, self.name, self.options = first.root, first.name, first.options
            self.own_traits = self.own_traits if others else {}
            return
        root = ids.of(first.root)._replace(name=ids.MIXED)
        own_group = ids.prefix(root.app, "job", root.group)
        if not all(job.root.startswith(own_group) for job in others):
            root = root._replace(group=None)
        self.root, self.name, self.options = str(root), ids.MIXED, {}
        self.v = 4 if self.v == 4 else 3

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
            is_resumed=False,
            failures=[],
            failure_of={},
        )
        if len(items) > 1 and (attempts.last_run or attempts.losses or failures[0].error):
            indexes = {failure: index for index, failure in enumerate(dict.fromkeys(failures))}
            part.failures = list(indexes)
            places = (item[0] for item in items)
            part.failure_of = dict(zip(places, map(indexes.__getitem__, failures), strict=True))
        return part

    def next_step(self, calls: Sequence[CallData], at: float, *, keeps_options: bool) -> Self:
        """Return the jobs as they go on with these calls, which all have one name."""
        name = calls[0].name
        traits = {
            place: Traits(own.root, name, own.options if keeps_options else {}, at)
            for place, own in self.own_traits.items()
        }
        return replace(
            self,
            v=4,
            step=self.step + 1,
            name=self.name if self.name == ids.MIXED else name,
            items=[
                (item[0], call.args, call.kwargs)
                for item, call in zip(self.items, calls, strict=True)
            ],
            options=self.options if keeps_options else {},
            own_traits=traits,
            at=at,
            attempts=Attempts(),
            failures=[],
            failure_of={},
            resumed_at=None,
            message=None,
            followers=[],
        )

    def one_by_one(self) -> list["JobRecord"]:
        """Return this job and each of its followers."""
        return [replace(self, followers=[]), *self.followers]

    def to_run(self, items: Sequence[Item]) -> "JobRecord":
        """Return only what a job process needs to run these jobs."""
        return replace(self.only(items), failures=[], failure_of={}, followers=[])

    def without_arguments(self) -> "JobRecord":
        items: list[Item] = [(item[0], [], {}) for item in self.items]
        return replace(self, items=items, own_headers={}, own_traits={})

    def with_arguments_from(self, pack: "JobRecord") -> "JobRecord":
        by_place = {item[0]: item for item in pack.items}
        own = pack.only([by_place[item[0]] for item in self.items])  # The id depends on the order.
        return replace(
            self, items=own.items, own_headers=own.own_headers, own_traits=own.own_traits
        )

    def dead(self, attempts: Attempts, traceback: str | None, run_id: str) -> "DeadJobs":
        """Return the record of these jobs as dead ones.

        `run_id` tells this death from earlier ones of a job with the same key.
        """
        death = Death(id=ids.of_dead(self.id, run_id), run_id=run_id, traceback=traceback)
        return DeadJobs(**self._common_fields(attempts=attempts, followers=[]), death=death)

    def as_replacement(self, now: float, *, cancels: bool = True) -> "Replacement":
        return Replacement(**self._common_fields(), added_at=now, cancels=cancels)

    def as_plain(self) -> "JobRecord":
        """Return a replacement that has been stored as the ordinary job that it now is."""
        return JobRecord(**self._common_fields())

    def _common_fields(self, **changes: Any) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(JobRecord)} | changes


def _of_items(by_place: dict[int, _T], items: Sequence[Item]) -> dict[int, _T]:
    return {item[0]: by_place[item[0]] for item in items if item[0] in by_place} if by_place else {}


@dataclass(slots=True, kw_only=True)
class Replacement(JobRecord):
    """A job that is stored once the one that has its key has ended."""

    replaces: Literal[True] = True
    # Only a process of format 2 reads this.
    added_at: float
    # With if_exists="replace", that one is cancelled. A job that adds its own key is not.
    cancels: bool = True
    # A digest of the arguments that it was added with, which its later steps no longer have.
    added_with: str = ""

    def __post_init__(self) -> None:
        self.added_with = self.added_with or ids.digest(self.items)


# A job that may be waiting for its key.
KeyedJob = Annotated[Replacement | JobRecord, Field(union_mode="left_to_right")]


@dataclass(slots=True, kw_only=True)
class Death:
    # The id that the dead jobs are stored under.
    id: str
    # Temporal's id of the run that died.
    run_id: str
    traceback: str | None


@dataclass(slots=True, kw_only=True)
class DeadJobs(JobRecord):
    """A dead job or cron run, or a pack of dead jobs."""

    death: Death

    @property
    def id(self) -> str:
        return self.death.id

    def entry_id(self, item: Item) -> str:
        return f"{self.id}.{item[0]}" if ids.is_pack(self.id) else self.id

    def failure(self, item: Item) -> Failure:
        if item[0] in self.failure_of:
            return JobRecord.failure(self, item)
        return Failure(self.attempts.error, self.death.traceback)

    def revived(self, now: float) -> JobRecord:
        """Return the jobs as a record to run, with a fresh set of attempts."""
        alive = JobRecord(**self._common_fields(resumed_at=now))
        alive = alive.part(self.items, Attempts(retry_at=now), [Failure(None)] * len(self.items))
        alive.is_resumed = True
        if self.is_cron_run:
            alive.root, alive.first_id = ids.of_resumed_cron_run(self.root, self.id), self.root
        return alive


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
