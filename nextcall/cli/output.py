"""Tables for people, and JSON for programs. Users' text is shown as text, never as markup."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from nextcall.model.text import lines, one_line
from nextcall.model.times import spell

if TYPE_CHECKING:
    from nextcall.model.entries import Entry


def print_json(value: object) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], *, last_below: bool = False
) -> None:
    """With `last_below`, a terminal shows the last cell whole, on a line of its own."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console, cells = Console(), [[_cell(cell) for cell in row] for row in rows]
    if not console.is_terminal:  # One line for each row, for grep.
        console.width, last_below = 2000, False
    if last_below:
        below, columns = [row.pop() for row in cells], columns[:-1]
    table = Table(*(Column(title, overflow="fold") for title in columns), box=None, pad_edge=False)
    table.show_header = any(columns)
    for row in cells:
        table.add_row(
            *(Text(c, no_wrap=last_below, overflow="ellipsis" if last_below else None) for c in row)
        )
    with console.capture() as captured:
        console.print(table)
    for place, line in enumerate(captured.get().splitlines()):
        print(line.rstrip())
        if last_below and place:
            console.print(Text(f"  {below[place - 1]}", style="dim"), soft_wrap=True)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    return "" if value is None else one_line(str(value), 700)


def progress(entry: "Entry") -> str | None:
    if entry.progress is None:
        return None
    done, total = entry.progress.done, entry.progress.total
    return f"{done:,.0f} of {total:,.0f}" if total else f"{done:,.0f}"


def _schedule(entry: "Entry") -> str | None:
    if entry.kind == "agent":
        return f"every {entry.schedule}"
    return f"{entry.schedule} ({entry.tz})" if entry.schedule else None


def _when(entry: "Entry") -> str | datetime | None:
    """A terminal has little room, so there a time within the hour is relative."""
    if entry.next_run is None or not sys.stdout.isatty():
        return entry.next_run
    wait = round(entry.next_run.timestamp() - time.time())
    if abs(wait) >= 3600:
        return f"{entry.next_run.astimezone():%Y-%m-%d %H:%M}"
    return f"in {spell(wait)}" if wait >= 0 else f"{spell(-wait)} ago"


def _last(entry: "Entry") -> str | None:
    if entry.last_error:
        return one_line(entry.last_error, 100)
    return progress(entry) or ("ok" if entry.runs else None)


def print_entries(entries: Sequence["Entry"], *, as_json: bool) -> None:
    if as_json:
        print_json([entry.as_json() for entry in entries])
    elif not entries:
        print("Nothing.")
    else:
        print_table(
            ("call", "state", "schedule", "next run", "runs", "last run", "id"),
            (
                (e.call.data.summary, e.state, _schedule(e), _when(e), e.runs, _last(e), e.id)
                for e in entries
            ),
            last_below=True,
        )


def print_entry(entry: "Entry") -> None:
    shown = vars(entry) | {"progress": progress(entry), "traceback": None}
    print_table(("", ""), (row for row in shown.items() if row[1] is not None))
    if entry.traceback:
        print(f"\n{lines(entry.traceback)}")


def count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
