"""Adds an agent before it forks, one in each of three children, and one afterwards."""

import os
import sys

from service import app, weekly

app.add(weekly(), key="parent")
for n in range(3):
    if not (child := os.fork()):
        app.add(weekly(), key=f"child{n}")
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
app.add(weekly(), key="parent again")
