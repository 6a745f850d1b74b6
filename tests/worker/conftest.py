import pytest

from tests.worker.unruly import Unruly


@pytest.fixture
def unruly(service):
    return Unruly(service)
