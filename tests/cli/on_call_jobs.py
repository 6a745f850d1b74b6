"""The service that docs/on-call.md speaks of."""

from nextcall import current
from tests.kit import hold, is_open, make_app, note

app = make_app()


@app.job(queue="mail", attempts=1)
def send_mail(user: int) -> None:
    if not is_open("mended"):
        raise OSError("connection refused") if user % 10 else LookupError(f"no user {user}")
    note("mail", user)


@app.job
def export_orders_to_the_warehouse(shop: str, note_to_self: str) -> None:
    hold()


@app.job(timeout="1h")
def invoice() -> str:
    note("invoice", current().scheduled_at.isoformat())
    hold("invoice")
    return "12 invoices"
