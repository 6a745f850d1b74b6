"""A small shop, with one of everything. `make demo` runs it."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path

from nextcall import App, Call, Fatal, current

SHOPS = ("berlin", "lisbon", "tokyo")
PRODUCTS = 600_000


def install() -> Iterator[None]:
    """Runs as each job process starts. Adding an agent that is there makes no second one."""
    for shop in SHOPS:
        app.add(sync_orders(shop), group=shop)
    if app.get(agent007()) is None:  # Adding one that has finished would start it anew.
        app.add(agent007())
        app.add(reindex())
        app.add_many(send_mail(f"{name}@example.com") for name in ("ada", "grace", "full-inbox"))
    yield


app = App("shop", lifespan=install)
app.queue("mail", limit=2)


@app.agent(every="1s")
def agent007(count: int = 1) -> Call | None:
    """Greets seven times, and then finishes."""
    print(f"Hello! ({count} of 7)")
    return agent007(count + 1) if count < 7 else None


@app.agent(every="15s")
async def sync_orders(shop: str, cursor: int = 0) -> Call:
    """There is one agent for each shop. Its cursor is its state, and is no part of its key."""
    await asyncio.sleep(0.1)
    print(f"{shop}: fetched orders {cursor + 1} to {cursor + 20}")
    return sync_orders(shop, cursor + 20)


@app.agent(every=0)
def reindex(after_id: int = 0) -> Call | None:
    """A long migration. Its argument is its checkpoint."""
    time.sleep(3)
    done = min(after_id + 10_000, PRODUCTS)
    current().progress(done, total=PRODUCTS)
    return reindex(done) if done < PRODUCTS else None


@app.cron("* * * * *", tz="Europe/Berlin")
def clear_cache() -> None:
    print(f"Cleared the cache for {current().scheduled_at:%H:%M} UTC")


@app.job(queue="mail")
def send_mail(to: str) -> None:
    """One inbox is full the first time, so its mail is dead until it is resumed."""
    bounced = Path(".nextcall", f"bounced-{current().run_key}")
    if to.startswith("full-inbox") and not bounced.exists():
        bounced.parent.mkdir(exist_ok=True)
        bounced.touch()
        raise Fatal("the inbox is full; try `nextcall resume send_mail`")
    print(f"Sent mail to {to}")
