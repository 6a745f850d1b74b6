"""The search attribute by which Temporal's UI can filter our entries, where it is registered.

Writing an attribute that is not registered fails, so we first ask whether a list can filter by it.
"""

import asyncio
import time

from temporalio.api.common.v1 import SearchAttributes
from temporalio.api.workflowservice.v1 import CountWorkflowExecutionsRequest
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.converter import encode_search_attributes

from nextcall.base.errors import InvalidError, UnavailableError
from nextcall.client.server import Server
from nextcall.model.names import STATE_ATTRIBUTE

# We ask again this often, in case an operator registers the attribute.
_ASK_EVERY = 300.0
# We ask again this soon when the server did not answer.
_ASK_AGAIN = 5.0


async def is_registered(server: Server, patience: float = 0.8) -> bool:
    """Whether the attribute is registered.

    Nothing else depends on it, so we wait only briefly for the answer.
    """
    known = server.state_attribute
    async with known.asking:
        if time.monotonic() > known.until:
            query = f"{STATE_ATTRIBUTE} = 'dead' AND WorkflowId = 'none'"
            try:
                request = CountWorkflowExecutionsRequest(query=query)
                async with asyncio.timeout(patience):
                    await server.rpc("count_workflow_executions", request)
                known.is_registered, known.until = True, time.monotonic() + _ASK_EVERY
            except InvalidError:
                known.is_registered, known.until = False, time.monotonic() + _ASK_EVERY
            except (UnavailableError, TimeoutError):
                known.until = time.monotonic() + _ASK_AGAIN
    return known.is_registered


async def attributes(server: Server, state: str | None) -> SearchAttributes | None:
    """Return the search attributes to start a workflow or an activity with."""
    if state is None or not await is_registered(server):
        return None
    pair = SearchAttributePair(SearchAttributeKey.for_keyword(STATE_ATTRIBUTE), state)
    encode_search_attributes(TypedSearchAttributes([pair]), encoded := SearchAttributes())
    return encoded
