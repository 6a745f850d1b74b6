"""How a command line names entries: by an id, a call or a name, or by filters."""

import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from nextcall.base.errors import InvalidError, NotFoundError
from nextcall.base.text import one_line
from nextcall.cli.loading import parse_call, parse_time

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.model.views.entries import Entry

Target = Annotated[str, Parameter(help="An id, a call, or a name that only one entry has.")]
MaybeTarget = Annotated[str | None, Parameter(help="An id, a call or a name; or use filters.")]
Group = Annotated[str | None, Parameter(help="The module or tenant that it belongs to.")]
Key = Annotated[str | None, Parameter(help="The key that it was added with.")]


@Parameter(name="*", group="Filters")
@dataclass(frozen=True)
class Filters:
    kind: Literal["agent", "cron", "job"] | None = None
    group: str | None = None
    name: str | None = None
    queue: str | None = None
    state: Literal["waiting", "running", "retrying", "paused", "finished", "dead"] | None = None
    error: str | None = None
    """A part of the last error."""
    since: str | None = None
    """The last run began this long ago or less, such as 1h, or since this time."""
    batch: str | None = None
    """The id of the batch that the jobs belong to."""


def given_filters(filters: Filters | None) -> Any:
    given = {key: one for key, one in asdict(filters or Filters()).items() if one is not None}
    if ":" in given.get("since", "") or "-" in given.get("since", ""):
        given["since"] = parse_time(given["since"], "--since")
    return given


def resolve(
    app: "App", target: str, filters: Any, *, key: str | None = None, to_resume: bool = False
) -> str:
    """Return the id of the entry that a user means."""
    from nextcall.model import ids

    if ids.parse(target):
        if filters or key is not None:
            raise InvalidError("an id names one entry already; give no filters or --key with it")
        return target
    entries = _followed_agents(app, target, filters) if key is None else []
    entries = entries or _find(app, target, filters, key)
    if to_resume:
        entries = [entry for entry in entries if entry.state == "dead"] or entries
    found = list(dict.fromkeys(_id_meant(entry, filters) for entry in entries))
    if len(found) > 1:
        raise InvalidError(
            f"{len(found)} entries are named {target}, such as {found[0]} and {found[1]}; "
            "give an id, a call, --group or --key"
        )
    if not found:
        advice = "look for its id with `nextcall list`, which takes --kind job and --state dead"
        if "(" in target:
            advice = f"pass the --group and --key that it was added with, if any, or {advice}"
        raise NotFoundError(f"there is no entry {target}; {advice}")
    return found[0]


def _id_meant(entry: "Entry", filters: Any) -> str:
    """A dead job stands for those behind it too, unless the filters can match only itself."""
    from nextcall.model import ids
    from nextcall.model.views.lines import spares_those_behind
    from nextcall.model.views.selection import Selection

    is_whole_key = entry.behind and not spares_those_behind(Selection.of(filters, now=0))
    return ids.before_death(entry.id) if is_whole_key else entry.id


def _find(app: "App", target: str, filters: Any, key: str | None) -> list["Entry"]:
    from nextcall.base.loops import hub

    if ("(" in target or key is not None) and filters.keys() - {"group"}:
        raise InvalidError("of the filters, only --group goes with a call or with --key")
    group = filters.get("group")
    if "(" in target:
        return list(filter(None, [app.get(parse_call(app, target), group=group, key=key)]))
    latest = [] if key is None else _get_by_key(app, target, group, key)
    if unfinished := [entry for entry in latest if entry.state != "finished"]:
        return unfinished
    if found := _list_by_name(app, target, filters, key):
        return found
    # A script may have added it a moment ago, and Temporal's lists lag behind.
    hub().wait(app.temporal().let_lists_catch_up())
    if found := _list_by_name(app, target, filters, key):
        return found
    finished = {"state": "finished", **filters, "name": target}
    return app.list(**finished) if key is None else latest[:1]


def may_be_followed(app: "App", target: str) -> bool:
    """Whether the app follows a Bitrix site, and the target names none of its own functions."""
    follows = any(call.name.startswith("b_agent.") for call in app.registry.added_at_start)
    return follows and target.partition("(")[0].strip() not in app.registry.functions


def _followed_agents(app: "App", target: str, filters: Any) -> list["Entry"]:
    """Return the agents whose row of `b_agent` holds this PHP call, or calls this function."""
    if not may_be_followed(app, target):
        return []
    from nextcall.targets.bitrix import rows

    with suppress(InvalidError):  # It is not PHP.
        return rows.named_by(target, app.list(**{"kind": "agent", **filters}))
    return []


def refuse_followed(app: "App", target: str) -> None:
    """Refuse to run a followed agent outside a worker, where its row would not be claimed."""
    if may_be_followed(app, target):
        command = one_line(shlex.join(["nextcall", "run-now", target]), 500)
        raise InvalidError(
            f"the app {app.name!r} declares no such function, and the agents of b_agent run only "
            f"in a worker; for one of those, run: {command}"
        )


def _get_by_key(app: "App", name: str, group: str | None, key: str) -> list["Entry"]:
    """Return the latest entries that were added with this name and key. That needs no list."""
    from nextcall.model import ids

    possible = [
        ids.make(app.name, kind, group, known_as, ids.user_key(key))
        for kind in ("agent", "cron", "job")
        for known_as in app.registry.names(name)
    ]
    return list(filter(None, map(app.get, possible)))


def _list_by_name(app: "App", name: str, filters: Any, key: str | None) -> list["Entry"]:
    """List the agents and cron jobs with this name and key, or else the queued and dead jobs."""
    from nextcall.base.loops import hub
    from nextcall.model import ids

    def has_key(entry: "Entry") -> bool:
        own = (entry.group, ids.of(ids.before_death(entry.id)).key)
        return key is None or own == (filters.get("group"), ids.user_key(key))

    def listed(*kinds: str) -> list["Entry"]:
        entries = hub().wait(app.aio.surveyor().entries(filters | {"name": name}, kinds))
        return list(filter(has_key, entries))

    return listed("agent", "cron") or listed("job", "dead")


def resolve_in_group(app: "App", target: str, group: str | None, key: str | None) -> str:
    return resolve(app, target, {} if group is None else {"group": group}, key=key)
