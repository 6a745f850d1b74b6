import pytest

from tests.servers.choice import CLOUD, temporal_server


@pytest.fixture(scope="module")
def temporal(request, tmp_path_factory):
    """A server that is set up like Temporal Cloud, with the test module's `SETTINGS` on top."""
    settings = (*CLOUD, *getattr(request.module, "SETTINGS", ()))
    with temporal_server(tmp_path_factory.mktemp("temporal"), *settings) as server:
        yield server


@pytest.fixture
def s(service):
    return service.use("cluster/jobs.py")
