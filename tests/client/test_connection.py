"""TLS, client certificates and API keys come from Temporal's own settings."""

import asyncio
import ssl
from contextlib import suppress

import pytest

from nextcall.base.loops import LoopThread
from tests.servers.certificates import write_certificates


@pytest.fixture
def guarded(service, temporal):
    """The service's Temporal, behind a proxy that wants a client certificate."""
    folder, loop = service.folder, LoopThread("proxy")
    write_certificates(folder)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    tls.load_cert_chain(folder / "server.pem", folder / "server.key")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # These certificates have no key identifiers.
    tls.set_alpn_protocols(["h2"])

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def forward(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", temporal.port)
        await asyncio.gather(pipe(reader, forth), pipe(back, writer))

    proxy = loop.wait(asyncio.start_server(forward, "127.0.0.1", 0, ssl=tls))
    service.address, service.spec = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", "jobs.toml"
    (folder / "jobs.toml").write_text(f'name = "{service.name}"')
    yield service
    loop.loop.call_soon_threadsafe(proxy.close)


def test_mutual_tls_and_an_api_key_that_never_reaches_a_log(guarded):
    guarded.env = {"TEMPORAL_TLS_SERVER_CA_CERT_PATH": "ca.pem", "TEMPORAL_API_KEY": "k3y-s3cret"}
    refused = guarded.refused("list", status=1)
    guarded.env |= {
        "TEMPORAL_TLS_CLIENT_CERT_PATH": "client.pem",
        "TEMPORAL_TLS_CLIENT_KEY_PATH": "client.key",
    }
    assert guarded.json("list") == []
    assert "k3y-s3cret" not in refused + guarded.drain().log()
    guarded.env["TEMPORAL_TLS_CLIENT_KEY_PATH"] = "absent.key"
    assert "absent.key" in guarded.refused("list")
