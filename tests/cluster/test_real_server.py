"""What only Temporal's real server can show."""

import pytest

from nextcall.base.environment import LOST_AFTER
from tests.servers.certificates import write_certificates
from tests.servers.choice import IS_REAL
from tests.servers.cluster import compose_services
from tests.waiting import until

needs_it = pytest.mark.skipif(not IS_REAL, reason="it needs Temporal's real server")


def test_the_compose_files_database_has_room_for_two_nodes():
    services = compose_services()
    variables = services["temporal"]["environment"]
    of_a_node = 4 * (int(variables["SQL_MAX_CONNS"]) + int(variables["SQL_VIS_MAX_CONNS"]))
    allowed = int(services["postgres"]["command"][-1].removeprefix("max_connections="))
    assert allowed > 2 * of_a_node


@needs_it
def test_jobs_run_over_tls_with_a_client_certificate_and_are_refused_without_one(alone):
    folder = alone.folder
    write_certificates(folder)
    authority, certificate, key = (
        str(folder / name) for name in ("ca.pem", "server.pem", "server.key")
    )
    alone.server.variables = {
        "TEMPORAL_TLS_REQUIRE_CLIENT_AUTH": "true",
        "TEMPORAL_TLS_SERVER_CA_CERT": authority,
        "TEMPORAL_TLS_CLIENT1_CA_CERT": authority,
        "TEMPORAL_TLS_CLIENT2_CA_CERT": authority,
        "TEMPORAL_TLS_INTERNODE_SERVER_NAME": "localhost",
        "TEMPORAL_TLS_FRONTEND_SERVER_NAME": "localhost",
        "TEMPORAL_TLS_SERVER_CERT": certificate,
        "TEMPORAL_TLS_SERVER_KEY": key,
        "TEMPORAL_TLS_FRONTEND_CERT": certificate,
        "TEMPORAL_TLS_FRONTEND_KEY": key,
    }
    anonymous = {"TEMPORAL_TLS": "true", "TEMPORAL_TLS_SERVER_CA_CERT_PATH": authority}
    alone.server.client_variables = known = anonymous | {
        "TEMPORAL_TLS_CLIENT_CERT_PATH": str(folder / "client.pem"),
        "TEMPORAL_TLS_CLIENT_KEY_PATH": str(folder / "client.key"),
    }
    alone.server.start()
    alone.use("cluster/jobs.py")
    alone.env = anonymous
    assert alone.address in alone.refused("add", "work(1)", status=1)
    alone.env = known
    alone.cli("add", "work(2)")
    alone.cli("add", 'report("cron")', "--cron", "0 0 1 1 *")
    alone.cli("run-now", "report")
    alone.worker()
    assert (alone.noted(1, "work"), alone.noted(1, "report")[0][0]) == ([2], "cron")


@needs_it
@pytest.mark.long
def test_the_rows_of_a_rates_windows_are_cleaned_up_after_a_batch(alone):
    def rows():
        ours = "position('/@'::bytea IN task_queue_id) > 0"
        ((count,),) = alone.server.database.query(f"SELECT count(*) FROM tasks WHERE {ours}")
        return count

    alone.server.start()
    s = alone.use("cluster/jobs.py")
    alone.env["WORKER"] = "a"
    alone.worker()
    s.app.wait(s.app.batch([s.work(0)]))
    s.app.add_many(s.rated(n) for n in range(100 * s.RATE))
    counts = [0]

    def have_shrunk():
        counts.append(rows())
        return counts[-1] < max(counts) - 10

    # Rows go in order, and the worker's lock on the search for dropped tasks comes before these.
    until(have_shrunk, 90 + 7 * LOST_AFTER)
