import time
from contextlib import ExitStack

import pytest

from tests.waiting import until


@pytest.fixture(params=["memory", pytest.param("temporal", marks=pytest.mark.server)])
def world(request):
    """The module that the test file names in `JOBS`: on the test clock, and on a real worker.

    `reach(condition)` and `entry(target, **fields)` wait for it in whichever way fits.
    """
    service = request.getfixturevalue("offline" if request.param == "memory" else "service")
    s = service.use(request.module.JOBS)
    s.notes, s.open_gate = service.notes, service.open
    with ExitStack() as stack:
        if request.param == "memory":
            clock = stack.enter_context(s.app.testing(raise_errors=False))
            s.reach = lambda condition: until(lambda: clock.advance(1) or condition())
        else:
            service.worker()
            s.reach = until

        def entry(target, **expected):
            def matching():
                found = s.app.get(target)
                return found and expected.items() <= vars(found).items() and found

            return s.reach(matching)

        def wait_for_pause():
            if request.param == "temporal":
                time.sleep(1)  # The docs allow a pause this long to take effect.

        def pause_queue(name):
            paused = s.app.pause(queue=name)
            wait_for_pause()
            return paused

        s.entry, s.pause_queue, s.wait_for_pause = entry, pause_queue, wait_for_pause
        yield s
