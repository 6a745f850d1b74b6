"""Tables for people, and JSON for programs. Users' text is shown as text, never as markup."""

import json
import sys
from collections.abc import Container, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from nextcall.base.clock import clock
from nextcall.base.text import lines, one_line
from nextcall.base.times import format_duration

if TYPE_CHECKING:
    from nextcall.model.views.entries import Entry
    from nextcall.model.views.grouping import Group
    from nextcall.model.views.runs import Ran


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    below: int = 0,
    narrow: Container[str] = (),
) -> None:
    """Print a table.

    In a terminal, the last `below` cells of a row each get a line of their own. The row then keeps
    to one line, and the columns in `narrow` are cut short to make it fit.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console, cells = Console(), [[_cell(cell) for cell in row] for row in rows]
    if not console.is_terminal:  # Keep each row on one line, for grep.
        console.width, below = 2000, 0
    beside = len(columns) - below
    table = Table(box=None, pad_edge=False, show_header=any(columns))
    for title in columns[:beside]:
        header = Text(title, no_wrap=True, overflow="ellipsis")
        table.add_column(header, overflow="fold", no_wrap=bool(below) and title not in narrow)
    for row in cells:
        overflow: Literal["ellipsis"] | None = "ellipsis" if below else None
        table.add_row(*(Text(one, no_wrap=bool(below), overflow=overflow) for one in row[:beside]))
    with console.capture() as captured:
        console.print(table)
    for place, line in enumerate(captured.get().splitlines()):
        print(line.rstrip())
        for cell in filter(None, cells[place - 1][beside:] if below and place else ()):
            # A cell with no space, such as an id, stays whole so that it can be copied.
            shown = one_line(cell, console.width - 2) if " " in cell else cell
            console.print(Text(f"  {shown}", style="dim"), soft_wrap=True)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    return "" if value is None else one_line(str(value), 700)


def progress(entry: "Entry") -> str | None:
    if entry.progress is None:
        return None
    done, total = round(entry.progress.done, 2), round(entry.progress.total or 0, 2)
    count = f"{done:,.15g} of {total:,.15g}" if total else f"{done:,.15g}"
    return f"{count}: {entry.progress.note}" if entry.progress.note else count


def _schedule(entry: "Entry") -> str | None:
    if entry.kind == "agent":
        return f"every {entry.schedule}"
    return f"{entry.schedule} ({entry.tz})" if entry.schedule else None


def _state(entry: "Entry") -> str:
    awaited = (
        f" for {' or '.join(entry.waits_for)}"
        if entry.state == "waiting" and entry.waits_for
        else ""
    )
    return entry.state + awaited + (f", {entry.behind:,} behind it" if entry.behind else "")


def _when(at: datetime | None) -> str | datetime | None:
    """Shorten a time for a terminal, where one within the hour is shown as relative."""
    if at is None or not sys.stdout.isatty():
        return at
    wait = round(at.timestamp() - clock.now())
    if abs(wait) >= 3600:
        return f"{at.astimezone():%Y-%m-%d %H:%M}"
    return f"in {format_duration(wait)}" if wait >= 0 else f"{format_duration(-wait)} ago"


def _last_outcome(entry: "Entry") -> str | None:
    if entry.last_error:
        return one_line(entry.last_error, 100)
    return progress(entry) or ("ok" if entry.runs and not sys.stdout.isatty() else None)


def print_entries(entries: Sequence["Entry"], *, as_json: bool) -> None:
    if as_json:
        print_json([entry.as_json() for entry in entries])
    elif not entries:
        print("Nothing.")
    else:
        print_table(
            ("call", "state", "schedule", "next run", "runs", "last outcome", "id"),
            (
                (
                    e.call.data.summary,
                    _state(e),
                    _schedule(e),
                    _when(e.next_run),
                    e.runs,
                    _last_outcome(e),
                    e.id,
                )
                for e in entries
            ),
            below=2,
            narrow=("call", "schedule"),
        )


def print_running(entries: Sequence["Entry"]) -> None:
    print_table(
        ("call", "running since", "worker", "progress", "id"),
        (
            (e.call.data.summary, _when(e.running_since), e.worker, progress(e), e.id)
            for e in entries
        ),
        below=2,
        narrow=("call", "worker"),
    )


def print_entry(entry: "Entry", link: str | None) -> None:
    from nextcall.calls.call import shown_fields

    shown = shown_fields(entry) | {"progress": progress(entry), "traceback": None}
    shown |= {name: shown[name] or None for name in ("skipped", "behind", "expired")}
    shown["waits_for"] = ", ".join(entry.waits_for) or None
    if entry.trouble == entry.state:
        del shown["trouble"]
    print_table(("", ""), (row for row in shown.items() if row[1] is not None))
    if link:
        print(f"\nIn Temporal's UI: {one_line(link, 2000)}")
    if entry.traceback:
        print(f"\n{lines(entry.traceback)}")


def print_groups(title: str, groups: Sequence["Group"]) -> None:
    """Print groups of entries. A group of one also shows its id."""
    print_table(
        (title, "count", "name", "why", "id"),
        (
            (one.kind, f"{len(one.ids):,}", one.name, one.text, None if one.ids[1:] else one.ids[0])
            for one in groups
        ),
        below=2,
        narrow=("name",),
    )


def print_runs(runs: Sequence["Ran"]) -> None:
    has_steps = any(run.call != runs[0].call for run in runs)

    def row(run: "Ran") -> tuple[object, ...]:
        outcome = run.outcome if run.count == 1 else f"{run.outcome} ({run.count:,})"
        said = run.error or (None if run.result is None else json.dumps(run.result))
        if has_steps:
            said = f"{run.call.data.summary}: {said}" if said else run.call.data.summary
        if run.outcome == "skipped":
            return run.scheduled_at, None, None, None, outcome, said
        return (
            run.scheduled_at,
            _when(run.at),
            format_duration(run.seconds),
            run.attempt,
            outcome,
            said,
        )

    columns = ("scheduled for", "began", "took", "attempt", "outcome", "result or error")
    print_table(columns, map(row, runs), below=1)
