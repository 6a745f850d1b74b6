"""Exports the stored records as versioned JSON Lines, and restores them from such a file."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from temporalio.api.common.v1 import Payload

from nextcall.app import App
from nextcall.base.errors import InvalidError, NextcallError
from nextcall.base.limits import FORMAT, WRITES_AT_ONCE
from nextcall.base.loops import each, hub
from nextcall.base.tracebacks import describe
from nextcall.client import dead, queues, single_jobs
from nextcall.declaring import plans
from nextcall.facade.queues import QueuePauser
from nextcall.model import ids, records
from nextcall.model.jobs.batches import BatchRecord
from nextcall.model.jobs.lines import Line
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.names import jobs_summary
from nextcall.model.records import Exported
from nextcall.model.views.found import (
    Found,
    FoundAgent,
    FoundBatch,
    FoundCron,
    FoundDead,
    FoundJobs,
    Unreadable,
)
from nextcall.model.views.selection import Selection

_FORMAT = "nextcall-export"


@dataclass(frozen=True)
class _LastLine:
    # The number of records.
    end: int
    paused_queues: dict[str, bool] = field(default_factory=dict)
    paused_groups: list[str] = field(default_factory=list)


def export(app: App, *, plain: bool) -> Iterator[str]:
    """Yield a header, a line for each record, and a last line with the count and the pauses.

    With a codec, each line holds the record as that codec encodes it, unless `plain` is set.
    """
    store = app.temporal()
    is_encoded = store.server.converter.payload_codec is not None and not plain
    header = {"format": _FORMAT, "version": FORMAT, "app": app.name}
    yield json.dumps(header | ({"encoded": True} if is_encoded else {}))
    count, unreadable = 0, []
    in_use: set[str] = set()
    for kind in ids.KINDS:
        scanned = hub().wait(store.scan([kind], Selection(), thorough=True))
        _add_members_to_seals(scanned)
        for found in scanned:
            if isinstance(found, Unreadable):
                unreadable.append(found)
            elif record := _record_of(app, found):
                count += 1
                in_use.update(entry.queue for entry in found.entries)
                yield _encode(app, record) if is_encoded else records.dump(record).decode()
    pauses = {
        "paused_queues": hub().wait(QueuePauser(app.registry, store).states(in_use)),
        "paused_groups": sorted(hub().wait(store.paused_groups())),
    }
    yield json.dumps({"end": count} | {name: some for name, some in pauses.items() if some})
    if unreadable:
        raise NextcallError(
            f"the export lacks {len(unreadable):,} that cannot be read, such as "
            f"{unreadable[0].id}: {unreadable[0].why}"
        )


def _record_of(app: App, found: Found) -> Exported | None:
    if isinstance(found, FoundJobs) and found.line and not isinstance(found, FoundDead):
        return hub().wait(single_jobs.to_export(app.temporal().server, found))
    if isinstance(found, FoundJobs) and found.is_removed:
        return None
    if isinstance(found, FoundAgent | FoundCron | FoundJobs) and found.is_live:
        return found.record
    return None


def _add_members_to_seals(found: list[Found]) -> None:
    """Complete each batch's seal, which lists the records that hold the batch's jobs.

    After we read the batch and before we read its jobs, workers may have moved some of the jobs
    into new records.
    """
    members: dict[str | None, list[str]] = defaultdict(list)
    for one in found:
        if isinstance(one, FoundJobs) and one.is_live:
            members[one.record.member_of].append(one.record.id)
    for one in found:
        if isinstance(one, FoundBatch) and (seal := one.record.batch.seal):
            seal.roots = list(dict.fromkeys([*seal.roots, *members[one.record.life]]))


def _encode(app: App, record: Exported) -> str:
    (payload,) = hub().wait(app.temporal().server.encode(record)).payloads
    return json.dumps({"payload": base64.b64encode(payload.SerializeToString()).decode()})


def _parse(line: str, app_with_codec: App | None) -> Exported:
    if app_with_codec is None:
        return records.load(Exported, line)
    try:
        payload = Payload.FromString(base64.b64decode(json.loads(line)["payload"]))
        record: Exported = hub().wait(app_with_codec.temporal().server.decode(Exported, payload))
    except InvalidError:
        raise
    except Exception as error:  # A codec may raise anything.
        raise InvalidError(f"the app's codec cannot decode it: {describe(error)}") from None
    return record


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"{_FORMAT}"'.encode() in file.readline(200)


def read(path: Path, load_app: Callable[[], App], name: str | None) -> Iterator[Exported]:
    """Yield the records of an export. If `name` is given, the export must be of that app.

    The app is loaded only if its codec is needed. This raises at the first bad line, so go through
    it once before storing anything.
    """
    count, app_with_codec = 0, None
    end: int | None = None
    with path.open(encoding="utf-8-sig") as file:
        number = 1
        try:
            for number, line in enumerate(file, 1):
                if number == 1:
                    _check_header(header := json.loads(line), name)
                    app_with_codec = load_app() if header.get("encoded") else None
                elif _is_end(line):
                    end = records.load(_LastLine, line).end
                elif line.strip():
                    count += 1
                    yield _checked(_parse(line, app_with_codec), name)
        except ValueError as error:
            raise InvalidError(f"{path}, line {number}: {error}") from None
    if end != count:
        raise InvalidError(
            f"{path} has {count} records, and its last line should say so; "
            "it was cut short or edited"
        )


def _last_line(path: Path) -> _LastLine:
    with path.open(encoding="utf-8-sig") as file:
        (*_, end) = filter(_is_end, file)
    return records.load(_LastLine, end)


def pauses(path: Path) -> dict[str, list[str]]:
    """Return the queues and the groups that an import of this export pauses or resumes."""
    last_line = _last_line(path)
    queues = last_line.paused_queues
    return {
        "paused_queues": [queue for queue in queues if queues[queue]],
        "resumed_queues": [queue for queue in queues if not queues[queue]],
        "paused_groups": last_line.paused_groups,
    }


def _is_end(line: str) -> bool:
    return line.lstrip().startswith('{"end"')


def _check_header(header: object, app: str | None) -> None:
    if not isinstance(header, dict):
        raise InvalidError("an export has one JSON object on each line, and this is not one")
    if header.get("version") not in range(1, FORMAT + 1):
        raise InvalidError("a later nextcall wrote this export; upgrade to read it")
    if app not in (None, header.get("app")):
        raise InvalidError(f"this is an export of the app {header.get('app')!r}, not of {app!r}")


def _checked(record: Exported, app: str | None) -> Exported:
    records.check(record)
    if app not in (None, ids.of(record.id).app):
        raise InvalidError(f"{record.id!r} is not an id of this app")
    return record


def summary(record: Exported) -> dict[str, object]:
    id = ids.of(record.id)
    if isinstance(record, Line):
        call = f"a line with {len(record.items)} jobs and {len(record.messages)} messages"
    else:
        call = jobs_summary(record) if isinstance(record, JobRecord) else record.call.summary
    return {"kind": id.kind, "id": record.id, "name": id.name, "group": id.group, "call": call}


def restore(app: App, path: Path, ids_in_file: Container[object]) -> int:
    """Store those of an export's records that are missing, and return how many."""
    store, stored = app.temporal(), 0

    async def put(record: Exported) -> bool:
        # A deploy may have left an entry under two of its function's names, and both come back.
        for id in plans.candidates(app.registry, record.id):
            is_other = ids.of(id).is_reusable and id not in ids_in_file
            if is_other and (twin := await store.read(id)) and twin.has_its_key:
                return False
        if isinstance(record, Line):
            return await single_jobs.restore(store.server, record)
        if isinstance(record, DeadJobs):
            return await dead.restore(store.server, record)
        if isinstance(record, JobRecord):
            if not record.is_pack and await single_jobs.is_in_line(store.server, record.id):
                return False
            return await queues.restore(store.server, record)
        known = await store.read(record.id)
        if known and known.entries:
            return False
        await store.put(replace(record, life=ids.token()))
        return True

    hub().wait(store.sync_clock())
    # The pauses come first, so that no job of a paused queue or group starts.
    last_line = _last_line(path)
    hub().wait(QueuePauser(app.registry, store).restore(last_line.paused_queues))
    for group in last_line.paused_groups:
        hub().wait(store.set_group_paused(group, True))
    pending = read(path, lambda: app, app.name)
    lines: list[Exported] = []
    batches: list[Exported] = []
    while some := list(islice(pending, 64)):
        lines += [record for record in some if isinstance(record, Line)]
        batches += [record for record in some if isinstance(record, BatchRecord)]
        others = [record for record in some if not isinstance(record, Line | BatchRecord)]
        stored += sum(hub().wait(each(others, put, WRITES_AT_ONCE)))
    # A line comes after its dead job and a batch after its jobs, or they would take those for gone.
    return stored + sum(
        sum(hub().wait(each(last, put, WRITES_AT_ONCE))) for last in (lines, batches)
    )
