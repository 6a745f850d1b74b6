"""Entries in every state, for the pictures of Temporal's UI."""

from nextcall import Call, Fatal
from tests.kit import make_app

app = make_app()


@app.agent(every="15m")
def sync_orders(shop: str, cursor: int = 0) -> Call:
    if shop == "paris":
        return sync_orders(shop)
    if cursor:
        raise (
            Fatal("the shop answered 401") if shop != "berlin" else OSError("the shop answered 502")
        )
    return sync_orders(shop, 20).after(0)


@app.cron("30 2 * * *", tz="Europe/Berlin", attempts=1)
def clear_cache():
    raise OSError("the disk is full")


@app.job(backoff="1h")
def send_mail(to: str):
    raise OSError("the inbox is full")
