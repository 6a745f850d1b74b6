import pytest

from tests.support import CLUSTER, Temporal


@pytest.fixture(scope="module")
def temporal(request, tmp_path_factory):
    """The cluster profile, with the test module's `SETTINGS` on top of it."""
    settings = (*CLUSTER, *getattr(request.module, "SETTINGS", ()))
    last_of_each = {setting.partition("=")[0]: setting for setting in settings}
    with Temporal(tmp_path_factory.mktemp("temporal"), tuple(last_of_each.values())) as server:
        yield server


@pytest.fixture
def s(service):
    return service.use("cluster/jobs.py")
