"""A process that has used a verb forks children, and they fork too. Each of them uses verbs."""

import atexit
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from nextcall import Call
from tests.kit import make_app

app = make_app()
# Some builds of Python lack this.
vars(os).pop("memfd_create", None)


def use_verbs():
    """Requests side by side make the SDK start threads, and a missing job makes it raise."""
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: app.add(Call("work")), range(8)))
    assert app.get(Call("work"), key="missing") is None


def fork(generations):
    if pid := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
        return
    use_verbs()
    if generations > 1:
        fork(generations - 1)
    sys.exit(0)


use_verbs()
atexit.register(app.add, Call("work"))
for _ in range(3):
    fork(generations=3)
use_verbs()
