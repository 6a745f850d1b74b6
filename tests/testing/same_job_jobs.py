"""Jobs whose keys are used again, and jobs that would never end."""

from dataclasses import asdict
from typing import Annotated

from pydantic import AfterValidator, FutureDatetime

from nextcall import Call, Fatal, Retry, current
from tests.kit import first_time, is_open, make_app, note

app = make_app()


@app.job(attempts=2, backoff=0.05)
def poll(round: int, last: int) -> int:
    note("poll", round)
    if round < last:
        app.add(poll(round + 1, last), key="status")
    if round == 1 and first_time("a failure after the add"):
        raise OSError("down")
    return round


@app.job
def echo(text: str) -> str:
    return text


@app.job
def replace_echo(text: str) -> None:
    app.add(echo(text), key="echo", if_exists="replace")


@app.job
def echo_later(text: str) -> Call[str]:
    """At first its next step waits for long, and a replacement's does not."""
    if first_time("echo later"):
        app.add(replace_echo_later(text), delay=1)
        return echo("too late").after("1h")
    return echo(text.upper())


@app.job
def replace_echo_later(text: str) -> None:
    app.add(echo_later(text), key="echo", if_exists="replace")


@app.job(attempts=1)
def wait_for_another() -> str:
    return app.run(echo("inner"))


@app.job(attempts=1)
async def await_another() -> str:
    return await app.aio.run(echo("inner"))


@app.agent(every="1h")
def once(label: str = "first") -> Call | None:
    return None


@app.agent(every="1h")
def refused_agent() -> Call | None:
    raise Fatal("refused")


@app.job
def refused_job() -> None:
    raise Fatal("refused")


@app.on_stop
def add_the_agent_anew(entry) -> None:
    if entry.name == "once" and first_time("added anew"):
        app.add(once("second"), delay="1h")


@app.job(backoff="10s")
def keep_retrying(after: str | None = None) -> None:
    raise Retry(after)


@app.agent(every="1d")
def keep_retrying_agent() -> Call | None:
    raise Retry


@app.job
def remind(at: FutureDatetime) -> None: ...


def _must_exist(name: str) -> str:
    if is_open("deleted"):
        raise ValueError("there is no such file")
    return name


@app.job(attempts=2, backoff=0.05)
def convert(name: Annotated[str, AfterValidator(_must_exist)]) -> None: ...


@app.job(attempts=1)
def member(number: int) -> None:
    if not is_open("fixed"):
        raise OSError("down")
    if number == 0:
        note("member began")
        if not is_open("slow member"):
            raise Retry(after=0.2)
    note("member", number)


@app.job
def gate(number: int) -> None:
    if not is_open("last"):
        raise Retry(after=0.2)


@app.job
def then() -> None:
    counts = asdict(current().batch)
    note("then", {name: count for name, count in counts.items() if count and name != "id"})
