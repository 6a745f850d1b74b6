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
    app: "App", target: str, filters: Any, *, key: str | None = None, to_remove: bool = False
) -> str:
    """Return the id of the entry that a user means."""
    from nextcall.model import ids

    if ids.parse(target):
        if filters or key is not None:
            raise InvalidError("an id names one entry already; give no filters or --key with it")
        return target
    found = _followed_agents(app, target, filters) if key is None else []
    found = found or _find(app, target, filters, key, to_remove=to_remove)
    if len(found) > 1:
        raise InvalidError(
            f"{len(found)} entries are named {target}, such as {found[0].id} and {found[1].id}; "
            "give an id, a call, --group or --key"
        )
    if not found:
        advice = "look for its id with `nextcall list`, which takes --kind job and --state dead"
        if "(" in target:
            advice = f"pass the --group and --key that it was added with, if any, or {advice}"
        raise NotFoundError(f"there is no entry {target}; {advice}")
    return found[0].id


def _find(
    app: "App", target: str, filters: Any, key: str | None, *, to_remove: bool
) -> list["Entry"]:
    from nextcall.base.loops import hub

    if "(" in target or key is not None:
        if filters.keys() - {"group"}:
            raise InvalidError("of the filters, only --group goes with a call or with --key")
        return _get(app, target, filters.get("group"), key)
    if found := _list_by_name(app, target, filters, to_remove=to_remove):
        return found
    # A script may have added it a moment ago, and Temporal's lists lag behind.
    hub().wait(app.temporal().let_lists_catch_up())
    return _list_by_name(app, target, filters, to_remove=to_remove)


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


def _get(app: "App", target: str, group: str | None, key: str | None) -> list["Entry"]:
    """Return the entries that a call names, or a name together with a key."""
    from nextcall.model import ids

    if key is None or "(" in target:
        return list(filter(None, [app.get(parse_call(app, target), group=group, key=key)]))
    possible = [
        ids.make(app.name, kind, group, name, ids.user_key(key))
        for kind in ("agent", "cron", "job")
        for name in app.registry.names(target)
    ]
    found = list(filter(None, map(app.get, possible)))
    return [entry for entry in found if entry.state != "finished"] or found[:1]


def _list_by_name(app: "App", name: str, filters: Any, *, to_remove: bool) -> list["Entry"]:
    """List the agents and cron jobs with this name. If there are none, try each state in turn.

    A removal cannot be undone, so it counts the unfinished jobs in every state.
    """
    named = filters | {"name": name}
    found = app.list(**named)
    if found or filters.keys() & {"kind", "state"}:
        return found
    for state in ("dead", "waiting", "retrying", "running", "paused"):
        found += app.list(**named, state=state)
        if found and not to_remove:
            break
    unfinished = list({entry.id: entry for entry in found}.values())
    return unfinished or app.list(**named, state="finished")


def resolve_in_group(app: "App", target: str, group: str | None, key: str | None) -> str:
    return resolve(app, target, {} if group is None else {"group": group}, key=key)
