"""The names by which clients, workflows and workers find each other in Temporal."""

import re
from typing import Any, get_args

from nextcall.model import ids
from nextcall.model.agents import AgentRecord
from nextcall.model.commands import Verb
from nextcall.model.jobs import JobRecord
from nextcall.model.text import cut
from nextcall.model.times import utc

AGENT_WORKFLOW = "nextcall.agent"
CRON_WORKFLOW = "nextcall.cron"
REPLACEMENT_WORKFLOW = "nextcall.replacement"
# That workflow's signal, and its activity.
REPLACE = "nextcall.replace"

# Agents start on a task queue of their own, so that a bulk add does not hold up running ones.
NEW_AGENTS = "new-agents"
AGENTS = "agents"

# What `pause` and `resume` take as a queue's name, to mean every queue.
ALL_QUEUES = "*"

SIGNALS = ("add", *get_args(Verb))

# The search attribute in which a Schedule tells a workflow the time that it is for.
NOMINAL_TIME = "TemporalScheduledStartTime"

# The search attribute that holds an entry's state, for the list pages of Temporal's UI.
STATE_ATTRIBUTE = "NextcallState"

# The memo field that holds an agent's state, or how a cron run ended.
STATE = "nextcall"

_MARKUP = re.compile(r"[`*~<\\&@\n]|\][(:]|://|www\.|(?<!\w)_|^[#>+-]", re.IGNORECASE)


def agent_memo(agent: AgentRecord) -> dict[str, Any]:
    """The state, and beside it what a person in Temporal's UI wants to read."""
    due = utc(agent.due)
    resting = agent.ended or "paused"
    return {
        STATE: agent,
        "call": agent.call.summary,
        "next run": f"{due:%Y-%m-%d %H:%M:%S} UTC" if due else f"none: {resting}",
        "last error": agent.last_error or "none",
    }


def agent_state(agent: AgentRecord) -> str:
    """Waiting and running are both "active", or every run would cost two more writes."""
    if agent.ended or agent.paused:
        return agent.ended or "paused"
    return "retrying" if agent.failures or agent.losses else "active"


def jobs_state(jobs: JobRecord) -> str | None:
    """An activity's attributes are fixed at its start, so only jobs that are in trouble get one."""
    return "dead" if jobs.death else "retrying" if jobs.attempts.spent else None


def jobs_summary(jobs: JobRecord) -> str:
    if len(jobs.items) > 1:
        many = f"{len(jobs.items)} {'dead ' if jobs.death else ''}jobs: {cut(jobs.name, 60)}"
        return cut(f"{many}: {jobs.attempts.error}" if jobs.attempts.error else many, 150)
    call = jobs.call(jobs.items[0]).summary
    return cut(f"dead: {cut(call, 60)}: {jobs.attempts.error}", 150) if jobs.death else call


def as_summary(text: str) -> str:
    """The UI shows a summary as text on one page and as Markdown on another.

    So it ends before anything that Markdown would act on.
    """
    markup = _MARKUP.search(text)
    return f"{text[: markup.start()]}…" if markup else text


def as_code(text: str) -> str:
    """Temporal's UI reads a workflow's details as Markdown, and users' text must stay text."""
    return "  \n".join(f"`{line}`" for line in text.replace("`", "'").split("\n"))


def fairness_key(group: str | None) -> str | None:
    """Temporal takes 64 bytes at most."""
    return group if group is None or len(group.encode()) <= 64 else ids.digest(group)
