"""The log line of a run."""

import logging

from nextcall.log import log
from nextcall.model.current import Current
from nextcall.model.outcomes import Ending, Fatal, Outcome, PlainError
from nextcall.tracebacks import users_frames

# Arguments may be secret, so the line has the id, which holds only their digest.
_LINE = "%s %s in %.3fs (attempt %d, %s)%s"
_WORDS: dict[Ending, str] = {
    "ok": "ran",
    "retry": "asked for a retry",
    "failed": "failed",
    "fatal": "failed for good",
    "unknown": "was put back",
    "returned": "was handed back",
    "removed": "was removed, and ended",
}


def log_run(
    name: str,
    current: Current,
    outcome: Outcome,
    exception: BaseException | None = None,
    *,
    is_agent: bool = False,
) -> None:
    level = logging.WARNING if outcome.error else logging.INFO
    if exception is not None:
        level = logging.ERROR
    if not log.isEnabledFor(level):
        return
    has_finished = is_agent and outcome.ending == "ok" and not outcome.next
    words = "finished and unregistered" if has_finished else _WORDS[outcome.ending]
    why = f": {outcome.error}" if outcome.error else ""
    facts = (name, words, outcome.seconds, current.attempt, current.id, why)
    trace = None
    if exception is not None and not isinstance(exception, Fatal | PlainError):
        trace = (type(exception), exception, users_frames(exception))
    # `log.log` would walk the stack for each line, which costs as much as a small job.
    log.handle(log.makeRecord(log.name, level, __file__, 0, _LINE, facts, trace, "run"))
