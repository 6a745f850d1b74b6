"""The PHP agents in `php.toml`. With the setting `ported`, one of them is in Python."""

from nextcall import Call
from tests.kit import here, make_app, note, setting

app = make_app()

if setting("ported"):

    @app.agent(every="1h", name="cmymodule::agent007")
    def greet(count: int) -> Call:
        note(count)
        return greet(count + 1)


app.load(here() / "php.toml")
