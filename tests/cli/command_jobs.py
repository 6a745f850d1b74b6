"""What the commands act on. The setting `with_cron` adds a cron job."""

from nextcall import Call, current
from tests.kit import hold, make_app, setting

app = make_app()


@app.agent(every="1h")
def sync(shop: str, cursor: int = 0) -> Call:
    return sync(shop, cursor + 1)


@app.agent(every=0)
def reindex(after_id: int = 0) -> Call | None:
    current().progress(after_id, total=10, note="[/var/rows]")
    if after_id == 5:
        hold()
    return reindex(after_id + 1) if after_id < 10 else None


@app.job(attempts=1)
def shout(text: str):
    raise ValueError(text)


if setting("with_cron"):

    @app.cron("0 3 1 1 *")
    def weekly(): ...
