import compileall
import os

# Lets a killed worker's runs come back sooner than by default.
os.environ.setdefault("NEXTCALL_LOST_AFTER", "6")
# Temporal's server then collects its garbage less often, which saves CPU time.
os.environ.setdefault("GOGC", "400")

import pytest
from hypothesis import settings

from tests.support import LIMITS, ROOT, SETTINGS, Service, Temporal

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Processes under test write no bytecode, so each of them would compile the package anew."""
    if not hasattr(session.config, "workerinput"):  # Once, and not in each of xdist's workers.
        compileall.compile_dir(ROOT / "nextcall", quiet=2)


@pytest.fixture(scope="session", autouse=True)
def only_our_servers():
    """No test may reach a Temporal that the developer has configured."""
    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "NEXTCALL_APP"))]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    with Temporal(tmp_path_factory.mktemp("temporal"), (*SETTINGS, *LIMITS)) as server:
        yield server


@pytest.fixture
def service(temporal, tmp_path):
    service = Service(tmp_path, temporal.address)
    yield service
    service.close()


@pytest.fixture
def alone(tmp_path):
    """A service whose server the test starts, and may kill."""
    server = Temporal(tmp_path / "temporal")
    service = Service(tmp_path, server.address)
    service.server = server
    yield service
    service.app = None
    service.close()
    if hasattr(server, "process"):
        server.kill()
