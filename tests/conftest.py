import compileall
import gc
import os
import signal

# Lets a killed worker's runs come back sooner than by default.
os.environ.setdefault("NEXTCALL_LOST_AFTER", "6")
# Temporal's server then collects its garbage less often, which saves CPU time.
os.environ.setdefault("GOGC", "400")
# Looking for plugins reads the metadata of every installed package, in every process.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")

import pytest
from hypothesis import settings

from tests.servers.choice import IS_REAL, LIMITS, describe, temporal_server
from tests.servers.development import DevelopmentServer
from tests.servers.ports import free_port
from tests.support import ROOT, Service

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """A shell ignores Ctrl-C in what it starts with `&`, and our processes would inherit that."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header():
    return f"server: {describe()}"


def pytest_sessionstart(session):
    """Processes under test write no bytecode, so each of them would compile the package anew."""
    if not hasattr(session.config, "workerinput"):  # Once, and not in each of xdist's workers.
        compileall.compile_dir(ROOT / "nextcall", quiet=2)


def pytest_itemcollected(item):
    if {"temporal", "alone"} & set(item.fixturenames):
        item.add_marker("server")


def pytest_collection_modifyitems(config, items):
    """Start the long tests early, so that the run does not end with one of them alone.

    xdist gives each of its workers an equal stretch of the list. We deal the long tests out to the
    beginnings of those stretches.
    """
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    long = [item for item in items if is_long(item)]
    short = [item for item in items if not is_long(item)]
    total, items[:] = len(items), []
    for worker in range(workers):
        own = long[worker::workers]
        room = max((total - len(items)) // (workers - worker) - len(own), 0)
        items += own + short[:room]
        del short[:room]


def pytest_collection_finish():
    """The garbage collector need not look through all the test modules' imports again and again."""
    gc.freeze()


def is_long(item):
    """A test that needs a timeout of its own is long too."""
    return any(marker.name in ("long", "timeout") for marker in item.iter_markers())


@pytest.fixture(scope="session", autouse=True)
def only_our_servers():
    """No test may reach a Temporal that the developer has configured."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "NEXTCALL_APP"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    """The server that the tests of this process share."""
    limits = () if IS_REAL else LIMITS
    with temporal_server(tmp_path_factory.mktemp("temporal"), *limits) as server:
        yield server


@pytest.fixture
def service(temporal, tmp_path):
    """A service on the shared server."""
    service = Service(tmp_path, temporal.address)
    yield service
    service.close()


@pytest.fixture
def offline(tmp_path):
    """A service with no server at its address, for `app.testing()`."""
    service = Service(tmp_path, f"127.0.0.1:{free_port()}")
    yield service
    service.app = None
    service.close()


@pytest.fixture
def alone(request, tmp_path):
    """A service whose server the test starts, and may kill."""
    is_embedded = request.node.get_closest_marker("embedded")
    server = (DevelopmentServer if is_embedded else temporal_server)(tmp_path / "temporal")
    service = Service(tmp_path, server.address)
    service.server = server
    yield service
    service.app = None
    service.close()
    service.server.close()
