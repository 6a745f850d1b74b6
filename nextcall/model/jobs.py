"""Queued jobs: one, a pack of them, or a dead one; and what becomes of a job after a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import Field

from nextcall.model import ids
from nextcall.model.calls import CallData
from nextcall.model.current import Current
from nextcall.model.entries import Entry, Heartbeat, State, Trouble
from nextcall.model.limits import PACK_BYTES
from nextcall.model.options import Options, Settings
from nextcall.model.outcomes import Outcome, backoff, wait_unspent
from nextcall.model.times import utc

# A job's place in the pack that it was added in, and its arguments.
Item = tuple[int, list[Any], dict[str, Any]]

WAYS = 32


@dataclass(slots=True)
class Attempts:
    """Our own count of a job's attempts. Temporal's also counts deploys and waits."""

    spent: int = 0
    waits: int = 0
    # Times that its worker vanished, and nobody knows yet whose fault that was.
    losses: int = 0
    # It is running as the only suspect in its process, so one more loss is its own crash.
    alone: bool = False
    retry_at: float | None = None
    first_run: float | None = None
    last_run: float | None = None
    error: str | None = None
    trouble: Trouble | None = None

    @property
    def suspect(self) -> bool:
        return self.losses >= 2 or self.alone

    def after(
        self, outcome: Outcome, settings: Settings, started: float, now: float, chance: float
    ) -> "Attempts":
        """The count after a run that did not succeed. With no `retry_at`, the job is dead."""
        new = replace(self, alone=False, retry_at=None, error=outcome.error or self.error)
        if outcome.ending in ("unknown", "returned"):
            new.retry_at = now + wait_unspent(outcome, 0, self.waits, chance)
            new.waits += 1
            new.trouble = "unknown" if outcome.ending == "unknown" else self.trouble
            return new
        new.waits, new.losses, new.last_run = 0, 0, started
        new.first_run = self.first_run or started
        wait = backoff(settings.backoff, self.spent + 1) * (1 - chance / 4)
        if outcome.ending == "retry":
            new.retry_at = now + wait_unspent(outcome, wait, 0, chance)
            return new
        new.spent, new.trouble = self.spent + 1, "failing"
        if outcome.ending == "failed" and new.spent < settings.attempts:
            new.retry_at = now + wait
        return new

    def after_losses(self, count: int) -> "Attempts":
        """A neighbour may have killed the worker, so losses count once the job crashes alone."""
        if not count:
            return self
        if not self.alone:
            return replace(self, losses=self.losses + count)
        error = "crashed: its worker died while running it"
        spent = self.spent + self.losses + 1
        return replace(self, spent=spent, losses=0, error=error, trouble="failing")


@dataclass(slots=True)
class JobHeartbeat(Heartbeat):
    """A job's heartbeat details, which Temporal keeps from one delivery to the next."""

    attempts: Annotated[Attempts, Field(alias="tally")] = field(default_factory=Attempts)
    # How many deliveries ended with the worker saying so. Any others were lost.
    answered: int = 0
    # The places of the jobs that a pack still owes, once it has dealt with some.
    left: list[int] | None = None
    # The ids of the parts that it has handed on, which a list may not show yet.
    children: list[str] = field(default_factory=list)


@dataclass(slots=True, kw_only=True)
class Death:
    id: str
    # Temporal's id of the run that died.
    run_id: str
    traceback: str | None


@dataclass(slots=True, kw_only=True)
class Ended:
    """The result of a job's activity, or of a cron run."""

    v: Literal[1] = 1
    ran: bool = True
    result: Any = None
    dead: str | None = None
    heartbeat: Annotated[JobHeartbeat, Field(alias="pulse")] = field(default_factory=JobHeartbeat)
    # From when until when the schedule's runs kept it busy.
    busy: tuple[float, float] = (0, 0)
    # How many of the schedule's firings so far did not run.
    skipped: int = 0


@dataclass(slots=True, kw_only=True)
class JobRecord:
    """Calls of one name, queue, group and priority. More than one make a pack."""

    v: Literal[1] = 1
    kind: Literal["job"] = "job"
    root: str
    name: str
    items: list[Item]
    queue: str
    priority: int
    options: Options
    at: float
    life: str
    attempts: Annotated[Attempts, Field(alias="tally")] = field(default_factory=Attempts)
    death: Death | None = None

    @property
    def id(self) -> str:
        """From the content, so that a pack that is split twice makes no second copy of a part."""
        if self.death:
            return self.death.id
        if len(self.items) == 1:
            return self.id_of(self.items[0])
        return f"{self.root}-{ids.digest([item[0] for item in self.items])[:12]}"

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
        return self.root.rpartition("/")[2].startswith(ids.UNTRACKED)

    def call(self, item: Item) -> CallData:
        return CallData(self.name, item[1], item[2])

    def current(self, item: Item) -> Current:
        return Current(self.id_of(item), self.attempts.spent + 1, self.at, self.life)

    def part(self, items: Sequence[Item], attempts: Attempts | None = None) -> "JobRecord":
        return replace(self, items=list(items), attempts=attempts or Attempts())

    def split(self, items: Sequence[Item]) -> list["JobRecord"]:
        """Into as many parts as WAYS allows."""
        return self.taper(items, 1, 1)

    def taper(self, items: Sequence[Item], most: int, least: int) -> list["JobRecord"]:
        """Parts that shrink from `most` jobs to `least`, so that workers end together."""
        parts, least = [], max(least, -(-len(items) // WAYS))
        while items:
            size = max(least, min(most, len(items) // 3))
            parts.append(self.part(items[:size]))
            items = items[size:]
        return parts

    def remaining(self, heartbeat: JobHeartbeat | None) -> "JobRecord":
        if heartbeat is None:
            return self
        left = None if heartbeat.left is None else set(heartbeat.left)
        return self.part(
            [i for i in self.items if left is None or i[0] in left], heartbeat.attempts
        )

    def dead(self, attempts: Attempts, traceback: str | None, run_id: str) -> "JobRecord":
        """`run_id` tells this death from earlier ones of a job with the same key."""
        was = ids.of(self.id)
        id = str(was._replace(kind="dead", key=f"{was.key}/{ids.digest(run_id)[:8]}"))
        return replace(
            self, attempts=attempts, death=Death(id=id, run_id=run_id, traceback=traceback)
        )

    def revived(self, now: float) -> "JobRecord":
        root = ids.of(self.root)
        if root.kind == "cron":
            root = root._replace(kind="job", key=ids.DELAYED + ids.digest(self.id))
        return replace(self, root=str(root), attempts=Attempts(retry_at=now), death=None)

    def entries(
        self, heartbeat: Heartbeat | None = None, ended: Ended | None = None
    ) -> Iterator[Entry]:
        """`heartbeat` is given while a worker holds the jobs, and `ended` once they succeeded."""
        attempts, state = (
            ended.heartbeat.attempts if ended else self.attempts,
            self._state(heartbeat, ended),
        )
        heartbeat = heartbeat or (ended.heartbeat if ended else Heartbeat())
        trouble: Trouble | None = "dead" if self.death else None if ended else attempts.trouble
        for item in self.items:
            yield Entry.of(
                self.death.id if self.death else self.id_of(item),
                "job",
                self.call(item),
                queue=self.queue,
                state=state,
                next_run=utc(self.due) if state in ("waiting", "retrying") else None,
                last_run=utc(attempts.last_run),
                last_error=heartbeat.stuck or attempts.error,
                runs=attempts.spent + bool(ended),
                progress=heartbeat.progress,
                result=ended.result if ended else None,
                traceback=self.death.traceback if self.death else None,
                trouble="stuck" if heartbeat.stuck else trouble,
            )

    def _state(self, heartbeat: Heartbeat | None, ended: Ended | None) -> State:
        if self.death:
            return "dead"
        if ended:
            return "finished"
        if heartbeat and not heartbeat.waiting:
            return "running"
        return "retrying" if self.attempts.last_run or self.attempts.spent else "waiting"


def unreadable(id: str, task_queue: str, payload: bytes, now: float) -> JobRecord:
    """A stand-in for a payload that is no record of ours. It keeps the payload as its argument."""
    app, _, queue = map(unquote, task_queue.partition("/"))
    known = ids.parse(id) or ids.Id(app, "job", None, "unreadable", ids.user_key(id))
    item: Item = (0, [payload[:PACK_BYTES].decode(errors="backslashreplace")], {})
    return JobRecord(
        root=str(known),
        name="unreadable",
        items=[item],
        queue=queue,
        priority=3,
        options={},
        at=now,
        life=id,
    )


def succeeded(attempts: Attempts, outcome: Outcome, started: float) -> Ended:
    done = Attempts(spent=attempts.spent, last_run=started, error=outcome.error)
    return Ended(
        result=outcome.result, heartbeat=JobHeartbeat(progress=outcome.progress, attempts=done)
    )
