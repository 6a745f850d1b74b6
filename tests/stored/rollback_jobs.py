"""Two versions of one agent. The later one has a parameter more."""

from nextcall import Call
from tests.kit import is_open, make_app

app = make_app()

if is_open("later release"):

    @app.agent(every="1h")
    def sync(n: int = 0, added: str = "") -> Call:
        return sync(n + 1)

else:

    @app.agent(every="1h")
    def sync(n: int = 0) -> Call:
        return sync(n + 1)
