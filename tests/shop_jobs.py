"""An agent and a job that fail if their argument says so. The setting `encrypted` adds a codec."""

from nextcall import Call, Fatal
from tests.kit import declare_queues, make_app, note, setting

if setting("encrypted"):
    # Only then, because it imports Temporal's SDK, which a job process otherwise does without.
    from tests.codec import Encrypting

    app = make_app(codec=Encrypting())
else:
    app = make_app()
declare_queues(app)


@app.agent(every="1d")
def sync(shop: str, cursor: int = 0) -> Call:
    note("sync", shop, cursor)
    if shop.startswith("fail"):
        raise Fatal(shop) if "fatal" in shop else OSError(shop)
    return sync(shop, cursor + 1)


@app.job(attempts=2, backoff="1h")
def mail(to: str):
    note("mail", to)
    if to.startswith("fail"):
        raise Fatal(to) if "fatal" in to else OSError(to)
    return to
