"""Turns what a function returned or raised into the run's `Outcome`."""

from contextlib import suppress
from dataclasses import replace

from nextcall.base.errors import BadCallError, InvalidError
from nextcall.base.limits import ERROR_CHARS, LONGEST_RETRY_AFTER, TRACEBACK_CHARS
from nextcall.base.log import log
from nextcall.base.text import one_line
from nextcall.base.times import retry_after
from nextcall.base.tracebacks import describe, format_traceback
from nextcall.calls.arguments import PastError, StaleError
from nextcall.calls.call import Call
from nextcall.declaring.declarations import Declared
from nextcall.declaring.registry import Registry, describe_non_call
from nextcall.model import ids
from nextcall.model.current import Current
from nextcall.model.options import NOUNS, Options
from nextcall.model.outcomes import Ending, Fatal, Outcome, Retry, cannot_run_here


def of_result(registry: Registry, declared: Declared, current: Current, value: object) -> Outcome:
    """Return the outcome of a job that returned this value."""
    if value is None:
        return Outcome("ok")
    if isinstance(value, Call):
        return _of_call(registry, value, current)
    if isinstance(value, Retry | Fatal):
        return Outcome("fatal", error=f"returned {type(value).__name__}(...); raise it instead")
    try:
        result, result_error = declared.signature.dump_result(value)
    except InvalidError as error:
        return Outcome("ok", error=f"it succeeded, but {error}")
    return Outcome("ok", result=result, result_error=result_error)


def of_next_call(
    registry: Registry, declared: Declared, current: Current, value: object
) -> Outcome:
    """Return the outcome of an agent that returned this value."""
    dropped = [call.name for call in current.built if not call.used and value is None]
    if dropped:
        why = f"built the call {dropped[0]}(...) and dropped it; is a `return` missing?"
    elif value is None and declared.signature.never_ends:
        why = "returned None, but is annotated `-> Call`; return a call, or write `Call | None`"
    elif value is None:
        return Outcome("ok")
    elif not isinstance(value, Call):
        why = f"returned {describe_non_call(value)}; an agent returns its next call, or None"
    else:
        return _of_call(registry, value, current)
    return Outcome("fatal", error=one_line(why, ERROR_CHARS))


def _of_call(registry: Registry, returned: Call, current: Current) -> Outcome:
    """An agent may go on as an agent, and a queued job as a job."""
    id = ids.of(current.id)
    try:
        call, found = registry.check(returned)
    except InvalidError as error:
        why = f"returned a call that cannot run: {error}"
    else:
        if id.kind == "cron" or current.is_resumed_cron_run:
            why = f"returned the call {call.name}(...), but a cron job has no steps; add it instead"
        elif found and found.kind != id.kind:
            wanted = "an agent" if id.kind == "agent" else "a job"
            what = f"{NOUNS[found.kind]} and not {wanted}"
            why = f"returned a call of {found.name}, which is {what}; add it instead"
        elif call.awaited and id.kind == "job" and not id.is_keyed_job:
            why = "waits for a message, but has no key for send() to find it by; add it with key="
        else:
            return Outcome("ok", next=call.data, wait=call.wait, awaited=call.awaited)
    return Outcome("fatal", error=one_line(why, ERROR_CHARS))


def is_fatal(error: BaseException, declared: Options) -> bool:
    """Whether trying again will not help, by the error's class and the declared options."""
    is_retried = isinstance(error, declared.get("retry_on", BaseException))
    return not is_retried or isinstance(error, (Fatal, *declared.get("fatal_on", ())))


def of_error(error: BaseException, declared: Options, now: float, *, is_agent: bool) -> Outcome:
    """Return the outcome of a function that raised this error."""
    if isinstance(error, Retry):
        wait = _wait_of(error, now)
        if not error.as_failure:
            return Outcome("retry", wait=wait)
        failure = _failure("failed", error.__cause__ or error)
        if type(error) is Retry and not error.__cause__:  # Its own message is only the wait.
            failure.error = "Retry: it asked for another attempt, and gave no cause"
        return replace(failure, wait=wait)
    # An agent that built a bad call would only build the same one again.
    is_bad_call = is_agent and isinstance(error, BadCallError)
    return _failure("fatal" if is_bad_call or is_fatal(error, declared) else "failed", error)


def _failure(ending: Ending, error: BaseException) -> Outcome:
    traceback = format_traceback(error)[-TRACEBACK_CHARS:]
    return Outcome(ending, error=describe(error), traceback=traceback)


def of_unknown(error: Exception) -> Outcome:
    """Return the outcome when the function was not found, or its arguments could not be loaded.

    That usually means that other code has added the call, as in a deploy, so it waits. But no
    deploy will mend an argument that has gone stale.
    """
    if isinstance(error, StaleError):
        ending: Ending = "fatal" if isinstance(error, PastError) else "failed"
        return Outcome(ending, error=f"an argument is no longer valid: {error}")
    why = error if isinstance(error, InvalidError) else describe(error)
    return cannot_run_here(why)


def _wait_of(retry: Retry, now: float) -> float | None:
    """Return the wait that a `Retry` asks for. A subclass may have set `after` to anything."""
    asked, wait = retry.after if retry.given is None else retry.given, None
    with suppress(Exception):
        wait = retry_after(asked, now)
    if wait is None and asked is not None:
        why = "it is no duration, Retry-After header or datetime with a zone"
        log.warning("Retry(after=%.100r) is ignored, since %s", asked, why)
    if retry.otherwise is None:
        return wait
    # The value comes from outside, and may even look like one of our durations.
    return retry.otherwise if wait is None else min(wait, LONGEST_RETRY_AFTER)
