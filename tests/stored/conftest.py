import pytest


@pytest.fixture
def shop(alone):
    alone.name = "shop"
    alone.server.start()
    alone.use("stored/unfinished_jobs.py")
    return alone
