"""Adds an agent as soon as the test opens the gate, and prints its id."""

from service import app, weekly

from tests.kit import hold

hold()
print(app.add(weekly()))
