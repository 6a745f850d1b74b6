"""From the words on a command line to an app, a call or a time."""

import logging
import os
import sys
import textwrap
import time
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from nextcall.model.errors import InvalidError
from nextcall.model.text import hint, lines

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.model.calls import Call

AppOption = Annotated[
    str | None,
    Parameter(name="--app", env_var="NEXTCALL_APP", help="`module:attribute`, or a TOML file."),
]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print JSON, for programs.")]
DryRun = Annotated[bool, Parameter(help="Only show what would change.")]

DEFAULT_FILE = Path("nextcall.toml")
# Where `nextcall dev` leaves its app for other commands in the same folder.
DEV_APP = Path(".nextcall/app")


def find_spec(spec: str | None) -> str | None:
    if not spec and DEV_APP.exists():
        return DEV_APP.read_text()
    return spec or (str(DEFAULT_FILE) if DEFAULT_FILE.exists() else None)


def is_toml(spec: str) -> bool:
    return spec.lower().endswith(".toml")


def load_app(given: str | None) -> "App":
    from nextcall.app import App
    from nextcall.targets import file

    spec = find_spec(given)
    if spec is None:
        raise InvalidError("no app: pass --app module:attribute or FILE.toml, or set NEXTCALL_APP")
    if is_toml(spec):
        document, path = file.read(spec), Path(spec)
        if "app" in document:
            app = _import(document["app"], path.resolve().parent)
        else:
            try:
                app = App(document.get("name", path.stem), tz=document.get("tz", "UTC"))
            except InvalidError as error:
                raise InvalidError(f"{spec}: {error}") from None
        app.load(path)
        return app
    app = _import(spec, Path.cwd())
    if DEFAULT_FILE.exists() and file.read(DEFAULT_FILE).get("app") == spec:
        app.load(DEFAULT_FILE)
    return app


def _import(spec: str, folder: Path) -> "App":
    from nextcall.app import App, import_module

    name, _, attribute = spec.partition(":")
    if name.endswith(".py"):
        folder, name = (folder / name).parent, Path(name).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    app = getattr(import_module(name), attribute or "app", None)
    if not isinstance(app, App):
        raise InvalidError(
            f"{name} has no App named {attribute or 'app'!r}; write module:attribute"
        )
    app.import_included()
    return app


def parse_call(app: "App", text: str) -> "Call":
    """Python's syntax, or PHP's for a PHP agent. An app that has code knows all its names."""
    from nextcall.model import calls

    registry, name = app.registry, text.partition("(")[0].strip()
    found = registry.find(name)
    is_php = "::" in name or "\\" in name or text.rstrip().endswith(";")
    if "(" in text and (found.fn.__module__ == "nextcall.targets.bitrix" if found else is_php):
        from nextcall.targets import php

        data = php.parse_call(text)
        call = calls.Call(data.name, *data.args)
    else:
        call = calls.parse(text.rstrip().removesuffix(";"))
    if not registry.find(call.name) and (registry.functions or registry.finders):
        advice = "; allow it in [bitrix] agents" if is_php else hint(call.name, registry.functions)
        raise InvalidError(f"the app {app.name!r} declares no {call.name!r}{advice}")
    return call


def parse_time(text: str | None, option: str, tz: str | None = None) -> datetime | None:
    from nextcall.model import crontimes

    if text is None:
        return None
    example = "write it like 2027-03-01T09:00+01:00"
    try:
        at = datetime.fromisoformat(text.strip())
    except ValueError:
        raise InvalidError(f"{option} {text!r} is not a time; {example}") from None
    if at.tzinfo is None and tz is None:
        raise InvalidError(f"{option} {text!r} has no time zone; {example}")
    return at.replace(tzinfo=at.tzinfo or crontimes.zone(tz or "UTC"))


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class _Lines(logging.Formatter):
    """A traceback quotes users' text, so it is escaped and set in, and cannot pass for a line."""

    def format(self, record: logging.LogRecord) -> str:
        line = f"{_stamp(int(record.created))} {record.levelname:<7} {record.getMessage()}"
        if record.exc_info:
            line += "\n" + textwrap.indent(lines(self.formatException(record.exc_info)), "    ")
        return line


def start_logging() -> None:
    """Unless the app has set logging up itself."""
    ours = logging.getLogger("nextcall")
    if not ours.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(_Lines())
        logging.basicConfig(handlers=[handler])
    level = os.environ.get("NEXTCALL_LOG", "").upper()
    if level and level not in logging.getLevelNamesMapping():
        raise InvalidError(f"NEXTCALL_LOG={level} is no level; write INFO, WARNING or ERROR")
    ours.setLevel(level or ours.level or logging.INFO)
