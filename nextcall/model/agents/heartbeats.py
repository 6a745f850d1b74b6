"""The details in the heartbeats of an agent's run."""

from dataclasses import dataclass, replace

from nextcall.model.agents.record import AgentRecord
from nextcall.model.heartbeats import Heartbeat


@dataclass(slots=True)
class AgentHeartbeat(Heartbeat):
    # If a slow step follows quick ones in one activity, this is the agent after the quick ones.
    so_far: AgentRecord | None = None

    def note_steps(self, so_far: AgentRecord) -> None:
        self.so_far = so_far

    def applied_to(self, agent: AgentRecord) -> AgentRecord:
        """Return the agent with those steps. Its run goes on, so a verb must still reach that."""
        if self.so_far is None:
            return agent
        return replace(agent.after_report(self.so_far), run_token=agent.run_token)
