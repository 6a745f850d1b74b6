"""A line keeps what waits to be stored under a job's id, since only one activity can have that.

That is a job's next step, a job that waits for a message, a replacement, or appended jobs. The line
keeps the messages too. Its workflow, `get` and the test clock all use these rules.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import to_json

from nextcall.base.limits import RUNS_IN_AN_ACTIVITY
from nextcall.model.jobs.record import JobRecord, KeyedJob, Replacement
from nextcall.model.messages import MessageRecord

# A workflow's input is limited, so a long line keeps most of its jobs in pages.
PAGE_JOBS = 100
_PAGE_BYTES = 128 * 1024
MOST_PAGES = 1000

# The signals to a line, and what each carries. A worker sends `REPORT`, with its activity's run id,
# before that closes with something for the line in its result. For any other end it sends `WAKE`.
# `SKIP` has the `life` of a job that is removed without those behind it. `DISCARD` has that of a
# message, which goes with all earlier ones, because their key is removed.
REPLACE, APPEND, MESSAGE, SKIP = "nextcall.replace", "append", "message", "skip"
DISCARD, REPORT, WAKE = "discard", "report", "wake"
SIGNALS: dict[str, Any] = {
    REPLACE: Replacement,
    APPEND: JobRecord,
    MESSAGE: MessageRecord,
    SKIP: str,
    DISCARD: str,
    REPORT: str,
}


@dataclass(slots=True, kw_only=True)
class Page:
    """Stands for some appended jobs, which are stored in the placeholder with this id."""

    kind: Literal["page"] = "page"
    id: str
    count: int
    # The `life` of the first job, and of each that `run` waits for.
    life: str
    awaited: list[str]


@dataclass(slots=True)
class Errand:
    """One thing that a line's workflow has a worker do. `client/errands.py` does it."""

    action: Literal["read report", "store", "check", "write page", "read page", "delete page"]
    # The run id, dead job or page that it is about.
    subject: str = ""
    job: KeyedJob | None = None


@dataclass(slots=True, kw_only=True)
class Report:
    """What a closed activity has left."""

    kind: Literal["report"] = "report"
    run_id: str
    # A next step, and the followers that have not begun.
    rest: list[KeyedJob] = field(default_factory=list)
    dead: str | None = None
    is_appended: bool = False
    # If it was only restarted, this is the run id of the activity that has its jobs now.
    restarted_as: str | None = None


@dataclass(slots=True, kw_only=True)
class Stored:
    """The first `count` jobs have their activity now, and the first has taken this message."""

    kind: Literal["stored"] = "stored"
    run_id: str
    life: str
    count: int
    message: str | None

    @classmethod
    def of(cls, job: JobRecord, run_id: str) -> "Stored":
        message = job.message.life if job.message else None
        return cls(run_id=run_id, life=job.life, count=1 + len(job.followers), message=message)


@dataclass(slots=True, kw_only=True)
class Gone:
    """The dead job with this id is gone, or the job of the messages up to one with this life."""

    kind: Literal["gone"] = "gone"
    subject: str


@dataclass(slots=True, kw_only=True)
class PageRead:
    """A page's jobs are back in the line. Without any, the page has been deleted."""

    kind: Literal["page read"] = "page read"
    id: str
    job: JobRecord | None = None


# What an errand has found or done. A `Page` has just been written.
News = Annotated[Report | Stored | Gone | Page | PageRead, Field(discriminator="kind")]
_Item = Annotated[Page | Replacement | JobRecord, Field(union_mode="left_to_right")]


@dataclass(slots=True)
class ErrandResult:
    """The result of an errand. Without news, it has to be repeated later."""

    news: News | None


@dataclass(slots=True, kw_only=True)
class Line:
    v: Literal[4] = 4
    kind: Literal["line"] = "line"
    id: str
    # The jobs that have no activity, in the order in which they must get one.
    items: list[_Item] = field(default_factory=list)
    messages: list[MessageRecord] = field(default_factory=list)
    # The run ids of the activities whose reports must be read before any job is stored.
    unread: list[str] = field(default_factory=list)
    # The dead job that the last activity has left, until it is resumed or removed.
    # It keeps its key if it was appended, or if appended jobs were waiting when it died.
    dead: str | None = None
    dead_keeps_key: bool = False
    # The pages that are no longer needed.
    spent: list[str] = field(default_factory=list)
    # The latest `SKIP`. An errand that began before it may still bring news of that job.
    skipped: str | None = None
    # Only an export has this: the run id of an earlier job's activity, if that was the id's latest.
    follows: str | None = None

    @property
    def is_empty(self) -> bool:
        return not (
            self.items or self.messages or self.unread or self.spent or self.is_held_by_dead
        )

    @property
    def first(self) -> JobRecord | None:
        """The next job to store. Its page must have been read."""
        first = self.items[0] if self.items else None
        return first if isinstance(first, JobRecord) else None

    @property
    def jobs(self) -> list[JobRecord]:
        """Those that are in no page."""
        return [item for item in self.items if isinstance(item, JobRecord)]

    @property
    def pages(self) -> list[Page]:
        return [item for item in self.items if isinstance(item, Page)]

    @property
    def page_ids(self) -> list[str]:
        """All of its placeholders."""
        return [*self.spent, *(page.id for page in self.pages)]

    @property
    def appended(self) -> int:
        return sum(one.count if isinstance(one, Page) else one.is_appended for one in self.items)

    @property
    def is_replacing(self) -> bool:
        return self.first is not None and self.first.is_cancelling

    @property
    def is_held_by_dead(self) -> bool:
        return self.dead is not None and self.dead_keeps_key

    @property
    def is_held_up(self) -> bool:
        return (bool(self.unread) and not self.is_replacing) or self.is_held_by_dead

    @property
    def due(self) -> float | None:
        """When the first job's wait for a message ends, if nothing else holds it up."""
        first = self.first
        if first is None or first.wait is None or self.is_held_up:
            return None
        return first.wait.due(self.messages_for(first))

    def messages_for(self, job: JobRecord) -> list[MessageRecord]:
        return [one for one in self.messages if one.addressee == job.addressee]

    def has(self, life: str) -> bool:
        """Whether this job is here. Of the jobs in pages, only the awaited ones are known."""
        is_in_a_page = any(life in page.awaited for page in self.pages)
        return is_in_a_page or any(item.life == life for item in self.items)

    def without_jobs(self) -> "Line":
        """Return what a dead job that keeps its key still needs, when those behind it are gone."""
        return Line(
            id=self.id,
            messages=self.messages,
            dead=self.dead,
            dead_keeps_key=True,
            spent=self.page_ids,
        )

    def receive(self, signal: str, value: Any) -> None:
        if signal == REPLACE:
            self._add_replacement(value)
        elif signal == APPEND:
            self.items += value.one_by_one()
        elif signal == MESSAGE:
            self.messages.append(value)
        elif signal == SKIP:
            self.skipped = value
            self.items = [item for item in self.items if item.life != value]
        elif signal == DISCARD:
            self._discard_messages_through(value)
        elif signal == REPORT:
            self._expect_report(value)

    def _add_replacement(self, job: Replacement) -> None:
        last = self.items[-1] if self.items else None
        if job.cancels:
            self.spent = self.page_ids
            self.items, self.messages, self.unread, self.dead = [], [], [], None
        elif isinstance(last, Replacement) and not last.cancels and not last.step:
            # Two adds have both found that no job waits for the key, and they make one job.
            self.items.pop()
            self.messages = [
                replace(one, addressee=job.life) if one.addressee == last.life else one
                for one in self.messages
            ]
        self.items.append(job)

    def _expect_report(self, run_id: str) -> None:
        if run_id not in self.unread:
            self.unread.append(run_id)

    def errand(self, now: float) -> Errand | None:
        """Return what to do next, or None while the first job waits for a message."""
        if self.spent:
            return Errand("delete page", self.spent[0])
        if self.unread and not self.is_replacing:
            return Errand("read report", self.unread[0])
        if self.items and self.first is None:
            return Errand("read page", self.items[0].id)
        if self.items and not self.is_held_by_dead:
            job = self.job_to_store(now)
            return Errand("store", job=job) if job else None
        return Errand("check", self.dead or self.messages[-1].life)

    def job_to_store(self, now: float, most: int = RUNS_IN_AN_ACTIVITY) -> JobRecord | None:
        """Return the first job with its message and its followers, or None while it must wait."""
        if (job := self.first) is None or self.is_held_up:
            return None
        if job.wait:
            message, due = job.wait.first_among(self.messages_for(job)), self.due
            if due is None or (message is None and due > now):
                return None
            job = replace(job, wait=None, message=message, at=min(max(due, job.at), now))
        together = _leading([job, *self.items[1:most]])
        followers: list[JobRecord] = []
        for other in together[1:]:
            if job.is_awaited or other.is_awaited or not job.may_share_activity(other):
                break
            followers.append(other)
        return replace(job, followers=followers)

    def page_to_write(self) -> Errand | None:
        """Return an errand that makes the line smaller, while it is too large to carry over."""
        start = len(_leading(self.items[:PAGE_JOBS]))
        while start < len(self.items):
            jobs = _leading(self.items[start : start + PAGE_JOBS])
            if jobs and start + len(jobs) < len(self.items):
                return Errand("write page", job=replace(jobs[0], followers=jobs[1:]))
            start += len(jobs) or 1
        return None

    def apply(self, news: News) -> None:
        """A replacement may have come since the errand began, and made its news pointless."""
        match news:
            case Report():
                self._take_report(news)
            case Stored():
                self._take_stored(news)
            case Gone():
                self._forget(news.subject)
            case Page():
                self._put_page(news)
            case PageRead():
                self._take_page(news)

    def _take_report(self, report: Report) -> None:
        if self.is_replacing or (report.run_id and report.run_id not in self.unread):
            return
        self.unread = [run_id for run_id in self.unread if run_id != report.run_id]
        if report.restarted_as:
            self._expect_report(report.restarted_as)
            return
        self.dead, self.dead_keeps_key = report.dead, report.is_appended or self.appended > 0
        rest = [job for job in report.rest if job.life != self.skipped]
        if not (self.first and self.first.step):
            self.items[:0] = rest
        else:
            # An add has slipped in between two steps of the job that has the key.
            self.items[1:1] = [job for job in rest if job.is_appended]

    def _take_stored(self, stored: Stored) -> None:
        job = self.first
        if stored.life == self.skipped:  # Its followers have gone into the activity with it.
            del self.items[: stored.count - 1]
            self._expect_report(stored.run_id)
        if job is None or job.life != stored.life:
            return
        # A quick job may have reported already. Any other report is from a job that it replaced.
        has_report = stored.count > 1 or stored.run_id in self.unread
        if job.is_cancelling:
            self.unread = []
        if has_report:
            self._expect_report(stored.run_id)
        del self.items[: stored.count]
        self.dead = None
        if self.messages:  # Those of earlier jobs will never be taken.
            addressees = {"", job.life, *(item.life for item in self.items)}
            self.messages = [
                one
                for one in self.messages
                if one.life != stored.message and one.addressee in addressees
            ]

    def _put_page(self, page: Page) -> None:
        for place, item in enumerate(self.items):
            if item.life == page.life:
                self.items[place : place + page.count] = [page]
                return
        self.spent.append(page.id)

    def _forget(self, subject: str) -> None:
        if subject == self.dead:
            self.dead = None
        elif not self.items and not self.unread:
            self._discard_messages_through(subject)

    def _discard_messages_through(self, life: str) -> None:
        lives = [message.life for message in self.messages]
        if life in lives:
            del self.messages[: lives.index(life) + 1]

    def _take_page(self, read: PageRead) -> None:
        self.spent = [id for id in self.spent if id != read.id or read.job]
        for place, item in enumerate(self.items):
            if isinstance(item, Page) and item.id == read.id:
                self.items[place : place + 1] = read.job.one_by_one() if read.job else []
                self.spent.append(read.id)
                return


def _leading(items: Sequence[Page | JobRecord]) -> list[JobRecord]:
    """Return as many of the first items as are appended jobs, and fit a page."""
    jobs: list[JobRecord] = []
    size = 0
    for item in items:
        if isinstance(item, Page) or not item.is_appended:
            break
        size += len(to_json([item.items, item.headers]))
        if jobs and size > _PAGE_BYTES:
            break
        jobs.append(item)
    return jobs


def in_stretches(jobs: Sequence[JobRecord]) -> Iterator[JobRecord]:
    """Join the appended ones among some jobs with one key into records with followers."""
    singles = [single for job in jobs for single in job.one_by_one()]
    start = 0
    while start < len(singles):
        followers = _leading(singles[start : start + PAGE_JOBS])[1:]
        yield replace(singles[start], followers=followers)
        start += 1 + len(followers)
