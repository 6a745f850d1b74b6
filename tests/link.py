"""A network link between a worker and its server, on loopback, that a test can cut.

Given the addresses of several nodes, it is their load balancer too.
"""

import asyncio
import random
from contextlib import suppress

from nextcall.base.loops import hub
from tests.servers.ports import free_port


class Link:
    def __init__(self, *addresses):
        self._ports = [int(address.rpartition(":")[2]) for address in addresses]
        self._writers = set()
        self._is_cut = False
        self._is_stalled = False
        # What is sent takes this many seconds to arrive, in each direction.
        self.latency = 0
        own = free_port()
        self.address = f"127.0.0.1:{own}"
        self._server = hub().wait(asyncio.start_server(self._connect, "127.0.0.1", own))

    def cut(self):
        """Close every connection, and refuse new ones."""
        self._is_cut = True
        for writer in list(self._writers):
            hub().loop.call_soon_threadsafe(writer.transport.abort)

    def stall(self):
        """Hold every byte back, as when packets are lost."""
        self._is_stalled = True

    def mend(self):
        self._is_cut = self._is_stalled = False

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.mend()
        self.cut()
        hub().loop.call_soon_threadsafe(self._server.close)

    async def _connect(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError):
            if not self._is_cut:
                theirs = await self._open_to_any_node()
                await asyncio.gather(self._copy(reader, theirs[1]), self._copy(theirs[0], writer))
        self._writers.remove(writer)
        writer.close()

    async def _open_to_any_node(self):
        *others, last = random.sample(self._ports, len(self._ports))
        for port in others:
            with suppress(OSError):
                return await asyncio.open_connection("127.0.0.1", port)
        return await asyncio.open_connection("127.0.0.1", last)

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                while self._is_stalled:
                    await asyncio.sleep(0.05)
                self._deliver(writer.write, data)
        self._deliver(writer.close)

    def _deliver(self, send, *data):
        if self.latency:
            asyncio.get_running_loop().call_later(self.latency, send, *data)
        else:
            send(*data)
