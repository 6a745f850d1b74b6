"""Shows a job together with its line, as one entry: the job that has the key, or will have it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from nextcall.base.errors import InvalidError, NotFoundError
from nextcall.base.times import utc
from nextcall.model import ids
from nextcall.model.jobs.lines import Line
from nextcall.model.messages import MessageRecord, check_room
from nextcall.model.views import show
from nextcall.model.views.found import Found, FoundAgent, FoundBatch, FoundDead, FoundJobs
from nextcall.model.views.selection import Selection

_Found = TypeVar("_Found", bound=FoundJobs)


def with_line(latest: FoundJobs | None, line: Line) -> FoundJobs | None:
    """`latest` is the line's dead job if it has one, and otherwise the id's latest activity."""
    first = line.first
    if isinstance(latest, FoundDead) and (line.is_held_by_dead or first is None):
        waiting = _first_in(line) or FoundJobs(line.id, [], latest.record, line=line)
        return replace(_counting(latest, line), waiting=waiting)
    if latest is None or not latest.is_live or isinstance(latest, FoundDead):
        return _first_in(line) or (latest and replace(latest, line=line))
    if first is None or not (line.is_replacing or latest.is_removed):
        return _counting(latest, line)
    if not latest.is_held:
        return _first_in(line)
    # The old job is shown until its run ends.
    entries = [replace(entry, behind=line.appended) for entry in latest.entries]
    return FoundJobs(line.id, entries, first, line=line)


def _counting(found: _Found, line: Line) -> _Found:
    entries = [replace(entry, behind=entry.behind + line.appended) for entry in found.entries]
    return replace(found, entries=entries, line=line)


def _first_in(line: Line) -> FoundJobs | None:
    if (first := line.first) is None:
        return None
    (entry,) = show.jobs(first)
    next_run = utc(line.due) if first.wait or line.is_held_by_dead else entry.next_run
    entry = replace(entry, next_run=next_run, behind=line.appended - first.is_appended)
    return FoundJobs(line.id, [entry], first, line=line)


def spares_those_behind(selection: Selection) -> bool:
    """Whether these filters can match only a key's first job. Appended jobs are in no batch."""
    return selection.is_about_runs or selection.state == "dead" or bool(selection.batch)


def addressed(
    message: MessageRecord, found: Found | None, on_their_way: Sequence[MessageRecord] = ()
) -> MessageRecord:
    """Return the message as its entry keeps it, or raise if the entry cannot."""
    if found is None or not found.is_live or (isinstance(found, FoundJobs) and found.is_removed):
        raise NotFoundError(f"there is no live job or agent {message.id} to send a message to")
    if isinstance(found, FoundAgent):
        check_room([*found.record.kept, *on_their_way], message)
        return message
    if (
        not isinstance(found, FoundJobs)
        or isinstance(found, FoundBatch)
        or not ids.of(found.record.root).is_keyed_job
    ):
        raise takes_no_messages(found.id)
    if message.addressee not in ("", found.record.addressee):
        raise NotFoundError(f"the job {message.id} has ended, and another has its key now")
    check_room([*(found.line.messages if found.line else ()), *on_their_way], message)
    # A dead job keeps its messages under the id that it had.
    return replace(message, id=found.record.root, addressee=found.record.addressee)


def takes_no_messages(what: str) -> InvalidError:
    return InvalidError(f"{what} takes no messages; only a job with a key or an agent does")
