"""A notice says that the `on_stop` hooks are owed a call. It is stored, so no crash loses it."""

from dataclasses import dataclass

from nextcall.model.agents.record import AgentRecord


@dataclass(slots=True)
class Notice:
    """It is about dead jobs, or about the run of an agent that was `sent` and gave `report`."""

    dead_id: str | None = None
    sent: AgentRecord | None = None
    report: AgentRecord | None = None

    @property
    def subject(self) -> str:
        """Two notices of the same event have the same subject."""
        return f"{self.report.id} {self.report.run_token}" if self.report else str(self.dead_id)
