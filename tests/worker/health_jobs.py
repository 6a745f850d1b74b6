"""A service whose supervisor's loop can be made to stick, and whose lifespan can be held up."""

from nextcall.worker.processes.pool import ProcessPool
from tests.kit import hold, is_open, make_app, setting


def lifespan():
    hold("start")
    yield


app = make_app(lifespan=lifespan)

if setting("may_stick") and is_open("in a worker"):
    supervise = ProcessPool.supervise

    async def sticking(pool, **options):
        if is_open("stick"):
            hold("go on")
        await supervise(pool, **options)

    ProcessPool.supervise = sticking
