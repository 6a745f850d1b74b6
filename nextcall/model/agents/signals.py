"""The signals to an agent's workflow, and the order in which they and a run's report apply."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Command


@dataclass(slots=True)
class Signal:
    """A command or an `add` on its way to an agent's workflow."""

    # The token of the last run whose report the sender had seen.
    run_token: Annotated[str, Field(alias="turn")]
    command: Annotated[Command | None, Field(alias="order")] = None
    add: AgentRecord | None = None
    # Whether the sender saw a run in progress.
    during_run: bool = False

    @property
    def name(self) -> str:
        return self.command.verb if self.command else "add"


def receive(
    agent: AgentRecord,
    inbox: list[Signal],
    now: float,
    run_token: str | None,
    report: AgentRecord | None,
    is_patched: Callable[[], bool] = lambda: True,
) -> AgentRecord:
    """Apply the signals in `inbox`, and the report of the run `run_token` if it has arrived.

    Temporal delivers signals ahead of an activity's result, whichever came first. If a signal's
    sender had already seen that result, the result must not undo the signal. So such a signal stays
    in the inbox until the report has been applied.
    """
    while inbox and inbox[0].run_token != run_token:
        signal = inbox.pop(0)
        if signal.command:
            agent = agent.after_command(signal.command, now)
        elif signal.add:
            # If another run has reported since, the next one begins after the add anyway.
            during_run = signal.during_run and signal.run_token == agent.run_token
            agent = agent.added_again(signal.add, during_run=during_run)
    if report is None:
        return agent
    return receive(agent.after_report(report, is_patched), inbox, now, None, None)
