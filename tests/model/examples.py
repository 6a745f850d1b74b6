"""Records for the tests of pure rules."""

from nextcall.calls.call import CallData
from nextcall.model.agents.record import AgentRecord, Clock
from nextcall.model.crons.record import CronRecord
from nextcall.model.options import Layers

# A whole hour, in Unix seconds.
HOUR = 1_800_000_000.0


def hourly_cron(**options):
    return CronRecord(
        id="app/cron/-/report/-",
        call=CallData("report"),
        queue="default",
        priority=3,
        options=Layers({"cron": "0 * * * *", "tz": "UTC"} | options, {}, {}),
        first=None,
        life="life",
    )


def agent():
    return AgentRecord(
        id="app/agent/-/sync/-",
        call=CallData("sync"),
        queue="default",
        priority=3,
        options=Layers({"every": 0}, {}, {}),
        clock=Clock("clock", HOUR),
        first=None,
        life="life",
        version="version",
    )
