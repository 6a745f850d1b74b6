import os
import subprocess

from nextcall import Call
from tests.kit import make_app, note, setting

app = make_app()
for number in range(setting("queues", 0)):
    app.queue(f"q{number}")


@app.agent(every="1d", isolated=True)
def agent() -> Call | None:
    note("agent")
    return None


@app.job(attempts=1)
def leave_a_program():
    subprocess.Popen(["sleep", "600"])
    os._exit(1)
