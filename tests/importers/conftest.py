import pytest

from nextcall.importers import formats
from nextcall.importers.preview import Hints


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **hints):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return formats.read(tmp_path / "file", Hints(**{"tz": "Europe/Moscow"} | hints))

    return read
