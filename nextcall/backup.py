"""`nextcall export`, and its way back in: versioned JSON Lines of the stored records."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from nextcall.app import App
from nextcall.client import queues
from nextcall.loops import each, hub
from nextcall.model import ids, records
from nextcall.model.entries import Selection
from nextcall.model.errors import InvalidError
from nextcall.model.jobs import JobRecord
from nextcall.model.names import jobs_summary
from nextcall.model.records import Record

_FORMAT = "nextcall-export"


def export(app: App) -> Iterator[str]:
    """A header, a line for each record, and a count that shows the file is whole."""
    yield json.dumps({"format": _FORMAT, "version": 1, "app": app.name})
    count = 0
    for kind in ("agent", "cron", "job", "dead"):
        for found in hub().wait(app.temporal().scan([kind], Selection(), thorough=True)):
            if found.is_live:
                count += 1
                yield records.dump(found.record).decode()
    yield json.dumps({"end": count})


def is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return f'"{_FORMAT}"'.encode() in file.readline(200)


def read(path: Path, app: str | None) -> Iterator[Record]:
    """Raises at the first bad line, so go through it once before storing anything."""
    count, end = 0, None
    with path.open(encoding="utf-8-sig") as file:
        number = 1
        try:
            for number, line in enumerate(file, 1):
                if number == 1:
                    _check_header(json.loads(line), app)
                elif line.lstrip().startswith('{"end"'):
                    end = json.loads(line)["end"]
                elif line.strip():
                    count += 1
                    yield _checked(records.load(Record, line), app)
        except ValueError as error:
            raise InvalidError(f"{path}, line {number}: {error}") from None
    if end != count:
        raise InvalidError(
            f"{path} has {count} records, and its last line should say so; "
            "it was cut short or edited"
        )


def _check_header(header: dict[str, object], app: str | None) -> None:
    if header.get("version") != 1:
        raise InvalidError("a later nextcall wrote this export; upgrade to read it")
    if app not in (None, header.get("app")):
        raise InvalidError(f"this is an export of the app {header.get('app')!r}, not of {app!r}")


def _checked(record: Record, app: str | None) -> Record:
    if isinstance(record, JobRecord) and not (record.items and ids.parse(record.root)):
        raise InvalidError("a job needs an id and a call")
    id = ids.parse(record.id)
    if id is None or app not in (None, id.app):
        raise InvalidError(f"{record.id!r} is not an id of this app")
    return record


def summary(record: Record) -> dict[str, object]:
    id = ids.of(record.id)
    call = jobs_summary(record) if isinstance(record, JobRecord) else record.call.summary
    return {"kind": id.kind, "id": record.id, "name": id.name, "group": id.group, "call": call}


def restore(app: App, path: Path) -> int:
    """Store what is not there, leave alone what is, and return how many were stored."""
    store, stored = app.temporal(), 0

    async def put(record: Record) -> bool:
        if isinstance(record, JobRecord):
            return await queues.restore(store.server, record)
        known = await store.read(record.id)
        if known and known.entries:
            return False
        await store.put(replace(record, life=ids.token()))
        return True

    pending = read(path, app.name)
    while batch := [record for _, record in zip(range(64), pending, strict=False)]:
        stored += sum(hub().wait(each(batch, put)))
    return stored
