"""The names by which clients, workflows and workers find each other in Temporal."""

import re
from typing import Any, get_args

from nextcall.base.text import cut
from nextcall.base.times import utc
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Verb
from nextcall.model.jobs.record import DeadJobs, JobRecord

AGENT_WORKFLOW = "nextcall.agent"
CRON_WORKFLOW = "nextcall.cron"
LINE_WORKFLOW = "nextcall.line"
ERRAND = "nextcall.errand"
# Formats 2 and 3 have this workflow in place of a line, and it has this activity.
REPLACEMENT_WORKFLOW = "nextcall.replacement"
STORE_REPLACEMENT = "nextcall.replace"
NOTICE = "nextcall.notice"
RESTART = "nextcall.restart"
FIND_PARKED = "nextcall.find_parked"

# Agents start on a task queue of their own, so that a bulk add does not hold up running ones.
NEW_AGENTS = "new-agents"
AGENTS = "agents"

# `pause` and `resume` take this as a queue's name, to mean every queue.
ALL_QUEUES = "*"

SIGNALS = ("add", *get_args(Verb))

# In this search attribute, a Schedule tells a workflow the time that it is for.
NOMINAL_TIME = "TemporalScheduledStartTime"

# This search attribute holds an entry's state, for the list pages of Temporal's UI.
STATE_ATTRIBUTE = "NextcallState"

# This memo field says how many pages a line had when it last continued as new.
PAGES = "pages"

# This memo field holds an agent's state, or how a cron run ended.
STATE = "nextcall"

_MARKUP = re.compile(r"[`*~<\\&@\n]|\][(:]|://|www\.|(?<!\w)_|^[#>+-]", re.IGNORECASE)


def agent_memo(agent: AgentRecord) -> dict[str, Any]:
    """Return an agent's memo: its state, and a few fields for people to read in Temporal's UI."""
    due = utc(agent.due)
    resting = agent.ended or ("paused" if agent.paused else "it waits for a message")
    return {
        STATE: agent,
        "call": agent.call.summary,
        "next run": f"{due:%Y-%m-%d %H:%M:%S} UTC" if due else f"none: {resting}",
        "last error": agent.last_error or "none",
    }


def agent_state(agent: AgentRecord) -> str:
    """Return the value of an agent's search attribute.

    Waiting and running are both "active", or else every run would cost two more writes.
    """
    if agent.ended or agent.paused:
        return agent.ended or "paused"
    return "retrying" if agent.failures or agent.losses else "active"


def jobs_state(jobs: JobRecord) -> str | None:
    """Return the value of a record's search attribute.

    An activity's attributes cannot change after its start, so only jobs in trouble get one.
    """
    if isinstance(jobs, DeadJobs):
        return "dead"
    return "retrying" if jobs.attempts.spent else None


def jobs_summary(jobs: JobRecord) -> str:
    is_dead = isinstance(jobs, DeadJobs)
    if jobs.is_pack:
        names = ", ".join(sorted(jobs.names))
        many = f"{len(jobs.items)} {'dead ' if is_dead else ''}jobs: {cut(names, 60)}"
        return cut(f"{many}: {jobs.attempts.error}" if jobs.attempts.error else many, 150)
    call = jobs.call(jobs.items[0]).summary
    if jobs.followers:
        call += f", and {len(jobs.followers)} more with its key"
    return cut(f"dead: {cut(call, 60)}: {jobs.attempts.error}", 150) if is_dead else call


def as_summary(text: str) -> str:
    """Cut the text before anything that Markdown would act on.

    Temporal's UI shows a summary as plain text on one page, and as Markdown on another.
    """
    markup = _MARKUP.search(text)
    return f"{text[: markup.start()]}…" if markup else text


def as_code(text: str) -> str:
    """Format the text as code, because Temporal's UI reads a workflow's details as Markdown."""
    return "  \n".join(f"`{line}`" for line in text.replace("`", "'").split("\n"))


def fairness_key(group: str | None) -> str | None:
    """Return the group, or its digest if it is over Temporal's limit of 64 bytes."""
    return group if group is None or len(group.encode()) <= 64 else ids.digest(group)
