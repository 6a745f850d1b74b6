"""What the outbox needs from a database."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Row:
    id: int
    # The id of the entry that it adds, and the record as JSON.
    entry: str
    record: str
    # When a sender last claimed it, in Unix seconds.
    claimed_at: float | None
    # Set by the first claim. From then on neither it nor the record changes.
    checkpoint: str | None


@dataclass(frozen=True)
class Claim:
    """Turns rows into one that is ready to send. It keeps the first row's id."""

    rows: Sequence[Row]
    entry: str
    record: str
    checkpoint: str


class Table(Protocol):
    """The outbox table of one database. Each method commits before it returns."""

    def read(self, *, after: int, limit: int, batch: str | None, before: float) -> list[Row]:
        """Rows that wait to be sent, in the order of their ids, from the first past `after`.

        A row that was claimed later than `before` is left out. With a `batch`, only its rows are
        read. Without one, a row that was written later than `before` is left out too.
        """

    def claim(self, claims: Sequence[Claim], now: float) -> bool:
        """Apply every claim, or none if any of the rows was claimed or deleted since it was read.

        A claim writes its values and `now` to its first row, and deletes its other rows.
        """

    def delete(self, ids: Sequence[int]) -> None: ...

    def fail(self, id: int, error: str) -> None:
        """Keep a row that can never be sent, and leave it out of every later `read`."""
