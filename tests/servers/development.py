"""Temporal's development server, which is the one that `nextcall dev` runs."""

import sqlite3
from contextlib import ExitStack, closing

from nextcall import embedded
from tests.servers.ports import free_port

# Not waiting for the disk is quicker. A killed server still loses nothing, as the machine stays up.
PRAGMAS = (*embedded.PRAGMAS, "synchronous=OFF")


class DevelopmentServer:
    """It can be killed, and started again on the same data."""

    def __init__(self, folder, settings=embedded.SETTINGS):
        self.folder, self.settings, self.port = folder, settings, free_port()
        self.ui_port = None
        self.address = f"127.0.0.1:{self.port}"
        self.process = None
        self._stack = ExitStack()

    def start(self):
        last_of_each = {setting.partition("=")[0]: setting for setting in self.settings}
        settings = tuple(last_of_each.values())
        serving = embedded.serving(
            self.folder, self.port, self.ui_port, settings=settings, pragmas=PRAGMAS
        )
        self.process = self._stack.enter_context(serving)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self._stack.close()

    def delete_tasks(self):
        """Empty the backlog of every task queue, while the server is down."""
        with closing(sqlite3.connect(self.folder / "temporal.db")) as database:
            database.executescript("DELETE FROM tasks; DELETE FROM tasks_v2")

    def close(self, *_):
        if self.process:
            self.kill()

    __enter__, __exit__ = start, close
