"""A job that was called `index` in an earlier deploy."""

from tests.kit import make_app, note, setting

app = make_app()
names = {"name": "reindex", "aliases": ["index"]} if setting("is_renamed") else {}


@app.job(**names)
def index(document: str, version: int):
    note(document, version)
