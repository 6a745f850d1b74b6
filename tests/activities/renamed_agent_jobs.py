"""A later release of `agent_jobs.py`: `weekly` has a new name, interval and parameter."""

from nextcall import Call
from tests.kit import make_app, note

app = make_app()


@app.agent(every="1d", aliases=["weekly"])
def daily(shop: str = "a", n: int = 0, added: str = "new") -> Call:
    note(added, n)
    return daily(shop, n + 1)
