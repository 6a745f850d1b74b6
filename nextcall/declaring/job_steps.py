"""A job's next step, which follows the declaration of the function that it calls."""

from collections.abc import Sequence

from nextcall.declaring.agent_steps import placement_for_new_function
from nextcall.declaring.registry import Registry
from nextcall.model.jobs.record import JobRecord
from nextcall.model.messages import Wait
from nextcall.model.options import DEFAULT_QUEUE
from nextcall.model.outcomes import Outcome


def next_step(
    registry: Registry, jobs: JobRecord, outcomes: Sequence[Outcome], now: float
) -> JobRecord:
    """Return the record in which jobs go on. All have run one function, and returned one other.

    The options that were given to `add` hold only while a job goes on as the same function. Its
    priority holds too where both functions declare the same.
    """
    calls = [outcome.next for outcome in outcomes if outcome.next]
    before, after = jobs.call(jobs.items[0]), calls[0]
    is_same_function = after.name in registry.names(before.name)
    wait = Wait.of(outcomes[0].awaited, outcomes[0].wait, now)
    delay = 0 if wait else max(outcome.wait or 0 for outcome in outcomes)
    step = jobs.next_step(calls, now + delay, keeps_options=is_same_function)
    step.wait, step.previous_run = wait, now - outcomes[0].seconds
    if not is_same_function and registry.find(after.name):
        step.queue = registry.options(after.name).get("queue", DEFAULT_QUEUE)
        step.priority = (
            placement_for_new_function(registry, before, after).priority or jobs.priority
        )
    return step
