"""An agent's activity: its run, and the steps after it that are due at once."""

from nextcall.activities.delivery import FRESH, Delivery
from nextcall.activities.run import Run
from nextcall.client import agents
from nextcall.model.agents import AgentRecord
from nextcall.model.entries import Entry, Heartbeat
from nextcall.model.errors import UnavailableError
from nextcall.model.outcomes import Outcome

# Steps share an activity for this long, which bounds what a crash repeats and a pause lets by.
_STEPS_FOR = 0.8


class AgentActivity:
    def __init__(self, delivery: Delivery[Heartbeat], agent: AgentRecord) -> None:
        self.delivery = delivery
        self.agent = agent
        self.registry = delivery.host.registry
        self._began = 0.0
        self._settled: Run | None = None

    async def handle(self) -> AgentRecord:
        """The agent's state afterwards, which its workflow takes as far as it still applies."""
        delivery, sent = self.delivery, self.agent
        # A run that Temporal gave up for lost may still be unwinding here.
        if sent.id in delivery.site.agents:
            return self._put_back()
        delivery.site.agents.add(sent.id)
        try:
            if not await delivery.admit():
                return self._put_back()
            # A pause or a remove does not stop an activity that is in its queue already.
            if delivery.now() - delivery.info.scheduled_time.timestamp() > FRESH:
                latest = await self._latest(sent)
                if latest is None or not latest.is_due(delivery.now()):
                    return sent
                self.agent.options = latest.options
            await self._steps()
        except UnavailableError:
            return self._put_back()
        finally:
            delivery.site.agents.discard(sent.id)
        if self.registry.on_stop and self.agent.stop_entries(sent):
            delivery.tell_once_stored(lambda: self._stopped(sent))
        return self.agent

    def _put_back(self) -> AgentRecord:
        wait = 0 if self.delivery.ending else None
        report = self.agent.after(Outcome("returned", wait=wait), 0, self.delivery.now())
        self.delivery.expect_back(report.due)
        return report

    async def _latest(self, sent: AgentRecord) -> AgentRecord | None:
        """The agent as it is now, unless an operator has called this run off."""
        known = await agents.state(self.delivery.site.server, sent.id)
        return known[0] if known and not known[0].overtook(sent) else None

    async def _steps(self) -> None:
        self._began = self.delivery.age
        self.delivery.work.then = self._step
        last = await self.delivery.run_one(self._run())
        if last is not self._settled and (last.started or not self._settled):
            self._settle(last)

    def _run(self) -> Run:
        return Run.of_agent(self.delivery.host, self.agent)

    def _settle(self, run: Run) -> None:
        now, self._settled = self.delivery.now(), run
        declared = self.registry.agent_options(run.outcome.next or run.call)
        self.agent = self.agent.after(run.outcome, now - run.took, now, declared)

    def _step(self, run: Run) -> Run | None:
        """On the lane's thread, after each run."""
        delivery = self.delivery
        self._settle(run)
        in_time = delivery.age < self._began + _STEPS_FOR and not delivery.ending
        # A rate counts activities, so there each step needs its own.
        again = in_time and run.outcome.ending == "ok" and not delivery.post.queue.rate
        return self._run() if again and self.agent.is_due(delivery.now()) else None

    async def _stopped(self, sent: AgentRecord) -> list[Entry] | None:
        """An operator may have overtaken the report, and then there is nothing to tell."""
        known = await agents.state(self.delivery.site.server, sent.id)
        if known is None or known[0].life != sent.life:  # It has been added anew since.
            return self.agent.stop_entries(sent) if known else []
        return None if known[0].last_run == sent.last_run else known[0].stop_entries(sent)
