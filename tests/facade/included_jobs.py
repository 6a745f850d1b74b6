"""A job whose last step is in a module that only a worker imports at its start."""

from datetime import date

from nextcall import Call
from tests.kit import make_app

app = make_app(include=["last_step"])

LAST_STEP = """
from datetime import date
from service import app

@app.job
def deadline() -> date:
    return date(2027, 1, 1)
"""


@app.job
def plan() -> Call[date]:
    from last_step import deadline

    return deadline()
