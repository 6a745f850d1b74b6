"""A small service, for the tests of how its entries are stored."""

from nextcall import Call
from tests.kit import first_time, make_app, note

app = make_app()


@app.agent(every="1h")
def sync(shop: str = "") -> Call:
    return sync(shop)


@app.job(attempts=1)
def fail():
    note("failed")
    raise OSError("down")


@app.job(attempts=1)
def fail_once(number: int):
    if first_time(number):
        raise OSError("down")
    note("worked", number)
