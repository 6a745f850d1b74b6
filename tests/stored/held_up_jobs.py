"""The service whose recorded batch has jobs that waited in their lines.

Old recordings must fit its calls.
"""

from nextcall import current
from tests.kit import make_app, note

app = make_app()
app.queue("held")


@app.job(queue="held", key_by="document")
def review(document: str) -> None:
    note("reviewed", document)


@app.job
def summarise() -> None:
    batch = current().batch
    note("summary", batch.total, batch.finished)
