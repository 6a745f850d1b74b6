"""What follows an agent's run, as far as that depends on the declaration of its next call."""

from typing import Any

from nextcall.calls.call import CallData
from nextcall.declaring.registry import Registry
from nextcall.declaring.settings import settings_for
from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Placement
from nextcall.model.options import DEFAULT_PRIORITY, DEFAULT_QUEUE
from nextcall.model.outcomes import Outcome


def after_agent(
    registry: Registry, agent: AgentRecord, outcome: Outcome, now: float
) -> AgentRecord:
    """Return the agent's state after one run, with the present options of its next call."""
    declared = registry.agent_options(outcome.next or agent.call)
    after = agent.after(outcome, now - outcome.seconds, now, declared)
    if after.call.name == agent.call.name:
        return after
    return after.placed(placement_for_new_function(registry, agent.call, after.call))


def placement_for_new_function(registry: Registry, old: CallData, new: CallData) -> Placement:
    """Return the queue and priority of an agent that goes on as another function.

    The agent follows the new function's declaration, and so that queue's limits. Where both
    functions declare the same value, the one that was given to `add` stays.
    """
    if registry.find(new.name) is None:
        return Placement()
    before, after = registry.options(old.name), registry.options(new.name)

    def changed(option: str, default: Any) -> Any:
        wanted = after.get(option, default)
        return None if wanted == before.get(option, default) else wanted

    return Placement(changed("queue", DEFAULT_QUEUE), changed("priority", DEFAULT_PRIORITY))


def may_reuse_turn(registry: Registry, agent: AgentRecord, before: AgentRecord) -> bool:
    """Whether an agent's next step may use the turn and the process that `before` was given."""
    if before.reruns.owed:
        # A rerun gets an activity to itself, so that `runs` can show the time that it was for.
        return False
    if agent.call.name == before.call.name:
        return True
    now, then = settings_for(registry, agent), settings_for(registry, before)
    return (agent.queue, now.timeout, now.isolated) == (before.queue, then.timeout, then.isolated)
