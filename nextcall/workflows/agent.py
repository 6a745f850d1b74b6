"""An agent's workflow. It waits, starts a run, takes the next call from the report, and repeats."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ActivityError, CancelledError
from temporalio.exceptions import TimeoutError as TimedOut

from nextcall.model import ids, names, records
from nextcall.model.agents.heartbeats import AgentHeartbeat
from nextcall.model.agents.record import AgentRecord
from nextcall.model.agents.signals import Signal, receive
from nextcall.model.commands import Command
from nextcall.model.outcomes import Outcome
from nextcall.workflows.activity import start_run

# The workflow continues as new after this many events, or about 25 runs. A workflow that has fallen
# out of the worker's cache replays all of its history.
_EVENTS = 300
_STATE = SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE)


@workflow.defn(name=names.AGENT_WORKFLOW)
class AgentWorkflow:
    @workflow.init
    def __init__(self, agent: AgentRecord) -> None:
        self.agent = agent
        self.inbox: list[Signal] = []
        self.memo = names.agent_memo(agent)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        # We decode the signal here, because the SDK would drop one that it cannot read. This way
        # the workflow task fails, and waits for a worker of the release that wrote the signal.
        if name in names.SIGNALS and args:
            self.inbox.append(workflow.payload_converter().from_payload(args[0].payload, Signal))

    @workflow.run
    async def run(self, agent: AgentRecord) -> None:
        while True:
            self._receive()
            if self.agent.ended:
                return self._publish()
            info = workflow.info()
            if info.get_current_history_length() > _EVENTS or info.is_continue_as_new_suggested():
                queue = ids.own_queue(ids.of(agent.id).app, names.AGENTS)
                memo = names.agent_memo(self.agent)
                workflow.continue_as_new(self.agent, memo=memo, task_queue=queue)
            self.agent = self.agent.woken(workflow.time())
            self._publish()
            await (self._run() if self.agent.is_due(workflow.time()) else self._sleep())

    async def _sleep(self) -> None:
        due = self.agent.due
        wait = None if due is None else due - workflow.time() + 0.001
        await self._until(lambda: bool(self.inbox), wait)

    async def _until(self, condition: Callable[[], bool], timeout: float | None = None) -> None:
        summary = names.as_summary(self.agent.call.summary)
        try:
            await workflow.wait_condition(condition, timeout=timeout, timeout_summary=summary)
        except TimeoutError:
            pass
        except asyncio.CancelledError:
            # The UI's Cancel button. Closing at once could leave a run going.
            self.inbox.append(Signal("", Command(verb="remove", time=workflow.time(), token="")))

    async def _run(self) -> None:
        sent = replace(self.agent, run_token=workflow.uuid4().hex[:16], kept=())
        started, cancelled = workflow.time(), False
        run = start_run(sent, sent, AgentRecord, RetryPolicy(maximum_attempts=1))
        while True:
            await self._until(
                lambda: run.done() or bool(self.inbox and self.inbox[0].run_token != sent.run_token)
            )
            if run.done():
                break
            self._receive(sent.run_token)
            self._publish()
            if self.agent.has_cancelled(sent) and not cancelled:
                cancelled = run.cancel()
        try:
            report = run.result()
        except ActivityError as error:
            report = _report_after(error, sent, started)
        self._receive(sent.run_token, report)

    def _receive(self, run_token: str | None = None, report: AgentRecord | None = None) -> None:
        # A worker of format 2 dropped a `run_now` that was pending when the agent started anew.
        is_patched = partial(workflow.patched, "run_now before a new start")
        self.agent = receive(self.agent, self.inbox, workflow.time(), run_token, report, is_patched)

    def _publish(self) -> None:
        """Write the agent's state to the memo.

        Call this before each wait, because `get` trusts the memo whenever no workflow task is
        pending.
        """
        memo = names.agent_memo(self.agent)
        changed: dict[str, Any] = {key: memo[key] for key in memo if memo[key] != self.memo[key]}
        if changed:
            workflow.upsert_memo(changed)
        self.memo = memo
        shown = [f"{key}: {memo[key]}" for key in memo if key != names.STATE]
        workflow.set_current_details(names.as_code("\n".join(shown)))
        self._publish_state()

    def _publish_state(self) -> None:
        state = names.agent_state(self.agent)
        published = workflow.info().typed_search_attributes.get(_STATE, "active")
        # A worker of format 1 wrote no attribute, and the patch lets its histories replay.
        if self.agent.is_searchable and state != published and workflow.patched("state"):
            workflow.upsert_search_attributes([_STATE.value_set(state)])


def _report_after(error: ActivityError, sent: AgentRecord, started: float) -> AgentRecord:
    """Make up the report of a run for which no worker gave one."""
    if isinstance(error.cause, CancelledError):
        return sent
    if isinstance(error.cause, TimedOut):
        # A worker of format 1 dropped the request, and the patch lets its histories replay.
        keeps_request = sent.paused and workflow.patched("lost while paused")
        details = next(iter(error.cause.last_heartbeat_details), None)
        so_far = records.adapter(AgentHeartbeat).validate_python(details or {}).so_far or sent
        return so_far.after_loss(started, workflow.time(), keeps_request=keeps_request)
    failure = Outcome("failed", error=f"the worker failed: {error.cause}"[:500])
    return sent.after(failure, started, workflow.time())
