"""Loads an app from its spec, `module:attribute` or a TOML file, here or in a new process."""

import os
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nextcall.base.errors import InvalidError

if TYPE_CHECKING:
    from nextcall.app import App

DEFAULT_FILE = Path("nextcall.toml")


@dataclass(frozen=True)
class AppSource:
    """What a new process needs to know, to load the app just as this one does."""

    spec: str
    folder: str
    argv: list[str]
    # The script that started us, such as `manage.py`. Importing it may set things up.
    script: str | None
    uses_django: bool
    # The port of the server that `nextcall dev` runs.
    embedded_port: int | None = None

    @classmethod
    def here(cls, spec: str, embedded_port: int | None = None) -> "AppSource":
        """Describe this process. Call it before the app is loaded."""
        if _importing_script:
            raise InvalidError(
                "each job process imports the script that starts the worker; "
                'start it under `if __name__ == "__main__":`'
            )
        main = sys.modules["__main__"]
        script = None if main.__spec__ else getattr(main, "__file__", None)
        script = os.path.abspath(script) if script and os.path.isfile(script) else None
        django = sys.modules.get("django.apps")
        uses_django = bool(django and django.apps.ready)
        return cls(spec, os.getcwd(), sys.argv, script, uses_django, embedded_port)

    def prepare_process(self) -> None:
        """Put a new process into the state that the first one had when it called `here`."""
        from multiprocessing.spawn import import_main_path

        os.chdir(self.folder)
        sys.argv = self.argv
        if self.script:
            _importing_script.append(self.script)
            import_main_path(self.script)
            _importing_script.clear()
        if self.uses_django:
            import_module("django").setup()

    def load(self) -> "App":
        app = load_spec(self.spec)
        if self.embedded_port:
            app.temporal().server.use_embedded(self.embedded_port)
        return app


_importing_script: list[str] = []


def is_toml(spec: str) -> bool:
    return spec.lower().endswith(".toml")


def load_spec(spec: str) -> "App":
    from nextcall.app import App

    if is_toml(spec):
        document, path = _read_toml(spec), Path(spec)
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
    if DEFAULT_FILE.exists() and _read_toml(DEFAULT_FILE).get("app") == spec:
        app.load(DEFAULT_FILE)
    return app


def _read_toml(path: str | Path) -> dict[str, Any]:
    from nextcall.targets import file  # It is slow to import, and many apps have no such file.

    return file.read(path)


def _import(spec: str, folder: Path) -> "App":
    from nextcall.app import App, import_users_module

    name, _, attribute = spec.partition(":")
    if name.endswith(".py"):
        folder, name = (folder / name).parent, Path(name).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    app = getattr(import_users_module(name), attribute or "app", None)
    if not isinstance(app, App):
        raise InvalidError(
            f"{name} has no App named {attribute or 'app'!r}; write module:attribute"
        )
    app.import_included()
    return app
