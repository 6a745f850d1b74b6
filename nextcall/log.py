"""The `nextcall` logger, and the log lines of a program that has set up no logging itself."""

import logging
import os
import textwrap
import time
from functools import lru_cache

from nextcall.model.errors import InvalidError
from nextcall.model.text import lines


class _NeverDisabled(logging.Logger):
    """By default `dictConfig` disables every logger that exists, and jobs would then die unseen."""

    disabled = property(lambda self: False, lambda self, value: None)


log = logging.getLogger("nextcall")
log.__class__ = _NeverDisabled


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class _Lines(logging.Formatter):
    """A traceback quotes users' text, so it is escaped and indented, and cannot pass for a line."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{_stamp(int(record.created))} {record.levelname:<7} {record.getMessage()}"
        if record.exc_info:
            line += "\n" + textwrap.indent(lines(self.formatException(record.exc_info)), "    ")
        return line


def start_logging() -> None:
    """Log to standard error, unless the app has set up handlers of its own."""
    if not log.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Lines())
        logging.basicConfig(handlers=[handler])
    level = os.environ.get("NEXTCALL_LOG", "").upper()
    if level and level not in logging.getLevelNamesMapping():
        raise InvalidError(f"NEXTCALL_LOG={level} is no level; write INFO, WARNING or ERROR")
    log.setLevel(level or log.level or logging.INFO)
