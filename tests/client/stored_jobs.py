"""The service that `test_odd_records.py` runs."""

from nextcall import Call
from tests.kit import make_app, note

app = make_app()


@app.agent(every="1h")
def sync(shop: str = "") -> Call:
    return sync(shop)


@app.job(attempts=1)
def fail():
    note("failed")
    raise OSError("down")
