"""The `nextcall` logger, and the log lines of a program that has set up no logging itself."""

import logging
import os
import sys
import time
from collections.abc import Callable
from functools import lru_cache

from nextcall.base.errors import InvalidError
from nextcall.base.sentry import hide_variables_from_sentry
from nextcall.base.tracebacks import format_traceback, users_frames


class _NeverDisabled(logging.Logger):
    """A logger that stays enabled.

    By default `dictConfig` disables every existing logger, and jobs would then die unseen.
    """

    disabled = property(lambda self: False, lambda self, value: None)

    def handle(self, record: logging.LogRecord) -> None:
        hide_variables_from_sentry()
        super().handle(record)


log = logging.getLogger("nextcall")
log.__class__ = _NeverDisabled


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


def _line(created: float, level: str, message: str) -> str:
    return f"{_stamp(int(created))} {level:<7} {message}"


class _Lines(logging.Formatter):
    """Our log format.

    A traceback quotes users' text, so we escape and indent it, and it cannot pass for a log line.
    """

    def format(self, record: logging.LogRecord) -> str:
        line = _line(record.created, record.levelname, record.getMessage())
        if record.exc_info and (error := record.exc_info[1]) is not None:
            line += "\n    " + format_traceback(error).rstrip().replace("\n", "\n    ")
        return line


_our_handler = logging.StreamHandler()
_our_handler.setFormatter(_Lines())
_ONLY_OURS = [_our_handler]


def log_quickly(
    level: int,
    message: str,
    facts: tuple[object, ...],
    error: BaseException | None = None,
    fields: Callable[[], dict[str, object]] = dict,
) -> None:
    """A faster `log.log`, since that costs more than a small job does. Check the level first."""
    is_only_ours = logging.root.handlers == _ONLY_OURS and not (log.handlers or log.filters)
    if level == logging.INFO and is_only_ours and log.propagate:
        try:
            _our_handler.stream.write(_line(time.time(), "INFO", message % facts) + "\n")
            _our_handler.stream.flush()
        except (OSError, ValueError):  # As in `logging`, a broken stream fails no job.
            pass
        return
    trace = None if error is None else (type(error), error, users_frames(error))
    log.handle(log.makeRecord(log.name, level, __file__, 0, message, facts, trace, "run", fields()))


def start_logging() -> None:
    """Log to standard error, unless the app has set up handlers of its own."""
    if not log.hasHandlers():
        _our_handler.setStream(sys.stderr)
        logging.basicConfig(handlers=[_our_handler])
    level = os.environ.get("NEXTCALL_LOG", "").upper()
    if level and level not in logging.getLevelNamesMapping():
        raise InvalidError(f"NEXTCALL_LOG={level} is no level; write INFO, WARNING or ERROR")
    log.setLevel(level or log.level or logging.INFO)
