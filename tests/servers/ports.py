"""Ports on loopback for the servers that tests start."""

import os
import socket

_ports = iter(range(10_000))


def free_port():
    """Below the ephemeral range, and apart for each test process, so nobody takes it first."""
    lane = int(os.environ.get("PYTEST_XDIST_WORKER", "gw15")[2:]) % 16
    while True:
        port = 12_000 + 1000 * lane + (os.getpid() * 37 + next(_ports)) % 1000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
