"""A worker whose answers to Temporal wait for the gate `answer`."""

import asyncio

from nextcall.activities import dispatch
from tests.kit import is_open, make_app, note

app = make_app()
send = dispatch._send


async def send_late(task, answer):
    note("answering", type(answer).__name__)
    while not is_open("answer"):
        await asyncio.sleep(0.02)
    await send(task, answer)


dispatch._send = send_late


@app.job
def mail() -> None: ...
