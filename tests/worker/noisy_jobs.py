"""A job that prints, in an app with a log handler of its own."""

import logging
import os

from tests.kit import make_app, note

logging.basicConfig()
app = make_app()


@app.job(attempts=1)
def shout(size: int):
    print("x" * size)
    os.write(2, b"as a C library would\n")
    note("shouted")
