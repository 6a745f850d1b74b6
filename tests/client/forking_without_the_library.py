"""The SDK's native library is not where the fork fix looks for it, as after a change in the SDK."""

import os

from nextcall import Call, UnavailableError
from nextcall.client import forks
from tests.kit import make_app

forks._LIBRARY = "temporalio.elsewhere"
app = make_app()
app.add(Call("work"))
if pid := os.fork():
    os.waitpid(pid, 0)
    app.add(Call("work"))
else:
    try:
        app.add(Call("work"))
    except UnavailableError as error:
        print(error)
