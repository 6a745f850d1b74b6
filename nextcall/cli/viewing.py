"""The commands that show entries and their runs."""

import sys
from typing import TYPE_CHECKING, Any, Literal

from nextcall.base.errors import InvalidError, NotFoundError
from nextcall.cli import output
from nextcall.cli.loading import AppOption, JsonOption, load_app, parse_call
from nextcall.cli.targets import (
    Filters,
    Group,
    Key,
    Target,
    given_filters,
    may_be_followed,
    resolve_in_group,
)
from nextcall.model.views import grouping

if TYPE_CHECKING:
    from nextcall.app import App


def list_(
    *,
    filters: Filters | None = None,
    by: Literal["error"] | None = None,
    limit: int | None = None,
    after: str | None = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """List agents and cron jobs. To list other entries, pass --kind, --state or --error.

    Parameters
    ----------
    by
        Count the entries of every kind by their name and last error.
    limit
        List at most this many.
    after
        Begin after the entry with this id.
    """
    loaded, given = load_app(app), given_filters(filters)
    if by and (limit is not None or after is not None):
        raise InvalidError("--by counts every entry, so it takes no --limit or --after")
    if by:
        _list_by_error(loaded, given, as_json)
        return
    entries = loaded.list(limit=limit, after=after, **given)
    if entries and given.get("state") == "running" and not as_json:
        output.print_running(entries)
    else:
        output.print_entries(entries, as_json=as_json)
    if not entries and not as_json and not given.keys() & {"kind", "state", "error", "batch"}:
        print("For queued jobs pass --kind job, and for dead ones --state dead.", file=sys.stderr)


def _list_by_error(app: "App", filters: Any, as_json: bool) -> None:
    from nextcall.base.loops import hub

    entries = hub().wait(app.aio.surveyor().entries(filters))
    groups = grouping.group((e.state, e.name, e.last_error, e.id) for e in entries if e.last_error)
    if as_json:
        output.print_json(
            [
                {
                    "state": g.kind,
                    "name": g.name,
                    "error": g.text,
                    "count": len(g.ids),
                    "ids": g.ids,
                }
                for g in groups
            ]
        )
    elif groups:
        output.print_groups("state", groups)
    else:
        print("Nothing.")


def show(
    target: Target,
    /,
    *,
    group: Group = None,
    key: Key = None,
    follow: bool = False,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> int:
    """Show one entry in full.

    Parameters
    ----------
    follow
        Show its progress until it ends, and print its result.
    """
    from nextcall.base.loops import hub
    from nextcall.client import links

    loaded = load_app(app)
    id, store = resolve_in_group(loaded, target, group, key), loaded.temporal()
    entry = loaded.get(id)
    if entry is None:
        raise NotFoundError(f"there is no entry {target}; see `nextcall list`")
    if follow:
        from nextcall.cli.follow import follow as watch

        return watch(loaded, id)
    if as_json:
        output.print_json(entry.as_json())
    else:
        # Temporal's UI knows a job that is in a pack only by that pack's id.
        stored = hub().wait(store.read(id))
        link = hub().wait(links.to_entry(store.server, stored.id if stored else id))
        output.print_entry(entry, link)
    return 0


def runs(
    target: Target,
    /,
    *,
    last: int = 20,
    group: Group = None,
    key: Key = None,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the latest runs of an agent, a cron job or a job with a key, newest first.

    Parameters
    ----------
    last
        How many to show.
    """
    loaded = load_app(app)
    # A call also finds what has been removed since.
    if "(" in target and not may_be_followed(loaded, target):
        found = loaded.runs(parse_call(loaded, target), group=group, key=key, last=last)
    else:
        found = loaded.runs(resolve_in_group(loaded, target, group, key), last=last)
    if as_json:
        output.print_json([run.as_json() for run in found])
    elif found:
        output.print_runs(found)
    else:
        print("No run of it has ended, or none within the namespace's retention.")


COMMANDS = (list_, show, runs)
