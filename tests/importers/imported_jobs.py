"""The Python agent that takes over the imported row `f();`."""

from nextcall import Call
from tests.kit import make_app

app = make_app()


@app.agent(every=1)
def f() -> Call:
    return f()
