"""An app that adds a job while it is imported."""

from nextcall import Call
from tests.kit import make_app

app = make_app()
app.add(Call("work"))
