"""Finds the transactions that this thread is in, and notices when they have committed."""

from collections.abc import Callable, Iterable

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper as Connection

from nextcall.base.log import log


def open_transactions() -> list[Connection]:
    """Return the connections on which this thread is in a transaction, the default one first."""
    found = filter(_is_in_transaction, connections.all(initialized_only=True))
    return sorted(found, key=lambda connection: connection.alias != DEFAULT_DB_ALIAS)


def _is_in_transaction(connection: Connection) -> bool:
    if connection.in_atomic_block:
        # Django's durable blocks look past a TestCase's own transaction in the same way.
        blocks = connection.atomic_blocks
        return any(not getattr(block, "_from_testcase", False) for block in blocks)
    # A second database with AUTOCOMMIT off is often only read, and then it is never committed.
    will_commit = connection.settings_dict["AUTOCOMMIT"] or connection.alias == DEFAULT_DB_ALIAS
    return will_commit and is_manual(connection)


def block_in_a_test(connection: Connection) -> str | None:
    """Return the savepoint of the outermost block that is open inside a TestCase's transaction."""
    blocks = connection.atomic_blocks
    of_the_test = sum(getattr(block, "_from_testcase", False) for block in blocks)
    if not 0 < of_the_test < len(blocks):
        return None
    savepoint: str | None = connection.savepoint_ids[of_the_test - len(blocks)]
    return savepoint


def is_manual(connection: Connection) -> bool:
    """Whether the program has turned autocommit off, and calls `commit()` itself."""
    if connection.in_atomic_block:
        return not connection.commit_on_exit
    return connection.connection is not None and not connection.autocommit


class CommitHook:
    """Runs its action once, when a transaction that it was registered with has committed."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action
        self._has_run = False

    def __call__(self) -> None:
        if not self._has_run:
            self._has_run = True
            try:
                self._action()
            except Exception:
                # The commit has succeeded, so its caller and the other hooks must go on.
                log.exception("cannot hand over the jobs of a transaction that has committed")

    def register(self, connection: Connection, *, first: bool = False) -> None:
        """Like `on_commit`, which can neither go first nor be used with autocommit off.

        With autocommit off, Django runs its hooks when it is turned on again after a commit.
        """
        hooks = connection.run_on_commit
        hooks.insert(0 if first else len(hooks), (set(connection.savepoint_ids), self, False))


def waiting_hooks(among: Iterable[Connection]) -> list[CommitHook]:
    """Return our hooks whose blocks have not rolled back, and whose transactions are still open."""
    return [
        hook
        for connection in among
        for _, hook, _ in connection.run_on_commit
        if isinstance(hook, CommitHook)
    ]


def run_hooks_of_finished_blocks() -> None:
    """Run the hooks of the blocks that have ended inside a TestCase's transaction.

    That transaction never commits, so Django would not run them.
    """
    still_open = open_transactions()
    finished = [one for one in connections.all(initialized_only=True) if one not in still_open]
    for hook in waiting_hooks(finished):
        hook()
