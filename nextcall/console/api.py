"""The verbs as JSON."""

import codecs
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from nextcall.base.errors import InvalidError, NotFoundError, WaitTimeoutError
from nextcall.base.text import hint, one_line
from nextcall.calls.values import parse_json
from nextcall.console import shapes
from nextcall.console.guard import read_body
from nextcall.console.verbs import Change, One, Verbs


def json_response(value: object, status: int = 200) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, media_type="application/json")


async def add(request: Request, verbs: Verbs) -> Response:
    body = await _read(request, shapes.Add)
    options: Any = body.options
    id = await verbs.add(request.path_params["name"], body.arguments, options.given())
    return json_response({"id": id})


async def add_many(request: Request, verbs: Verbs) -> Response:
    body = await _read(request, shapes.AddMany)
    options: Any = body.options
    count = await verbs.add_many(request.path_params["name"], body.arguments, options.given())
    return json_response({"count": count})


async def other_verb(request: Request, verbs: Verbs) -> Response:
    name = one_line(request.path_params["verb"], 100)
    if name.partition("/")[0] in ("add", "add_many"):
        raise NotFoundError("to add, send a POST to /api/add/NAME or /api/add_many/NAME")
    if name not in VERBS:
        raise NotFoundError(f"there is no verb {name!r}{hint(name, VERBS)}")
    verb = VERBS[name]
    if request.method not in (("GET", "HEAD", "POST") if verb.only_reads else ("POST",)):
        allowed = "GET, POST" if verb.only_reads else "POST"
        raise HTTPException(405, f"{name} takes only {allowed}", {"Allow": allowed})
    return await verb.answer(verbs, await _read(request, verb.takes))


async def _read(request: Request, shape: type[BaseModel]) -> Any:
    if request.method != "POST":
        return shapes.read(shape, dict(request.query_params))
    if request.query_params:  # To ignore them could turn a dry run into a real one.
        raise InvalidError("a POST takes everything in its JSON body, and nothing in its URL")
    body = (await read_body(request)).removeprefix(codecs.BOM_UTF8)
    return shapes.read(shape, parse_json(body or b"{}", "the body"))


def _one(verbs: Verbs, body: shapes.Target) -> One:
    if body.call:
        call = verbs.call(verbs.declared(body.call.name).name, body.call.arguments)
        return One(call, body.group, body.key)
    if body.id is None:
        raise InvalidError("give the entry's id, or its call")
    return One(body.id, body.group, body.key)


async def _get(verbs: Verbs, body: shapes.Target) -> Response:
    return json_response((await verbs.get(_one(verbs, body))).as_json())


async def _wait(verbs: Verbs, body: shapes.Wait) -> Response:
    one = _one(verbs, body)
    try:
        entry = await verbs.wait(one, body.timeout)
    except WaitTimeoutError:
        entry = await verbs.get(one)
    return json_response(entry.as_json(), 200 if entry.has_ended else 202)


async def _list(verbs: Verbs, body: shapes.Listing) -> Response:
    filters = body.given(*shapes.Filters.model_fields)
    entries = await verbs.page_of(filters, body.limit + 1, body.after)
    last = entries[body.limit - 1].id if len(entries) > body.limit else None
    return json_response({"entries": [e.as_json() for e in entries[: body.limit]], "next": last})


async def _runs(verbs: Verbs, body: shapes.Runs) -> Response:
    runs = await verbs.runs(_one(verbs, body), body.last)
    return json_response({"runs": [run.as_json() for run in runs]})


async def _status(verbs: Verbs, body: shapes.Nothing) -> Response:
    status, _ = await verbs.status()
    return json_response({"healthy": status.healthy, **vars(status)})


async def _send(verbs: Verbs, body: shapes.Send) -> Response:
    await verbs.send(_one(verbs, body), body.name, body.data)
    return json_response({"sent": True})


async def _change(verb: Change, verbs: Verbs, body: shapes.Selected) -> Response:
    filters, options = body.given(*shapes.Filters.model_fields), body.given("dry_run", "at")
    if body.given("id", "call"):
        if filters.keys() - {"group"}:
            raise InvalidError(f"{verb} takes one entry or filters, not both")
        count = await verbs.change_one(verb, _one(verbs, body), **options)
    elif body.given("key", "at"):
        raise InvalidError("key and at go with one entry; give its id or its call")
    else:
        count = await verbs.change_all(verb, filters, **options)
    return json_response({"count": count})


@dataclass(frozen=True)
class Verb:
    summary: str
    takes: type[BaseModel]
    gives: type[BaseModel]
    answer: Callable[[Verbs, Any], Awaitable[Response]]
    # Such a verb also takes GET, with its fields in the URL.
    only_reads: bool = False


def _changing(verb: Change, summary: str, takes: type[BaseModel]) -> Verb:
    return Verb(summary, takes, shapes.Count, partial(_change, verb))


VERBS = {
    "get": Verb("Get one entry.", shapes.Target, shapes.Entry, _get, True),
    "wait": Verb("Wait for an entry to end.", shapes.Wait, shapes.Entry, _wait, True),
    "list": Verb("List a page of entries.", shapes.Listing, shapes.Entries, _list, True),
    "runs": Verb("List an entry's latest runs.", shapes.Runs, shapes.History, _runs, True),
    "status": Verb("Get queues and problems.", shapes.Nothing, shapes.Status, _status, True),
    "send": Verb("Send a message to a job or an agent.", shapes.Send, shapes.Sent, _send),
    "pause": _changing("pause", "Pause entries, a queue or a group.", shapes.Selected),
    "resume": _changing("resume", "Undo a pause, or revive dead jobs.", shapes.SelectedOrDryRun),
    "run_now": _changing("run_now", "Run agents or cron jobs once more.", shapes.RunNow),
    "remove": _changing("remove", "Remove entries.", shapes.SelectedOrDryRun),
}
