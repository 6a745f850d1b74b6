"""`--follow`: a progress bar for work that goes on without it."""

import shlex
import sys
import time

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from nextcall.app import App
from nextcall.base.errors import UnavailableError
from nextcall.base.text import one_line
from nextcall.cli import output
from nextcall.model.views.entries import Entry


class _Rate(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        return Text(f"{task.speed:,.1f}/s" if task.speed else "")


def follow(app: App, id: str) -> int:
    try:
        entry = _watch(app, id)
    except KeyboardInterrupt:
        again = shlex.join(["nextcall", "show", id, "--follow"])
        print(f"The work goes on. To follow it again, run: {again}", file=sys.stderr)
        return 0
    why = f": {entry.last_error}" if entry and entry.last_error else ""
    print(f"{id} {f'is {entry.state}' if entry else 'was removed'}{why}", file=sys.stderr)
    if entry and entry.result is not None:
        output.print_json(entry.result)
    return 0 if entry and entry.state == "finished" else 1


def _watch(app: App, id: str) -> Entry | None:
    console = Console(stderr=True)
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}", markup=False),
        _Rate(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console) as bar:
        task, seen, printed = bar.add_task("", total=None, count=""), False, 0.0
        while True:
            try:
                entry = app.get(id)
            except UnavailableError:
                bar.update(task, description="waiting for the server")
                time.sleep(1)
                continue
            if entry is None:
                return None
            note = f": {one_line(entry.last_error, 50)}" if entry.last_error else ""
            label = f"{entry.name} {entry.state}{note}"
            bar.update(task, description=label, count=output.progress(entry) or "")
            if entry.progress:
                done, total = entry.progress.done, entry.progress.total
                done = total if total and entry.state == "finished" else done
                # What was done before we looked must not count towards the rate.
                (bar.update if seen else bar.reset)(task, completed=int(done), total=total)
                seen = True
            if entry.has_ended or entry.state == "paused":
                return entry
            if not console.is_terminal and time.monotonic() > printed + 2:
                printed = time.monotonic()
                console.print(bar.get_renderable())
            time.sleep(0.25)
