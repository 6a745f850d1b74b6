"""Temporal's real server on PostgreSQL, set up as `deploy/compose.yaml` says.

The settings, the variables and the commands all come from that file. Only the hosts, the ports and
the paths differ, because there are no containers here.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import yaml

from nextcall.base.processes import tethered
from tests.servers import postgres
from tests.servers.ports import free_port, is_listening
from tests.waiting import until

DEPLOY = Path(__file__).parents[2] / "deploy"
_SERVICES = ("FRONTEND", "HISTORY", "MATCHING", "WORKER")
_PASSWORD = "only-for-tests"


def missing_programs():
    missing = [name for name in ("temporal-server", "temporal-sql-tool") if not shutil.which(name)]
    return missing + ([] if postgres.find_program("initdb") else ["PostgreSQL's initdb"])


def compose_services():
    text = (DEPLOY / "compose.yaml").read_text()
    text = text.replace("${POSTGRES_PASSWORD:?choose a password for PostgreSQL}", _PASSWORD)
    return yaml.safe_load(text.replace("$$", "$"))["services"]


def _environment(home, variables):
    """The `temporal` program is beside Python, and none of the developer's settings may count."""
    path = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
    return {"PATH": path, "HOME": str(home)} | variables


class Node:
    """One `temporal-server` process, which runs all four of Temporal's services."""

    def __init__(self, log):
        self.log = log
        kinds = ("GRPC", "MEMBERSHIP")
        names = [f"{service}_{kind}_PORT" for service in _SERVICES for kind in kinds]
        self._ports = {name: str(free_port()) for name in (*names, "FRONTEND_HTTP_PORT")}
        self.port = int(self._ports["FRONTEND_GRPC_PORT"])
        self.address = f"127.0.0.1:{self.port}"
        self.variables = {}
        self.process = None
        self._stack = ExitStack()

    def launch(self):
        environment = _environment(self.log.parent, self.variables | self._ports)
        with self.log.open("ab") as log:
            running = tethered(
                ["temporal-server", "start"], env=environment, stdout=log, stderr=log
            )
            self.process = self._stack.enter_context(running)

    def wait_until_up(self):
        until(lambda: self.process.poll() is not None or is_listening(self.port), 120)
        assert self.process.poll() is None, self.log.read_text()[-3000:]

    def start(self):
        self.launch()
        self.wait_until_up()

    def stop(self):
        self.process.terminate()
        self.process.wait(120)
        self._stack.close()

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self._stack.close()


class Cluster:
    """Its nodes can be killed, and started again on the same database.

    `settings` go on top of the shipped ones, and `variables` on top of the Compose file's. Unless
    it is `durable`, PostgreSQL does not wait for the disk.
    """

    def __init__(self, folder, settings=(), *, nodes=1, durable=False):
        self.folder, self.settings = folder, settings
        self.variables = {}
        # For the `temporal` program, which creates the namespace.
        self.client_variables = {}
        self.nodes = [Node(folder / f"node-{number}.log") for number in range(nodes)]
        self.port, self.address = self.nodes[0].port, self.nodes[0].address
        self.database = None
        self._durable = durable
        self._compose = compose_services()

    @property
    def process(self):
        return self.nodes[0].process

    def start(self):
        if is_new := self.database is None:
            self.folder.mkdir(exist_ok=True)
            self._create_database()
        for node in self.nodes:
            node.variables = self._server_variables()
            node.launch()
            if (
                is_new
            ):  # Nodes that start together on an empty database race to describe the cluster.
                node.wait_until_up()
        for node in self.nodes:
            node.wait_until_up()
        self._run("namespace", {"TEMPORAL_ADDRESS": self.address} | self.client_variables)
        return self

    def kill(self):
        for node in self.nodes:
            node.kill()

    def delete_tasks(self):
        """Empty the backlog of every task queue, while the server is down."""
        self.database.execute("DELETE FROM tasks; DELETE FROM tasks_v2", "temporal")

    def close(self, *_):
        self.kill()
        if self.database:
            self.database.close()

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self.close)
            self.start()
            stack.pop_all()
        return self

    __exit__ = close

    def _create_database(self):
        service = self._compose["postgres"]
        options = service["command"][1:] + ([] if self._durable else ["-c", "fsync=off"])
        user = service["environment"]["POSTGRES_USER"]
        self.database = postgres.Postgres(user, _PASSWORD, options)
        self.database.create()
        self.database.start()
        here = f"--ep 127.0.0.1 -p {self.database.port}"
        (script,) = self._compose["schema"]["command"]
        self._compose["schema"]["command"] = [script.replace("--ep postgres -p 5432", here)]
        self._run("schema", {})

    def _run(self, name, variables):
        service = self._compose[name]
        done = subprocess.run(
            service["entrypoint"] + service["command"],
            env=_environment(self.folder, service["environment"] | variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

    def _server_variables(self):
        here = {
            "POSTGRES_SEEDS": "127.0.0.1",
            "DB_PORT": str(self.database.port),
            "BIND_ON_IP": "127.0.0.1",
            "DYNAMIC_CONFIG_FILE_PATH": str(self._settings_file()),
        }
        return self._compose["temporal"]["environment"] | here | self.variables

    def _settings_file(self):
        shipped = DEPLOY / "temporal-settings.yaml"
        if not self.settings:
            return shipped
        merged = yaml.safe_load(shipped.read_text())
        for name, _, value in (setting.partition("=") for setting in self.settings):
            merged[name] = [{"value": yaml.safe_load(value)}]
        (path := self.folder / "settings.yaml").write_text(yaml.safe_dump(merged))
        return path
