"""Jobs that go on: with further steps, after a message, or behind others with their key."""

import os
import signal

from nextcall import Call, Fatal, Retry, current
from nextcall.model.jobs.heartbeats import JobHeartbeat
from tests.kit import first_time, hold, is_open, make_app, note

app = make_app()


@app.on_add
def who_added(call):
    return {"added": call.name}


@app.on_stop
def stopped(entry):
    note("stopped", entry.name, entry.state)


def note_step(doc):
    run = current()
    note(
        "step",
        doc,
        run.name,
        run.queue,
        run.attempt,
        run.id,
        run.run_key,
        run.group,
        dict(run.headers),
    )


@app.job(attempts=1)
def download(doc: int, then_wait: float = 0) -> Call[str]:
    note_step(doc)
    return ocr(doc).after(then_wait)


@app.job(queue="heavy", attempts=2, backoff=0.05)
async def ocr(doc: int) -> Call[str] | str:
    note_step(doc)
    if doc < 0 and not is_open("mended"):
        raise OSError("the scanner is down")
    return publish(doc)


@app.job(queue="heavy")
def publish(doc: int) -> str:
    note_step(doc)
    return f"text of {doc}"


@app.job
def count_down(left: int, wait: float = 0) -> Call[None] | None:
    note("left", left)
    return count_down(left - 1, wait).after(wait) if left else None


@app.job
def relay_race(doc: int, leg: int) -> Call[None] | None:
    note("leg", doc, leg)
    if leg == 1:
        note("holding")
        hold()
    return relay_race(doc, leg + 1) if leg < 2 else None


if os.environ.get("DIE_BEFORE_PUT_BACK"):
    JobHeartbeat.put_back = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


@app.job
def report() -> None:
    batch = current().batch
    note("batch", batch.finished, batch.dead)


@app.job
def order(id: int, timeout: float | None = None) -> Call[list | None]:
    if not is_open("orders"):
        raise Retry(0.05)
    if id < 0 and not is_open("mended"):
        raise Fatal("no such order")
    return decide(id).on("paid", "cancelled", timeout=timeout)


@app.job(backoff=0.05)
def decide(id: int) -> list | None:
    message = current().message
    note("decide", message and message.name)
    if first_time(f"decide {id}"):
        raise OSError("down")
    return message and [message.name, message.data]


@app.agent(every="1h")
def listen(timeout: float | None = None) -> Call | None:
    message = current().message
    note("heard", message and message.data)
    if message and message.data == "fail" and first_time("fail"):
        raise OSError("down")
    return (
        None if message and message.name == "stop" else listen().on("say", "stop", timeout=timeout)
    )


@app.job(attempts=3, backoff=0.05)
def deliver(endpoint: str, event: int, how: str = "") -> Call[int] | int:
    if how == "flaky" and first_time(f"{endpoint} {event}"):
        raise OSError("down")
    if how == "dies" and not is_open("mended"):
        raise Fatal("gone")
    if how == "waits":
        raise Retry("1d")
    if how == "holds":
        note("holding")
        hold()
    if how == "steps":
        return confirm(endpoint, event)
    note(endpoint, event)
    return event


@app.job
def outdate(key: str, how: str) -> None:
    """Replaces itself while it runs, and then finishes or dies."""
    if how == "newer":
        note(key, 2)
    else:
        app.add(outdate(key, "newer"), key=key, if_exists="replace")
    if how == "dies":
        raise Fatal("gone")


@app.job(queue="heavy")
def confirm(endpoint: str, event: int) -> int:
    note(endpoint, event)
    return event


@app.job
def start_an_agent() -> Call:
    return listen()


@app.job(fatal_on=KeyError, retry_on=(OSError, LookupError), attempts=2, backoff=0.05)
def fail_with(name: str) -> None:
    note("attempt", name, current().is_last_attempt, str(current().call))
    current().progress(1, 2, note="half way")
    raise {"KeyError": KeyError, "OSError": OSError, "ValueError": ValueError}[name]


@app.job
def report_later() -> Call[None]:
    return report().after("1h")
