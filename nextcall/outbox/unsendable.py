"""Finds the rows that can never be sent, for `status`."""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import Future

from nextcall.base.log import log
from nextcall.base.text import one_line
from nextcall.model.views.status import Problem
from nextcall.outbox.protocols import Relayed
from nextcall.outbox.table import Database, FailedRow

# `status` waits this long for a database, and then goes on without it.
_PATIENCE = 5.0
# The command cuts a long text short, and the advice comes after the error.
_ERROR_CHARS = 400


async def unsendable_rows(outboxes: Iterable[Relayed]) -> list[Problem]:
    databases = [database for outbox in outboxes for database in outbox.databases()]
    problems: dict[FailedRow, Problem] = {}
    answers = await asyncio.gather(*map(_failed_rows, databases))
    for database, rows in zip(databases, answers, strict=True):
        for row in rows:
            why = (
                f"{one_line(row.error, _ERROR_CHARS)}; its row is in {database.table} in the "
                f"database {database.name}: delete it, or mend the cause and set its error to NULL"
            )
            # A replica has the same rows as its primary.
            problems.setdefault(row, Problem("unsendable", row.entry, why))
    return list(problems.values())


async def _failed_rows(database: Database) -> list[FailedRow]:
    """Read one database. An error is only logged, because `status` needs nothing but Temporal."""
    answer: Future[list[FailedRow]] = Future()
    answer.set_running_or_notify_cancel()

    def read() -> None:
        try:
            answer.set_result(database.failed_rows())
        except Exception as error:
            answer.set_exception(error)

    # A pool's thread that waited for a silent database would keep the command from exiting.
    threading.Thread(target=read, name="nextcall-status", daemon=True).start()
    try:
        return await asyncio.wait_for(asyncio.wrap_future(answer), _PATIENCE)
    except Exception as error:
        # SQLAlchemy quotes the whole query after the first line.
        reason = str(error).partition("\n")[0] or f"it did not answer within {_PATIENCE:g} s"
        log.warning("status leaves out the outbox of the database %r: %s", database.name, reason)
        return []
