"""Builds the link to an entry's page in Temporal's UI."""

import os
from pathlib import Path
from urllib.parse import quote

from nextcall.client.server import DEV_ADDRESS, Server
from nextcall.model import ids

# `nextcall dev` leaves the address of its UI in this file.
DEV_UI = Path(".nextcall/ui")


async def to_entry(server: Server, id: str) -> str | None:
    """Return the link for the id that a record is stored under, or None if no UI is known."""
    async with server.asking() as client:
        ui, namespace = _ui_of(client.service_client.config.target_host), client.namespace
    if ui is None:
        return None
    pages = {"agent": "workflows/", "cron": "schedules/"}
    if page := pages.get(ids.of(id).kind):
        path = page + quote(id, safe="")
    else:
        path = "activities?query=" + quote(f'ActivityId="{id}"', safe="")
    return f"{ui.rstrip('/')}/namespaces/{quote(namespace)}/{path}"


def _ui_of(address: str) -> str | None:
    if given := os.environ.get("NEXTCALL_UI"):
        return given
    if DEV_UI.exists() and DEV_ADDRESS.exists() and DEV_ADDRESS.read_text().strip() == address:
        return DEV_UI.read_text()
    is_cloud = address.partition(":")[0].endswith((".tmprl.cloud", ".api.temporal.io"))
    return "https://cloud.temporal.io" if is_cloud else None
