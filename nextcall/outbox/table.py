"""What the outbox needs from a database."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

# Below the number of parameters that every database takes in one query.
IDS_PER_QUERY = 900
# `status` reads at most this many failed rows from each database.
MOST_FAILED_ROWS = 1000


@dataclass(frozen=True)
class Row:
    """A row of the outbox table, as a sender has read it."""

    id: int
    # The id of the entry that the row adds, and the record as JSON.
    entry: str
    record: str
    # When a sender last claimed the row, in Unix seconds.
    claimed_at: float | None
    # The first claim sets this. From then on neither it nor the record changes, unless it fails.
    checkpoint: str | None


@dataclass(frozen=True)
class Claim:
    """A sender's claim on some rows. It merges them into the first, which is then ready to send."""

    rows: Sequence[Row]
    entry: str
    record: str
    checkpoint: str


@dataclass(frozen=True)
class FailedRow:
    """A row that can never be sent."""

    id: int
    entry: str
    error: str


@dataclass(frozen=True)
class Database:
    """A database with an outbox table, as `status` sees it."""

    name: str
    table: str
    # It blocks, and is called on a thread that ends right after it.
    failed_rows: Callable[[], list[FailedRow]]


class Table(Protocol):
    """The outbox table of one database. Each method commits before it returns."""

    def read(self, *, after: int, limit: int, batches: Sequence[str], before: float) -> list[Row]:
        """Return the rows that wait to be sent and have an id above `after`, in that order.

        A row that was claimed later than `before` is left out. With `batches`, only their rows are
        read. Without any, a row that was written later than `before` is left out too, unless
        its date is in the future. A process that cannot reach Temporal dates rows by its own clock.
        """

    def read_entries(self, entries: Sequence[str], limit: int) -> list[Row]:
        """Return the first rows that wait for these entries, whoever wrote or has claimed them."""

    def claim(self, claims: Sequence[Claim], now: float) -> bool:
        """Apply every claim, or none if any of the rows was claimed or deleted since it was read.

        A claim writes its values and `now` to its first row, and deletes its other rows.
        """

    def delete(self, ids: Sequence[int]) -> None: ...

    def fail(self, id: int, error: str, checkpoint: str | None) -> None:
        """Keep a row that can never be sent, and leave it out of every later `read`."""
