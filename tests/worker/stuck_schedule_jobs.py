"""A cron job whose schedule the server refuses until the gate `mended` opens, and a queued job."""

from nextcall import UnavailableError
from nextcall.client import schedules
from tests.kit import is_open, make_app, note

app = make_app()
add_schedule = schedules.add


async def add_once_mended(*arguments):
    if not is_open("mended"):
        raise UnavailableError("Workflow Task in failed state")
    return await add_schedule(*arguments)


@app.cron("0 0 1 1 *")
def report():
    note("report")


@app.job
def mail():
    note("mail")


# The test's own process shares its modules with other tests.
if is_open("in a worker"):
    schedules.add = add_once_mended
