"""A service that declares nothing. Scripts that run in its folder import these names from it."""

from nextcall import Call
from tests.kit import hold, make_app, note

__all__ = ["Call", "app", "hold", "note"]

app = make_app()
