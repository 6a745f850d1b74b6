"""`nextcall dev`: runs the embedded server, a worker and the console.

The last two restart when the code changes.
"""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import watchfiles
from pydantic_core import to_json

from nextcall import embedded
from nextcall.app import App
from nextcall.base.errors import InvalidError, UnavailableError
from nextcall.base.log import log
from nextcall.base.processes import describe_exit, python_command, tethered
from nextcall.cli.console import listen
from nextcall.cli.loading import DEV_APP, DEV_DJANGO
from nextcall.client.links import DEV_UI
from nextcall.client.server import DEV_ADDRESS
from nextcall.console import TOKEN_VARIABLE
from nextcall.loading import DEFAULT_FILE, AppSource
from nextcall.worker.options import WorkerOptions

_TICK = 0.2


class DevConsole:
    """The console's process. We hold its socket, so a request waits through a restart."""

    def __init__(self, source: AppSource, port: int | None, *, usual_port: int) -> None:
        try:
            self._listener = listen("127.0.0.1", usual_port if port is None else port)
        except InvalidError:
            if port is not None:
                raise
            self._listener = listen("127.0.0.1", 0)  # Nobody asked for the usual one.
        self._source = source
        self._tether = ExitStack()
        given = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._token = given or secrets.token_hex(16)
        # A token of the user's own may be good elsewhere, so it is not printed.
        query = "" if given else f"?token={self._token}"
        self.link = f"http://127.0.0.1:{self._listener.getsockname()[1]}/{query}"

    def restart(self) -> None:
        self.stop()
        descriptor = self._listener.fileno()
        command = python_command(
            "nextcall.cli.console", to_json([self._source, descriptor]).decode()
        )
        environment = os.environ | {TOKEN_VARIABLE: self._token}
        self._tether.enter_context(tethered(command, env=environment, pass_fds=[descriptor]))

    def stop(self) -> None:
        self._tether.close()


class Dev:
    def __init__(
        self,
        app: App,
        source: AppSource,
        options: WorkerOptions | None,
        console: DevConsole | None,
        *,
        reloads: bool,
    ) -> None:
        """Without `options`, there is no worker."""
        self._app = app
        self._source = source
        self._options = options
        self._console = console
        # A worker that is meant to end by itself is not started again.
        self._reloads = reloads and bool(options and not options.drain and not options.time_limit)
        self._worker: subprocess.Popen[bytes] | None = None
        self._worker_tether = ExitStack()
        self._is_stopping = False
        # Whether a worker should be started as soon as none is running.
        self._wants_start = True

    def run(self, port: int, ui_port: int, program: str | None) -> int:
        """Serve until a signal comes, and return the exit status."""
        namespace, folder = self._app.temporal().server.namespace or "default", DEV_ADDRESS.parent
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stop())
        with ExitStack() as stack:
            serving = embedded.serving(folder, port, ui_port, program=program, namespace=namespace)
            server = stack.enter_context(serving)
            DEV_APP.write_text(self._source.spec)
            settings = os.environ.get("DJANGO_SETTINGS_MODULE", "")
            DEV_DJANGO.write_text(settings if self._source.uses_django else "")
            DEV_ADDRESS.write_text(f"127.0.0.1:{port}")
            DEV_UI.write_text(f"http://127.0.0.1:{ui_port}")
            stack.callback(DEV_ADDRESS.unlink, missing_ok=True)
            stack.callback(self._worker_tether.close)
            if self._console:
                stack.callback(self._console.stop)
                print(f"The console is at {self._console.link}")
            print(f"Temporal is on 127.0.0.1:{port}, and its UI at http://127.0.0.1:{ui_port}")
            for has_changed in self._ticks():
                if server.poll() is not None:
                    self._stop()
                    raise UnavailableError(
                        f"the embedded Temporal {describe_exit(server.returncode)}; "
                        f"see {folder / 'temporal.log'}"
                    )
                if (status := self._supervise_worker(has_changed)) is not None:
                    break
        return status or 0

    def _stop(self) -> None:
        """Pass each signal on. The first begins the worker's grace period, and a second ends it."""
        self._is_stopping = True
        if self._worker:
            self._worker.terminate()

    def _ticks(self) -> Iterator[bool]:
        """Yield several times a second, for ever, whether the app's files have changed."""
        if self._reloads:
            toml_files = {*self._app.registry.files, str(DEFAULT_FILE.resolve())}
            is_code = watchfiles.PythonFilter()  # It leaves out virtual environments and the like.
            for changes in watchfiles.watch(
                *_folders_of(self._app, self._source),
                # A filter here would hold back the ticks while any other file keeps changing.
                watch_filter=None,
                debounce=300,
                rust_timeout=int(1000 * _TICK),
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                yield any(path in toml_files or is_code(change, path) for change, path in changes)
        while True:
            yield False
            time.sleep(_TICK)

    def _supervise_worker(self, has_changed: bool) -> int | None:
        """Start or restart the worker. Return an exit status once `nextcall dev` should end."""
        worker = self._worker
        if has_changed and not self._wants_start and not self._is_stopping:
            log.info("the code has changed; restarting the worker")
            self._wants_start = True
            if worker:
                worker.terminate()
        if worker and worker.poll() is None:
            return None
        self._worker = None
        if self._is_stopping:
            return 0
        if self._wants_start:
            self._start_worker()
        elif worker and (not self._reloads or worker.returncode == 0):
            if worker.returncode >= 0:  # It has said why it ended.
                return worker.returncode
            log.error("the worker %s", describe_exit(worker.returncode))
            return 1
        elif worker:
            log.error(
                "the worker %s; it starts again when you save", describe_exit(worker.returncode)
            )
        return None

    def _start_worker(self) -> None:
        self._wants_start = False
        self._worker_tether.close()
        if self._console:
            self._console.restart()
        if self._options:
            settings = to_json([self._source, self._options]).decode()
            command = python_command("nextcall.cli.dev_worker", settings)
            self._worker = self._worker_tether.enter_context(tethered(command, patience=5))


def _folders_of(app: App, source: AppSource) -> set[Path]:
    """Return the folders of the app's TOML files, and those that its modules were imported from."""
    folders = {Path(file).parent for file in app.registry.files}
    names = {declared.fn.__module__ for declared in app.declared()}
    names.add(source.spec.partition(":")[0])
    for name in {str(name).partition(".")[0] for name in names} - {"nextcall"}:
        if file := getattr(sys.modules.get(name), "__file__", None):
            module = Path(file).resolve()
            folders.add(module.parent.parent if module.name == "__init__.py" else module.parent)
    own = {folder for folder in folders if not folder.is_relative_to(Path(sys.prefix).resolve())}
    return own or {Path.cwd()}
