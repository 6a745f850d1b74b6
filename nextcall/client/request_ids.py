"""Lets us choose the request id of a start, which the SDK does not."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from temporalio.api.enums.v1 import ActivityIdReusePolicy, WorkflowIdReusePolicy
from temporalio.client import Client

from nextcall.client.server import Server


class RepeatableStarts(Server):
    """A view of a server on which two senders of one record make the same start request.

    Temporal answers a repeated request id with the run that it started the first time, even if
    that has ended. The SDK makes up a new id for each call and offers no way to pass one, so we
    set it on the way out.
    """

    def __init__(self, server: Server, request_id: str, *, only_if_unused: bool) -> None:
        vars(self).update(vars(server))
        self._server = server
        self._request_id = request_id
        self._only_if_unused = only_if_unused

    async def has_standalone_activities(self) -> bool:
        return await self._server.has_standalone_activities()

    @asynccontextmanager
    async def asking(self) -> AsyncIterator[Client]:
        async with self._server.asking() as client:
            config: dict[str, Any] = dict(client.config())
            config["service_client"] = _EditingService(client.service_client, self._edit)
            yield Client(**config)

    def _edit(self, method: str, request: Any) -> None:
        if method == "start_activity_execution":
            request.request_id = self._request_id
            if self._only_if_unused:
                request.id_reuse_policy = (
                    ActivityIdReusePolicy.ACTIVITY_ID_REUSE_POLICY_REJECT_DUPLICATE
                )
        elif method in ("start_workflow_execution", "signal_with_start_workflow_execution"):
            request.request_id = self._request_id
            if self._only_if_unused:
                request.workflow_id_reuse_policy = (
                    WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
                )


class _EditingService:
    """Wraps the SDK's `ServiceClient`, and passes each request to `edit` before it is sent."""

    def __init__(self, service_client: Any, edit: Callable[[str, Any], None]) -> None:
        self._service_client = service_client
        self.workflow_service = _EditingMethods(service_client.workflow_service, edit)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._service_client, name)


class _EditingMethods:
    def __init__(self, workflow_service: Any, edit: Callable[[str, Any], None]) -> None:
        self._workflow_service = workflow_service
        self._edit = edit

    def __getattr__(self, method: str) -> Any:
        def send(request: Any, **options: Any) -> Any:
            self._edit(method, request)
            return getattr(self._workflow_service, method)(request, **options)

        return send
