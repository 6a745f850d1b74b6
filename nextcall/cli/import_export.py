"""`nextcall import` and `nextcall export`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from nextcall.base.errors import InvalidError
from nextcall.base.text import count, one_line
from nextcall.cli import output
from nextcall.cli.loading import AppOption, JsonOption, find_spec, load_app
from nextcall.loading import DEFAULT_FILE, is_toml

if TYPE_CHECKING:
    from nextcall.importers.preview import CronRow, Hints, Preview

_NOT_APPLIED = "Nothing was changed; --apply does it."


def export(*, plain: bool = False, app: AppOption = None, as_json: JsonOption = True) -> None:
    """Write every entry that has not finished, dead jobs included, as JSON Lines.

    Parameters
    ----------
    plain
        Write readable records even if the app has a codec.
    """
    from nextcall import backup

    for line in backup.export(load_app(app), plain=plain):
        sys.stdout.buffer.write(f"{line}\n".encode())


def import_(
    file: Path,
    /,
    *,
    apply: bool = False,
    tz: str | None = None,
    root: str | None = None,
    group: str | None = None,
    plugin: str | None = None,
    php: str = "php",
    module: list[str] | None = None,
    name: list[str] | None = None,
    pace: str = "1m",
    back: bool = False,
    user: list[str] | None = None,
    crontab: Literal["user", "system"] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read an export, a crontab, Bitrix's b_agent table, or a Webasyst site or cron.php.

    Parameters
    ----------
    file
        Its format is recognised. A folder is a Webasyst site.
    apply
        Do it. Without this, only show what would be done.
    tz
        The time zone of the source.
    root
        The folder of the Bitrix or Webasyst site.
    group
        The Webasyst app's id, or a group for a crontab's jobs.
    plugin
        The id of the Webasyst plugin that a cron.php belongs to, if its path does not say.
    php
        The PHP program.
    module
        Take only this Bitrix module's agents.
    name
        Take only the Bitrix agents with this name, or that begin so if it ends with a star.
    pace
        The interval of a Bitrix agent whose own is 0 or 1.
    back
        Return this export's agents to Bitrix as they are now. Without --apply, print the SQL.
    user
        In a system crontab, also take this user's lines.
    crontab
        Whether a crontab has the user column, if that is unclear.
    dates
        The order of a date like 04/06/2027, if that is unclear.
    """
    from nextcall import backup
    from nextcall.importers import formats
    from nextcall.importers.preview import Hints
    from nextcall.targets.bitrix import rules

    if back and as_json:
        raise InvalidError("--back prints SQL or runs it; leave out --json")
    rules.check_patterns(name or (), "--name")
    hints = Hints(
        tz=tz,
        root=root and str(Path(root).absolute()),
        group=group,
        plugin=plugin,
        php=php,
        users=tuple(user or ()),
        crontab=crontab,
        dates=dates,
        filter=rules.RowFilter(module, name),
        pace=rules.check_wait(pace, "--pace"),
    )
    try:
        if file.is_file() and backup.is_export(file):
            if back:
                raise InvalidError(f"{file} is nextcall's own export; --back takes that of b_agent")
            _restore(file, app, apply=apply, as_json=as_json)
            return
        try:
            preview = formats.read(file, hints)
        except InvalidError as error:
            raise InvalidError(f"{file}: {error}") from None
        if back:
            _go_back(app, preview, hints, apply=apply)
            return
        done = _apply(app, preview, hints) if apply else _NOT_APPLIED
    except OSError as error:
        if error.filename is None:
            raise
        raise InvalidError(f"{error.filename}: {error.strerror}") from None
    if as_json:
        output.print_json(asdict(preview))
    else:
        _show(preview, done)


def _restore(file: Path, app: str | None, *, apply: bool, as_json: bool) -> None:
    from nextcall import backup

    loaded = load_app(app) if apply else None
    stored = backup.read(file, lambda: loaded or load_app(app), loaded.name if loaded else None)
    entries = [backup.summary(record) for record in stored]
    done = _NOT_APPLIED
    if loaded:
        restored = backup.restore(loaded, file, {entry["id"] for entry in entries})
        done = f"Stored {restored:,} of {len(entries):,}; any others were there."
    pauses = backup.pauses(file)
    if as_json:
        output.print_json({"entries": entries, "skipped": [], **pauses})
        return
    if not apply:
        output.print_table(("call", "id"), ((entry["call"], entry["id"]) for entry in entries))
    for what, names in pauses.items():
        if names:
            label = what.replace("_", " ").capitalize()
            print(f"{label}, as in the file: {one_line(', '.join(names), 1000)}")
    print(done)


def _go_back(app: str | None, preview: "Preview", hints: "Hints", *, apply: bool) -> None:
    from nextcall.importers import going_back

    way_back = going_back.plan(load_app(app), preview, hints)
    if apply:
        way_back.apply(hints)
        print(*way_back.notes, "The rows are back in b_agent. Now remove their agents.", sep="\n")
    else:
        print(way_back.sql)


def _apply(given: str | None, preview: "Preview", hints: "Hints") -> str:
    from nextcall.app import App
    from nextcall.importers.apply import apply

    spec = find_spec(given) or str(DEFAULT_FILE)
    path, head = Path(spec), {"name": Path(spec).stem}
    app = App(path.stem) if is_toml(spec) and not path.exists() else load_app(spec)
    if not is_toml(spec):
        path, head = Path(next(iter(app.registry.files), DEFAULT_FILE)), {"app": spec}
        if not app.registry.files and path.exists():
            raise InvalidError(f'{path} is not this app\'s; begin it with app = "{spec}"')
    changed = count(apply(app, path, head, preview, hints), "entry", "entries")
    return f"Stored {changed}. The declarations are in {path}; restart the workers to read them."


def _show(preview: "Preview", done: str) -> None:
    from nextcall.base.times import format_duration
    from nextcall.calls.call import CallData
    from nextcall.importers.b_agent_sql import STALE_CACHE
    from nextcall.importers.preview import AgentRow

    def cells(row: "AgentRow | CronRow") -> tuple[object, ...]:
        if not isinstance(row, AgentRow):
            command = row.table["command"]
            shown = command if isinstance(command, str) else " ".join(command)
            return row.name, row.group, f"{row.cron} ({row.tz})", shown
        cadence = f"every {format_duration(row.every)}{', catching up' if row.catch_up else ''}"
        call = CallData(row.name, row.args).summary
        return call, row.group, cadence, "paused" if row.paused else row.next_run

    output.print_table(("entry", "group", "schedule", "runs"), map(cells, preview.entries))
    if preview.skipped:
        print()
        output.print_table(("skipped", "why"), ((one.where, one.why) for one in preview.skipped))
    print("", *preview.notes, done, sep="\n")
    if preview.sql:
        print("\nThe SQL below is for MySQL and MariaDB.")
        print(f"\nTo go back to Bitrix, with the rows as they were:\n{preview.sql_back}")
        print(STALE_CACHE)
        print(f"\nTake the rows out of Bitrix, or both schedulers will run them:\n{preview.sql}")


COMMANDS = (import_, export)
