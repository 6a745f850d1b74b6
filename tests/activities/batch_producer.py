"""Adds part of a batch, and then waits to be killed."""

from service import app, load, summary

from tests.kit import hold, note


def rows():
    yield from (load(10 * row) for row in range(2500))
    note("produced")
    hold("never")


app.batch(rows(), then=summary("never"))
