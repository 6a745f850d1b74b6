"""Jobs for an operator to pause, look back on and run again."""

import time
from datetime import date

from nextcall import Call, Fatal, Retry, current
from tests.kit import first_time, hold, is_open, make_app, note

app = make_app()
app.queue("single", limit=1)
if is_open("later-deploy"):
    app.queue("new")


@app.job(queue="mail")
def send_mail(to: str) -> str:
    note("mail", to, current().attempt)
    return f"sent to {to}"


@app.job(queue="mail")
def send_slowly(number: int) -> None:
    note("slowly", number, time.time())
    time.sleep(0.05)


@app.job(queue="single")
def take_a_turn(number: int) -> None:
    note("turn", number)
    hold()


@app.job
def resize(path: str) -> None:
    note("resize", path)


@app.job(attempts=3, backoff="0.05s")
def charge(order: int) -> int:
    if current().attempt == 1:
        raise OSError("the bank is closed")
    if first_time(f"retry-{order}"):
        raise Retry(after=0.05)
    return order * 100


@app.job(attempts=1)
def deliver(user: int) -> None:
    if not is_open("mended"):
        raise OSError("connection refused") if user % 10 else LookupError(f"no user {user}")
    note("delivered", user)


@app.agent(every="1h", queue="mail")
def digest(tenant: int) -> Call:
    note("digest", tenant, current().scheduled_at.isoformat())
    return digest(tenant)


@app.agent(every="1h")
def migrate(step: int = 0) -> Call:
    if step == 40:
        raise Fatal("row 40 is broken")
    return migrate(step + 1).after(0)


@app.agent(every="1d")
def report() -> Call:
    run = current()
    note("report", run.scheduled_at.isoformat(), run.attempt, run.run_key)
    if run.scheduled_at.date() != date(2026, 3, 3) and not is_open("mended"):
        raise OSError("the printer is jammed")
    return report()


@app.agent(every="0.01s")
def count(number: int = 0) -> Call | None:
    return count(number + 1) if number < 59 else None


@app.cron("0 3 * * *", tz="Europe/Berlin", queue="mail", missed="skip")
def invoice() -> str:
    note("invoice", current().scheduled_at.isoformat())
    return "12 invoices"
