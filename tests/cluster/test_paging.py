"""Lists go from the newest run back, so an agent that continues as new moves to the first page."""

import asyncio
import json
import time

import pytest

from nextcall import backup
from nextcall.client import agents, executions
from nextcall.client.server import Server
from nextcall.model.commands import Command
from tests.waiting import until

SETTINGS = ("frontend.visibilityMaxPageSize=2", "limit.historyCount.suggestContinueAsNew=30")

AGENTS = 5
TROUBLE = "paused by an error"

# Each gives how many agents it found.
VERBS = {
    "pause": lambda app: app.pause(group="g"),
    "remove": lambda app: app.remove(group="g"),
    "list": lambda app: len(app.list()),
    "status": lambda app: sum(problem.kind == TROUBLE for problem in app.status().problems),
    "export": lambda app: json.loads(list(backup.export(app, plain=True))[-1])["end"],
}


async def continue_as_new(server, id):
    """Lengthen its history with updates that change nothing, until a list shows its new run."""
    agent, _ = await agents.state(server, id)
    while await executions.listed_ids(server, id, "ExecutionStatus = 'ContinuedAsNew'") != {id}:
        for _ in range(3):
            await agents.send(server, agent, Command.of("update", time.time()))
        await asyncio.sleep(0.1)


@pytest.mark.parametrize("verb", VERBS)
def test_no_agent_is_missed_that_continues_as_new_between_two_pages(service, s, verb, monkeypatch):
    service.worker()
    ids = {s.app.add(s.failing(n), group="g") for n in range(AGENTS)}
    # A new app has no memory of its own writes, which would make up for the list.
    app = service.use("cluster/jobs.py").app
    until(lambda: [entry.trouble for entry in app.list()] == [TROUBLE] * AGENTS)
    pages, on_pages = Server.pages, set()

    async def slow_pages(server, method, request):
        is_first_list = not on_pages and method == "list_workflow_executions"
        async for page in pages(server, method, request):
            if is_first_list:
                shown = {info.execution.workflow_id for info in page.executions}
                on_pages.update(shown)
                if on_pages == shown:
                    await continue_as_new(server, min(ids - shown))
            yield page

    monkeypatch.setattr(Server, "pages", slow_pages)
    assert VERBS[verb](app) == AGENTS
    assert len(on_pages) == AGENTS - 1
