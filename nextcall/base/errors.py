"""What nextcall raises to its callers."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextcall.model.views.entries import Entry


class NextcallError(Exception):
    """The base of every error that nextcall raises. Its text names the cause and the fix."""


class InvalidError(NextcallError, ValueError, TypeError):
    """Bad input. Nothing was stored."""


class BadCallError(InvalidError):
    """An agent's call was built with arguments that do not fit it, or are too large."""


class FullError(InvalidError):
    """Too much waits under one key. There may be room again later."""


class NotFoundError(NextcallError, LookupError):
    """There is no such live entry."""


class UnavailableError(NextcallError, ConnectionError):
    """Temporal did not answer, refused us, or is too old, or an outbox's rows are held up."""


class ThrottledError(UnavailableError):
    """Temporal kept refusing us because we are over a rate limit, or was too busy to finish."""


class PartlyAddedError(NextcallError):
    """`add_many` stopped early. The first `stored` calls are stored."""

    def __init__(self, stored: int, cause: Exception) -> None:
        super().__init__(stored, cause)
        self.stored = stored

    def __str__(self) -> str:
        cause = self.args[1]
        return f"add_many stored {self.stored} calls, then stopped: {type(cause).__name__}: {cause}"


class JobError(NextcallError):
    """The job that `run` waited for has no result. `entry` says why, and has its traceback."""

    def __init__(self, entry: "Entry") -> None:
        super().__init__(entry)
        self.entry = entry

    def __str__(self) -> str:
        why = self.entry.last_error or self.entry.result_error
        return f"{self.entry.id} is {self.entry.state}: {why}"


class WaitTimeoutError(NextcallError, TimeoutError):
    """The entry has not ended in time. It goes on, and `id` finds it."""

    def __init__(self, message: str, id: str = "") -> None:
        super().__init__(message)
        self.id = id
