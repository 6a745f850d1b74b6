"""The web page's screens, and what their buttons do."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast, get_args
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from nextcall.app import App
from nextcall.base.errors import NotFoundError
from nextcall.base.loops import hub
from nextcall.client import links
from nextcall.console import shapes
from nextcall.console.guard import Visit, read_body, refuse_other_sites
from nextcall.console.rendering import link, render
from nextcall.console.verbs import Change, One, Verbs, can_run_now
from nextcall.model.options import Kind, one_of
from nextcall.model.views.entries import Entry, State
from nextcall.model.views.grouping import Group, group_problems
from nextcall.model.views.pages import Page

_ROWS = 50
_MOST_PROBLEMS = 50
_RUNS = 30


async def overview(request: Request, verbs: Verbs) -> Response:
    status, entries = await verbs.status()
    by_id = {entry.id: entry for entry in entries}
    groups = group_problems(status.problems, entries)
    return render(
        request,
        "overview",
        status=status,
        states=Counter(entry.state for entry in entries),
        problems=[(one, _link_to_problem(one, by_id)) for one in groups[:_MOST_PROBLEMS]],
        more_problems=sum(len(one.ids) for one in groups[_MOST_PROBLEMS:]),
    )


def _link_to_problem(problem: Group, by_id: Mapping[str, Entry]) -> str | None:
    """Return a link to the entry, or to the narrowest list that has all of the group."""
    if problem.kind == "unserved":
        return link("list", queue=problem.name)
    if problem.ids[0] not in by_id:
        return None
    if len(problem.ids) == 1:
        return link("entry", id=problem.ids[0])
    entries = [by_id[id] for id in problem.ids]
    # In a folded text, "…" stands for the values that differ.
    words = max(problem.text.split("…"), key=len).strip()
    is_in_each = words and all(words in (entry.last_error or "") for entry in entries)
    state, *others = {entry.state for entry in entries}
    return link(
        "list",
        name=problem.name,
        state=None if others else state,
        error=words if is_in_each else None,
    )


def _filters(fields: Mapping[str, str]) -> dict[str, str]:
    """Return the filters that are filled in. A form sends its empty fields too."""
    return {name: fields[name] for name in shapes.Filters.model_fields if fields.get(name)}


def _checked(filters: Mapping[str, str]) -> dict[str, Any]:
    return cast(shapes.Shape, shapes.read(shapes.Filters, filters)).given()


async def listing(request: Request, verbs: Verbs) -> Response:
    filters, after = _filters(request.query_params), request.query_params.get("after")
    entries = await verbs.entries(_checked(filters))
    rest = Page.of(None, after).of_entries(entries) if after else entries
    start = len(entries) - len(rest)
    before = entries[start - _ROWS - 1].id if start > _ROWS else None
    return render(
        request,
        "list",
        **_choices(verbs.app),
        filters=filters,
        rows=rest[:_ROWS],
        start=start,
        total=len(entries),
        states=Counter(entry.state for entry in entries),
        scheduled=Counter(entry.state == "paused" for entry in entries if can_run_now(entry)),
        previous=link("list", **filters, after=before) if start else None,
        next=link("list", **filters, after=rest[_ROWS - 1].id) if len(rest) > _ROWS else None,
    )


def _choices(app: App) -> dict[str, Any]:
    return {
        "kinds": get_args(Kind),
        "all_states": get_args(State),
        "names": sorted(one.name for one in app.declared()),
        "queues": app.registry.queue_names(),
    }


async def entry(request: Request, verbs: Verbs) -> Response:
    id = request.query_params.get("id", "").strip()
    located, runs, in_temporal = await verbs.locate(id), [], None
    with suppress(NotFoundError):  # A job without a key may leave no history.
        runs = await verbs.runs(One(id), _RUNS)
    # Temporal's UI shows every group, even within the one record that holds this job.
    if verbs.access.group is None and verbs.app.aio.store.durable:
        server = verbs.app.temporal().server
        in_temporal = await hub().run(links.to_entry(server, located.stored_as))
    return render(request, "entry", entry=located.entry, runs=runs, in_temporal=in_temporal)


def _verb(fields: Mapping[str, str]) -> Change:
    return cast(Change, one_of(*get_args(Change))(fields.get("verb"), "verb"))


async def confirm(request: Request, verbs: Verbs) -> Response:
    """Say how many entries a verb will change, and offer the button that applies it."""
    fields = request.query_params
    if "id" in fields:
        one = One(fields["id"])
        count = await verbs.change_one("remove", one, dry_run=True)
        entry = (await verbs.locate(fields["id"])).entry
        # The id of a key leads to its dead job, whose own id would remove only that one.
        shown = {"count": count, "entry": entry, "id": fields["id"], "filters": {}}
        return render(request, "confirm", verb="remove", **shown)
    verb, filters = _verb(fields), _filters(fields)
    count = await verbs.change_all(verb, _checked(filters), dry_run=True)
    return render(request, "confirm", verb=verb, count=count, entry=None, filters=filters)


async def change(request: Request, verbs: Verbs) -> Response:
    """Apply a verb, and go to the screen that shows what came of it."""
    fields = await _form(request)
    verb, filters = _verb(fields), _filters(fields)
    if "id" not in fields:
        count = await verbs.change_all(verb, _checked(filters))
        if fields.get("back") == "overview":  # It shows the pause of a queue or a group itself.
            return _go_to(link(""))
        return _go_to(link("list", **filters, done=verb, count=count))
    located = await verbs.locate(fields["id"])
    count = await verbs.change_one(verb, One(fields["id"]))
    if verb == "remove" or fields.get("back") == "list":
        after = fields.get("after") or None
        return _go_to(link("list", **filters, after=after, done=verb, count=count))
    return _go_to(link("entry", id=located.resumed_as, done=verb, count=count))


async def sign_in(request: Request) -> Response:
    """Trade the token for a cookie. It comes from the form, or from the link of `nextcall dev`."""
    refuse_other_sites(request)
    fields = await _form(request) if request.method == "POST" else request.query_params
    token, wanted = Visit.of(request).token, fields.get("then", "")
    then = wanted if wanted.startswith(("./list", "./entry?")) else link("")
    if not token or not token.is_right(fields.get("token", "")):
        return render(request, "sign_in", 401, is_wrong=True, then=then)
    response = _go_to(then)
    token.sign_in(request, response)
    return response


def error(request: Request, status: int, message: str) -> Response:
    page, fields = request.url.path.rpartition("/")[2], request.query_params
    visit = Visit.of(request)
    if status == 401 and visit.token:
        then = link(page, **_filters(fields), id=fields.get("id"))
        return render(request, "sign_in", status, is_wrong=False, then=then)
    if status == 400 and page == "list" and visit.access:
        # The form stays, so that the filter can be corrected.
        choices = _choices(visit.app)
        return render(request, "list", status, **choices, filters=_filters(fields), error=message)
    was_change = request.method == "POST"
    return render(request, "error", status, code=status, message=message, was_change=was_change)


async def _form(request: Request) -> dict[str, str]:
    body = (await read_body(request)).decode(errors="replace")
    return dict(parse_qsl(body, keep_blank_values=True))


def _go_to(relative: str) -> Response:
    return RedirectResponse(relative, 303)
