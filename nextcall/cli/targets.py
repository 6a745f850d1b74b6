"""How a command line names entries: by an id, a call or a name, or by filters."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from nextcall.cli.loading import parse_call, parse_time
from nextcall.model.errors import InvalidError, NotFoundError

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.model.entries import Entry

Target = Annotated[str, Parameter(help="An id, a call, or a name that only one entry has.")]
MaybeTarget = Annotated[str | None, Parameter(help="An id, a call or a name; or use filters.")]
Group = Annotated[str | None, Parameter(help="The module or tenant that it belongs to.")]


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


def given_filters(filters: Filters | None) -> Any:
    given = {key: one for key, one in asdict(filters or Filters()).items() if one is not None}
    if ":" in given.get("since", "") or "-" in given.get("since", ""):
        given["since"] = parse_time(given["since"], "--since")
    return given


def resolve(app: "App", target: str, filters: Any, *, to_remove: bool = False) -> str:
    """Return the id of the entry that a user means."""
    from nextcall.loops import hub
    from nextcall.model import ids

    if ids.parse(target):
        if filters:
            raise InvalidError("give an id or filters, not both")
        return target
    if "(" in target:
        if filters.keys() - {"group"}:
            raise InvalidError("give a call or filters, not both; only --group goes with a call")
        found = list(filter(None, [app.get(parse_call(app, target), group=filters.get("group"))]))
    elif not (found := _list_by_name(app, target, filters, to_remove=to_remove)):
        # A script may have added it a moment ago, and Temporal's lists lag behind.
        hub().wait(app.temporal().let_lists_catch_up())
        found = _list_by_name(app, target, filters, to_remove=to_remove)
    if len(found) > 1:
        raise InvalidError(
            f"{len(found)} entries are named {target}, such as {found[0].id} and {found[1].id}; "
            "give an id, a call or --group"
        )
    if not found:
        where = " outside any group; pass --group, or" if "(" in target and not filters else ";"
        raise NotFoundError(f"there is no entry {target}{where} see `nextcall list`")
    return found[0].id


def _list_by_name(app: "App", name: str, filters: Any, *, to_remove: bool) -> list["Entry"]:
    """List the agents and cron jobs with this name. If there are none, try each state in turn.

    A removal cannot be undone, so it counts the unfinished jobs in every state.
    """
    named = filters | {"name": name}
    found = app.list(**named)
    if found or filters.keys() & {"kind", "state"}:
        return found
    for state in ("dead", "waiting", "retrying", "running"):
        found += app.list(**named, state=state)
        if found and not to_remove:
            break
    unfinished = list({entry.id: entry for entry in found}.values())
    return unfinished or app.list(**named, state="finished")


def resolve_in_group(app: "App", target: str, group: str | None) -> str:
    return resolve(app, target, {} if group is None else {"group": group})
