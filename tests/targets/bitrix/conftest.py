import os
import shutil

import pytest

from tests.targets.bitrix.stand_in import Site, has_mysqli


@pytest.fixture
def bitrix(tmp_path):
    """The stand-in site, with no database."""
    if not shutil.which("php"):
        pytest.skip("no php on PATH")
    site = Site(tmp_path / "site")
    yield site
    site.close()


@pytest.fixture
def shop(bitrix):
    """The stand-in site, with an empty `b_agent`."""
    if "TEST_MARIADB_PORT" not in os.environ or not has_mysqli():
        pytest.skip("no MariaDB: set TEST_MARIADB_PORT and install php-mysql, as .ci/run does")
    bitrix.create_database(int(os.environ["TEST_MARIADB_PORT"]))
    return bitrix
