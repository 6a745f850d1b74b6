"""Makes a session commit the connection that holds its jobs after all its others.

A session commits its connections one by one, in no fixed order, and stops at the first failure.
When the jobs' rows go last, they exist only if every other commit has succeeded. SQLAlchemy has no
setting for the order and no event between two commits, so we change the session's private list.
"""

from typing import Any

from sqlalchemy import Connection, Transaction
from sqlalchemy.orm import SessionTransaction


class _StandIn:
    """Takes the place of one connection's transaction in the session's list.

    The session commits each stand-in once. Whichever it picks, the next one in our order commits.
    """

    def __init__(self, transaction: Transaction, uncommitted: list[Transaction]) -> None:
        self.transaction = transaction
        self._uncommitted = uncommitted

    def commit(self) -> None:
        # One that fails stays first, so a second `commit()` cannot get past it.
        self._uncommitted[0].commit()
        del self._uncommitted[0]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transaction, name)


def commit_last(outermost: SessionTransaction, last: Connection) -> None:
    """Put the connections that the session has so far in an order that ends with `last`."""
    # SQLAlchemy lists each entry twice, under its connection and under its engine.
    listed: dict[Any, Any] = outermost._connections
    entries = set(listed.values())
    if len(entries) == 1:
        return
    uncommitted: list[Transaction] = []
    for connection, found, is_committed_by_session, *rest in sorted(
        entries, key=lambda entry: entry[0] is last
    ):
        if is_committed_by_session:
            transaction = found.transaction if isinstance(found, _StandIn) else found
            uncommitted.append(transaction)
            entry = (connection, _StandIn(transaction, uncommitted), True, *rest)
            listed[connection] = listed[connection.engine] = entry
