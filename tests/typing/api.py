"""Only type-checked. `mypy --strict` fails on an ignore that is not needed, so each is a test."""

from typing import assert_type

from nextcall import App, Call, Entry, Message, Ran, current

app = App("shop")


@app.agent(every="1h")
def sync(shop: str, cursor: int = 0) -> Call | None:
    if cursor:
        sync(shop, "next")  # type: ignore[call-overload]
    return sync(shop, cursor + 1).after("5s")


@app.agent(every=0)
async def reindex(after_id: int = 0) -> Call:
    reindex(after=after_id)  # type: ignore[call-overload]
    return reindex(after_id).on("changed", timeout="1h")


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
app.add(sync(7))  # type: ignore[call-overload]
app.add(sync())  # type: ignore[call-overload]
app.add(bare(7))  # type: ignore[arg-type]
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
    await app.aio.add(reindex("0"))  # type: ignore[call-overload]


@app.job(fatal_on=(ValueError, KeyError), retry_on=OSError)
def download(doc: int) -> Call[str]:
    if doc:
        return bare("a")  # type: ignore[return-value]
    return ocr(doc)


@app.job
async def ocr(doc: int) -> Call[str] | str:
    return "cached" if doc else publish(doc).after("1m")


@app.job
async def publish(doc: int) -> str:
    return "done"


@app.job
def maybe(doc: int) -> Call[int] | None:
    return bare("a") if doc else None


@app.on_add
def name_of(call: Call) -> dict[str, str]:
    return {"name": call.name}


@app.on_add
def tenant_of(call: Call, group: str | None) -> dict[str, str]:
    return {"tenant": group or ""}


assert_type(app.run(download(7)), str)
assert_type(app.run(ocr(7)), str)
assert_type(app.run(maybe(7)), int | None)
assert_type(download.fn(7), Call[str])
download.delay(7)  # type: ignore[attr-defined]
App("shop", defaults={"attempts": 1, "timeout": "1h"})
App("shop", defaults={"atempts": 1})  # type: ignore[arg-type]


@app.job
def order(id: int) -> Call[int]:
    assert_type(current().message, Message | None)
    assert_type(current().is_last_attempt, bool)
    current().progress(2, 4, note="OCR")
    bare("a").on(7)  # type: ignore[arg-type]
    return bare("a").on("paid", "cancelled", timeout="3d")


app.send(order(7), "paid", {"cents": 900}, key=7)
app.send("id", 7)  # type: ignore[arg-type]
app.add(bare("a"), key="a", if_exists="append")


async def in_another_view() -> None:
    assert_type(await app.aio.run(download(7)), str)
    await app.aio.send("id", "paid", data=1)
