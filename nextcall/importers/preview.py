"""What an import would do."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from nextcall.base.errors import InvalidError
from nextcall.base.text import one_line
from nextcall.model import ids
from nextcall.model.crons import crontimes
from nextcall.targets.bitrix.rules import DEFAULT_PACE, RowFilter


@dataclass(frozen=True)
class Hints:
    """What the user says about the file, where the file does not."""

    tz: str | None = None
    root: str | None = None
    group: str | None = None
    php: str = "php"
    users: tuple[str, ...] = ()
    crontab: Literal["user", "system"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    plugin: str | None = None
    filter: RowFilter = field(default_factory=RowFilter)
    pace: int = DEFAULT_PACE

    def zone(self, whose: str) -> str:
        if self.tz is None:
            raise InvalidError(f"the file has no time zone; pass --tz with the zone of {whose}")
        return crontimes.zone(self.tz).key


@dataclass(kw_only=True)
class AgentRow:
    """An agent that would be imported."""

    kind: Literal["agent"] = "agent"
    name: str
    args: list[Any]
    group: str | None
    paused: bool
    every: int
    catch_up: bool
    next_run: datetime
    # The time in the file, which may be long past.
    was_due: datetime | None
    priority: int
    user: int | None
    source_id: int | None

    @property
    def key(self) -> str | None:
        """The agent's key. Bitrix tells the rows of one call apart by their user."""
        return f"user-{self.user}-{ids.digest(self.args)}" if self.user else None


@dataclass(kw_only=True)
class CronRow:
    """A cron job that would be imported."""

    kind: Literal["cron"] = "cron"
    name: str
    args: list[Any] = field(default_factory=list)
    group: str | None
    paused: bool = False
    cron: str
    tz: str
    # The rest of its `[cron.ALIAS]` table.
    table: dict[str, Any]
    # Whether the name includes a digest of the job, so that no other job can have it.
    named_by_content: bool = False


@dataclass
class Skipped:
    where: str
    why: str


@dataclass
class Preview:
    entries: list[AgentRow | CronRow] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The SQL that takes the imported rows out of `b_agent`, and that puts them back.
    sql: str | None = None
    sql_back: str | None = None

    def skip(self, where: str, why: object) -> None:
        self.skipped.append(Skipped(one_line(where, 200), one_line(str(why), 300)))

    def note(self, text: str) -> None:
        self.notes.append(one_line(text, 600))
