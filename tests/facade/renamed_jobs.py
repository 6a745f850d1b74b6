"""A job that was called `index` in an earlier deploy."""

from nextcall import Fatal
from tests.kit import make_app, note, setting

app = make_app()
names = {"name": "reindex", "aliases": ["index"]} if setting("is_renamed") else {}


@app.job(**names)
def index(document: str, version: int):
    if version < 0:
        raise Fatal("no such version")
    note(document, version)
