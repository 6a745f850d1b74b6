"""Only type-checked. `mypy --strict` fails on an ignore that is not needed, so each is a test."""

from typing import assert_type

from nextcall import App, Call, Entry, Ran

app = App("shop")


@app.agent(every="1h")
def sync(shop: str, cursor: int = 0) -> Call | None:
    if cursor:
        return sync(shop, "next")  # type: ignore[arg-type]
    return sync(shop, cursor + 1).after("5s")


@app.agent(every=0)
async def reindex(after_id: int = 0) -> Call:
    return reindex(after=after_id)  # type: ignore[call-arg]


@app.agent(every="1h")  # type: ignore[type-var]
def returns_text() -> str:
    return "sync()"


@app.job
def bare(to: str) -> int:
    return 1


@app.cron("@daily", missed="never")  # type: ignore[arg-type]
def tidy() -> None: ...


assert_type(app.add(sync("a"), group="g", delay="1m"), str)
assert_type(app.get(sync("a")), Entry | None)
assert_type(app.list(state="paused"), list[Entry])
assert_type(bare.fn("a"), int)
app.add(sync(7))  # type: ignore[arg-type]
app.add(sync())  # type: ignore[call-arg]
app.add(sync)  # type: ignore[arg-type]
app.add(bare("a"), evry="1h")  # type: ignore[call-arg]


@app.job(expires="3d", max_backoff="6h")
async def measure(path: str) -> float:
    return 1.5


@app.on_add
def request_id() -> dict[str, str]:
    return {"request": "7"}


assert_type(app.run(bare("a"), timeout="10s"), int)
assert_type(app.run(measure("a").after("1s")), float)
assert_type(app.wait("id", timeout=60), Entry)
assert_type(app.batch((bare(to) for to in "ab"), then=measure("a"), key=7), str)
assert_type(app.runs("id", last=3), list[Ran])
app.add(bare("a"), key="a", if_exists="replace")
app.add(bare("a"), key="a", if_exists="update")  # type: ignore[arg-type]
app.batch([], then=measure)  # type: ignore[arg-type]


async def in_a_view() -> None:
    assert_type(await app.aio.run(bare("a")), int)
    assert_type(await app.aio.run(measure("a")), float)
    assert_type(await app.aio.wait("id"), Entry)
    assert_type(await app.aio.batch([bare("a")]), str)
    assert_type(await app.aio.add(reindex()), str)
    assert_type(await app.aio.get("id"), Entry | None)
    await app.aio.add(reindex("0"))  # type: ignore[arg-type]
