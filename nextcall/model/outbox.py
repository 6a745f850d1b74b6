"""What an app asks of its outbox."""

from typing import Protocol

from nextcall.model.records import Record


class Outbox(Protocol):
    """A table in the service's own database, for what is added inside a transaction."""

    def takes(self, record: Record) -> bool:
        """Keep the record until the commit, if this thread is in a transaction.

        An unkeyed job is given a place in a pack, so read the record's id after this call.
        """

    def relay(self, older_than: float) -> int:
        """Send the rows that their commit did not, and return how many."""
