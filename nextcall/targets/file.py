"""Reads the declarations in a TOML file."""

import os
import re
import tomllib
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pydantic

from nextcall.base.errors import InvalidError
from nextcall.base.text import hint
from nextcall.calls.arguments import reasons
from nextcall.calls.call import Call, CallData, check_name
from nextcall.declaring.declarations import Declaration
from nextcall.declaring.registry import Queue, Registry, Schedule
from nextcall.facade.verbs import Facade
from nextcall.model import options
from nextcall.model.crons import crontimes
from nextcall.model.records import adapter
from nextcall.targets import php, spaces
from nextcall.targets.bitrix import rules, watcher
from nextcall.targets.bitrix.follow import FollowedRows
from nextcall.targets.bitrix.imported import ImportedAgents
from nextcall.targets.bitrix.site import Site
from nextcall.targets.commands import CommandTarget

Table = dict[str, Any]

_TOP = ("name", "app", "tz", "cron", "queue", "bitrix")
_CRON_OPTIONS = options.CronOptions.__optional_keys__ - {"name", "key_by"} | {"group"}
_TARGETS = {
    "action": ("params",),
    "url": ("method", "headers", "body"),
    "command": (
        "directory",
        "environment",
        "inherit_environment",
        "input",
        "ok_exit_codes",
        "shell",
    ),
}
_LIMITS = ("limit", "limit_per_group", "rate", "rate_per_group")
_AGENT_OPTIONS = ("queue", "priority", "timeout", "isolated")
_ONLY_TO_FOLLOW = ("modules", "pace", "poll")
_LARGEST = 10 * 1024 * 1024


def read(path: str | os.PathLike[str]) -> Table:
    with _errors_prefixed(str(path)):
        try:
            if os.path.getsize(path) > _LARGEST:
                raise InvalidError("is over 10 MiB")
            text = Path(path).read_text(encoding="utf-8-sig")
            document = tomllib.loads(text)
        except OSError as error:
            raise InvalidError(error.strerror) from None
        except UnicodeError:
            raise InvalidError("is not UTF-8, as TOML must be; save it as UTF-8") from None
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidError(f"is not valid TOML: {_cause(error, text)}") from None
        _refuse_unknown_keys(document, _TOP)
        for key in ("name", "app", "tz"):
            _field(document, key, str)
    return document


def _cause(error: Exception, text: str) -> str:
    """Return the parser's message, unless it has stopped at a space that nobody can see."""
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        line = text.split("\n")[int(place[1]) - 1]
        if odd_space := spaces.complaint(line[: int(place[2])]):
            return f"line {place[1]}, {odd_space}"
    return str(error)


def load(verbs: Facade, path: str | os.PathLike[str]) -> None:
    registry, where = verbs.registry, Path(path).resolve()
    if str(where) not in registry.files:
        document = read(path)
        with _errors_prefixed(str(path)):
            declare(verbs, registry, document, where.parent)
        registry.files.append(str(where))


def declare(verbs: Facade, registry: Registry, document: Table, folder: Path) -> None:
    """Declare what the document says.

    We try that on a copy of the registry first, so that a mistake anywhere leaves the app as it
    was.
    """
    draft = replace(
        registry,
        functions=dict(registry.functions),
        schedules=dict(registry.schedules),
        queues=dict(registry.queues),
        finders=list(registry.finders),
        added_at_start=list(registry.added_at_start),
    )
    for one in (draft, registry):
        _declare(verbs, one, document, folder)


def _declare(verbs: Facade, registry: Registry, document: Table, folder: Path) -> None:
    zone = {"tz": crontimes.zone(document["tz"]).key} if "tz" in document else {}
    for name, table in (_field(document, "queue", dict[str, Table]) or {}).items():
        with _errors_prefixed(f"[queue.{name}]"):
            _refuse_unknown_keys(table, _LIMITS)
            registry.declare_queue(Queue.of(name, *map(table.get, _LIMITS)))
    for alias, table in (_field(document, "cron", dict[str, Table]) or {}).items():
        with _errors_prefixed(f"[cron.{alias}]"):
            _cron(registry, check_name(alias, "an alias"), zone | table, folder)
    if (table := _field(document, "bitrix", Table)) is not None:
        with _errors_prefixed("[bitrix]"):
            _bitrix(verbs, registry, table, folder)


def _cron(registry: Registry, alias: str, table: Table, folder: Path) -> None:
    target_of = {key: target for target, keys in _TARGETS.items() for key in keys}
    _refuse_unknown_keys(table, ("expression", *_CRON_OPTIONS, *_TARGETS, *target_of))
    targets = [target for target in _TARGETS if target in table]
    if len(targets) > 1 or not (targets or registry.find(alias)):
        raise InvalidError(f"needs exactly one of {', '.join(_TARGETS)}")
    target = targets[0] if targets else "action"
    if misplaced := (table.keys() & target_of.keys()) - set(_TARGETS[target]):
        key = min(misplaced)
        raise InvalidError(f"{key} goes with {target_of[key]}, and this table has {target}")
    if "expression" not in table:
        raise InvalidError('needs an expression, such as expression = "30 2 * * *"')
    with _errors_prefixed("expression"):
        crontimes.parse(_field(table, "expression", str))
    given = {key: value for key, value in table.items() if key in _CRON_OPTIONS}
    # No argument identifies it, so editing `params` changes the schedule and makes no second one.
    given |= {"cron": table["expression"], "key_by": []}
    if target == "action":
        _action(registry, alias, table, given)
        return
    run = _request(table) if target == "url" else _command(alias, table, folder)
    registry.declare(Declaration("cron", run, {"name": alias, **given}))


def _action(registry: Registry, alias: str, table: Table, given: Table) -> None:
    name = _field(table, "action", str) or alias
    job = registry.find(name)
    if job is None or job.kind == "agent":
        jobs = [one.name for one in registry.all() if one.kind != "agent"]
        advice = hint(name, jobs) or '; name the app that declares it, with app = "module:app"'
        raise InvalidError(f"action: no job is declared with the name {name!r}{advice}")
    not_inherited = ("enabled", "expires", "group")
    inherited = {key: value for key, value in job.options.items() if key not in not_inherited}
    inherited["supplied"] = job.signature.supplied
    cron_job = Declaration("cron", job.fn, {**inherited, **given, "name": alias})
    params = _field(table, "params", Table) or {}
    with _errors_prefixed("params"):
        call = job.signature.check(Call(name, **params).take())
    call = CallData(alias, call.args, call.kwargs)
    if alias != job.name:
        registry.declare(cron_job, call)
    elif alias in registry.schedules or not cron_job.options.get("enabled", True):
        why = "it has a schedule already" if alias in registry.schedules else "enabled is false"
        raise InvalidError(
            f"cannot have its job's name, since {why}; "
            f'give the table another name, and write action = "{alias}"'
        )
    elif unknown := [name for name in cron_job.aliases if name not in job.aliases]:
        raise InvalidError(
            f"aliases: this table has its job's name, so declare that job with aliases={unknown}"
        )
    else:
        registry.schedules[alias] = Schedule(call, cron_job.options)


def _request(table: Table) -> Callable[[], Any]:
    from nextcall.targets.http import Request

    url, body = _field(table, "url", str), _field(table, "body", str | Table | list[Any])
    if not re.match(r"https?://[^/\s]|\$\{", url, re.IGNORECASE):
        raise InvalidError("url: must begin with http:// or https://")
    headers = _field(table, "headers", dict[str, str]) or {}
    if not isinstance(body, str | None) and "content-type" not in map(str.lower, headers):
        headers = headers | {"Content-Type": "application/json"}
    method = (_field(table, "method", str) or ("GET" if body is None else "POST")).strip().upper()
    if method not in (methods := ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")):
        raise InvalidError(f"method: must be one of {', '.join(methods)}")
    return Request(url, method, headers, body).run


def _command(alias: str, table: Table, folder: Path) -> Callable[[], Any]:
    command = _field(table, "command", str | list[str])
    if not "".join(command).strip() or "\0" in "".join(command):
        raise InvalidError("command: is empty, or holds a NUL character")
    directory = _field(table, "directory", str) or "."
    environment = _field(table, "environment", dict[str, str | int]) or {}
    return CommandTarget(
        alias=alias,
        command=command,
        directory=directory if directory.startswith(("~", "${")) else str(folder / directory),
        shell=_field(table, "shell", str) or "/bin/sh",
        environment={name: str(value) for name, value in environment.items()},
        inherit_environment=_field(table, "inherit_environment", bool) is not False,
        input=_field(table, "input", str) or "",
        ok_exit_codes=_exit_codes(table.get("ok_exit_codes", [])),
    ).run


def _exit_codes(given: object) -> Container[int]:
    if isinstance(given, str) and given.strip().lower() == "any":
        return range(256)
    codes: set[int] = set()
    for item in given if isinstance(given, list) else [None]:
        found = re.fullmatch(r"(\d{1,3})(?: ?- ?(\d{1,3}))?", str(item).strip())
        if not found or not int(found[1]) <= int(found[2] or found[1]) <= 255:
            raise InvalidError(
                'ok_exit_codes: write a list of numbers up to 255, such as [1, "3-9"], or "any"'
            )
        codes.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return codes


def _bitrix(verbs: Facade, registry: Registry, table: Table, folder: Path) -> None:
    own = ("root", "php", "site_id", "follow", "agents", "backoff")
    _refuse_unknown_keys(table, (*own, *_ONLY_TO_FOLLOW, *_AGENT_OPTIONS))
    root, program = _field(table, "root", str), _field(table, "php", str | list[str]) or "php"
    if not root:
        raise InvalidError("needs root, the site's document root")
    for key in _ONLY_TO_FOLLOW:
        if key in table and "follow" not in table:
            raise InvalidError(f"{key} goes with follow = true")
    names = _field(table, "agents", list[str])
    rules.check_patterns(names or (), "agents")
    command = [program] if isinstance(program, str) else program
    given: Table = {key: table[key] for key in _AGENT_OPTIONS if key in table}
    rows = FollowedRows(
        site=Site(str(folder / root), command, _field(table, "site_id", str)),
        follow=bool(_field(table, "follow", bool)),
        filter=rules.RowFilter(_field(table, "modules", list[str]), names),
        pace=rules.check_wait(table.get("pace", rules.DEFAULT_PACE), "pace"),
        backoff=rules.check_wait(table.get("backoff", rules.DEFAULT_BACKOFF), "backoff"),
        options=options.check("agent", given, frozenset(given)),
    )
    poll = rules.check_wait(table.get("poll", watcher.DEFAULT_POLL), "poll")

    watching = watcher.Watcher(verbs, rows, poll)
    if rows.follow:
        php.require_parser()
        if any(call.name == watcher.NAME for call in registry.added_at_start):
            raise InvalidError("this app follows another site; give each its own app name")
        registry.added_at_start.append(watching.first_call)
        # Every site has finders for these same names, and the first one that is asked wins. A
        # site that is not followed would end the agents, so this site's finders must go first.
        registry.finders[:0] = [watching.find, rows.find]
    else:
        registry.finders += [watching.find, rows.find]
    imported = rows.options | {"backoff": rows.backoff}
    registry.finders.append(ImportedAgents(registry, rows.site, names or [], imported).find)
    if "queue" in rows.options:
        registry.declare_queue(Queue(rows.options["queue"]))


def _refuse_unknown_keys(table: Table, known: Iterable[str]) -> None:
    if unknown := table.keys() - set(known):
        key = min(unknown)
        raise InvalidError(f"there is no key {key!r}{hint(key, known)}")


def _field(table: Table, key: str, shape: Any) -> Any:
    if key not in table:
        return None
    try:
        return adapter(shape).validate_python(table[key], strict=True)
    except pydantic.ValidationError as error:
        raise InvalidError(f"{key}: {reasons(error)}") from None


@contextmanager
def _errors_prefixed(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidError as error:
        raise InvalidError(f"{place}: {error}") from None
