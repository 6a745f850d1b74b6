"""Chooses the server that the tests run on, by the variable `TEST_SERVER`."""

import os

from nextcall import embedded
from tests.servers.cluster import Cluster, missing_programs
from tests.servers.development import DevelopmentServer

# A production server's limits, where the development one is more generous.
LIMITS = ("frontend.namespaceRPS.visibility=10", "limit.maxIDLength=255")

_CLOUD_PARTITIONS = 4

# As near as a local server comes to Temporal Cloud, with its partitions and its default rates.
CLOUD = (
    f"matching.numTaskqueueReadPartitions={_CLOUD_PARTITIONS}",
    f"matching.numTaskqueueWritePartitions={_CLOUD_PARTITIONS}",
    'history.timerProcessorMaxTimeShift="1s"',
    *LIMITS,
    "history.businessIDReuseRate=1",
    # Cloud allows a burst too. Reusing an id counts twice, so with no burst it could never succeed.
    "history.businessIDReuseBurstRatio=2",
    "worker.schedulerNamespaceStartWorkflowRPS=10",
    # Only Cloud can limit actions. This limits every request, polls included, so it is stricter.
    "frontend.namespaceRPS=500",
)

_WANTED = os.environ.get("TEST_SERVER", "embedded")
assert _WANTED in ("embedded", "cluster", "imitation"), f"TEST_SERVER={_WANTED} is unknown"
IS_REAL = _WANTED == "cluster" and not missing_programs()
_IS_IMITATION = _WANTED != "embedded" and not IS_REAL
# How many partitions a task queue has on the chosen server.
PARTITIONS = _CLOUD_PARTITIONS if _IS_IMITATION else 1


def describe():
    if IS_REAL:
        return "Temporal's real server, on PostgreSQL"
    if _WANTED == "embedded":
        return "the development server"
    imitation = "an imitation of a cluster, on the development server"
    if _WANTED == "cluster":
        return f"{imitation}, because PATH lacks {' and '.join(missing_programs())}"
    return imitation


def temporal_server(folder, *settings):
    """Return a server that is yet to be started. `settings` go on top of its usual ones."""
    if IS_REAL:
        return Cluster(folder, settings)
    imitated = CLOUD if _IS_IMITATION else ()
    return DevelopmentServer(folder, (*embedded.SETTINGS, *imitated, *settings))
