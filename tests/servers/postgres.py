"""A PostgreSQL of its own for a test's Temporal."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg

from nextcall.base.processes import tethered
from tests.servers.ports import free_port
from tests.waiting import until

# PostgreSQL refuses to run as root.
_AS_OWNER = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}


def find_program(name):
    """Debian keeps the server's programs off PATH."""
    debians = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debians]))


class Postgres:
    def __init__(self, user, password, options):
        self.port = free_port()
        self._user, self._password, self._options = user, password, options
        # The folders of pytest are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="nextcall-postgres."))
        self._stack = ExitStack()
        self._process = None

    def create(self):
        if _AS_OWNER:
            shutil.chown(self._folder, "postgres")
        (self._folder / "password").write_text(self._password)
        command = [find_program("initdb"), "--pgdata", self._folder / "data", "--no-sync"]
        command += ["--username", self._user, "--pwfile", self._folder / "password"]
        command += ["--auth", "scram-sha-256", "--encoding", "UTF8"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **_AS_OWNER)

    def start(self):
        command = [find_program("postgres"), "-D", self._folder / "data", *self._options]
        command += ["-h", "127.0.0.1", "-p", str(self.port), "-k", self._folder]
        with (self._folder / "log").open("ab") as log:
            self._process = self._stack.enter_context(tethered(command, stderr=log, **_AS_OWNER))
        is_ready = [find_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        until(lambda: subprocess.run(is_ready).returncode == 0)

    def crash(self):
        """Stop it without a checkpoint, so that the next start must recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        self._stack.close()

    def query(self, sql, database="temporal"):
        with self._connect(database) as connection:
            return connection.execute(sql).fetchall()

    def execute(self, sql, database="postgres"):
        with self._connect(database) as connection:
            connection.execute(sql)

    def _connect(self, database):
        place = {"host": "127.0.0.1", "port": self.port, "dbname": database}
        return psycopg.connect(**place, user=self._user, password=self._password)

    def close(self):
        if self._process and self._process.poll() is None:
            self.crash()
        shutil.rmtree(self._folder, ignore_errors=True)
