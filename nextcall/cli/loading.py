"""Turns the arguments of a command line into an app, a call or a time."""

import os
import sys
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from nextcall.base.errors import InvalidError
from nextcall.base.text import hint
from nextcall.base.tracebacks import describe
from nextcall.loading import DEFAULT_FILE, load_spec

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.calls.call import Call

AppOption = Annotated[
    str | None,
    Parameter(name="--app", env_var="NEXTCALL_APP", help="`module:attribute`, or a TOML file."),
]
JsonOption = Annotated[bool, Parameter(name="--json", help="Print JSON, for programs.")]
DryRun = Annotated[bool, Parameter(help="Only show what would change.")]

# `nextcall dev` leaves its app in this file, for other commands in the same folder.
DEV_APP = Path(".nextcall/app")
# If it ran under `manage.py`, this names the settings. The app has no jobs until Django is set up.
DEV_DJANGO = Path(".nextcall/django")


def find_spec(spec: str | None) -> str | None:
    if not spec and DEV_APP.exists():
        if DEV_DJANGO.exists() and (settings := DEV_DJANGO.read_text()):
            _set_up_django(settings)
        return DEV_APP.read_text()
    return spec or (str(DEFAULT_FILE) if DEFAULT_FILE.exists() else None)


def _set_up_django(settings: str) -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", settings)
    sys.path.insert(0, os.getcwd())
    try:
        import_module("django").setup()
    except Exception as error:  # The settings may rely on anything that `manage.py` does first.
        raise InvalidError(
            f"cannot set Django up ({describe(error)}); run this as `manage.py nextcall`"
        ) from None


def require_spec(given: str | None) -> str:
    spec = find_spec(given)
    if spec is None:
        raise InvalidError("no app: pass --app module:attribute or FILE.toml, or set NEXTCALL_APP")
    return spec


def load_app(given: str | None) -> "App":
    return load_spec(require_spec(given))


def parse_call(app: "App", text: str) -> "Call":
    """Parse a call in Python's syntax, or in PHP's for a PHP agent.

    If the app has any declarations, an unknown name is refused.
    """
    from nextcall.calls.call import Call, parse

    registry, name = app.registry, text.partition("(")[0].strip()
    found = registry.find(name)
    is_php = "::" in name or "\\" in name or text.rstrip().endswith(";")
    if "(" in text and (found.fn.__module__ == "nextcall.targets.bitrix" if found else is_php):
        from nextcall.targets import php

        data = php.parse_call(text)
        call = Call(data.name, *data.args)
    else:
        call = parse(text.rstrip().removesuffix(";"))
    if not registry.find(call.name) and (registry.functions or registry.finders):
        advice = "; allow it in [bitrix] agents" if is_php else hint(call.name, registry.functions)
        raise InvalidError(f"the app {app.name!r} declares no {call.name!r}{advice}")
    return call


def parse_time(text: str | None, option: str, tz: str | None = None) -> datetime | None:
    from nextcall.model.crons import crontimes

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
