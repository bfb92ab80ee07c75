"""Lets a sandbox reach the domains that its policy allows.

The rules send it the denied connections to ports 80 and 443. It reads the name that each asks for,
and resolves that itself, so a sandbox cannot use an allowed name to reach another address.
"""

import asyncio
import re
import ssl
from collections import defaultdict
from contextlib import closing, suppress
from functools import partial

from runner.network.addresses import GATEWAY, HTTP_PORT, HTTPS_PORT
from runner.network.gateway.names import NO_SUCH_NAME, Query, Resolver
from runner.network.policy import OPEN, Policy

_HOST_HEADER = re.compile(rb"\r\nhost:[ \t]*([\w.-]+)", re.I)
_LONGEST_OPENING = 32 << 10
_OPENING_S = 30
_CHUNK_BYTES = 256 << 10


class DomainProxy:
    def __init__(self, resolver: Resolver, policies: dict[str, Policy]) -> None:
        self._resolver, self._policies = resolver, policies
        self._open: defaultdict[str, dict[asyncio.StreamWriter, str]] = defaultdict(dict)
        """Each sandbox's connections, with their domains."""

    async def listen(self) -> None:
        for port in (HTTP_PORT, HTTPS_PORT):
            await asyncio.start_server(partial(self._serve, port), GATEWAY, port, backlog=4096)

    def set_policy(self, address: str, policy: list[tuple[str, ...]]) -> None:
        self._policies[address] = new = Policy(*policy)
        for writer, name in self._open[address].items():
            if new.denied and not new.allows_domain(name):
                writer.transport.abort()

    async def answer_query(self, query: Query, sender: str) -> bytes:
        if self._policies.get(sender, OPEN).resolves(query.name):
            return await self._resolver.forward(query)
        return query.reply(NO_SUCH_NAME)

    async def _serve(
        self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError, ValueError):
            sender = (writer.get_extra_info("peername") or ("",))[0]
            async with asyncio.timeout(_OPENING_S):
                opening, name = await _opening(reader, port)
            if not self._policies.get(sender, OPEN).allows_domain(name):
                return
            self._open[sender][writer] = name
            try:
                far_reader, far_writer = await self._connect(name, port)
                with closing(far_writer):
                    far_writer.write(opening)
                    await asyncio.gather(_pass_on(reader, far_writer), _pass_on(far_reader, writer))
            finally:
                del self._open[sender][writer]

    async def _connect(
        self, name: str, port: int
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connects to the first address that answers. The hub's rules refuse private ones."""
        for address in await self._resolver.addresses(name):
            with suppress(OSError):
                async with asyncio.timeout(_OPENING_S):
                    return await asyncio.open_connection(address, port)
        raise OSError(f"{name} cannot be reached")


async def _opening(reader: asyncio.StreamReader, port: int) -> tuple[bytes, str]:
    """Returns a connection's first bytes and the name in them. Raises ValueError if it has none."""
    held, find = b"", _ServerName().find if port == HTTPS_PORT else _host_header
    while len(held) < _LONGEST_OPENING and (chunk := await reader.read(_LONGEST_OPENING)):
        held += chunk
        if name := find(held):
            return held, name.lower().removesuffix(".")
    raise ValueError("it names no host")


def _host_header(held: bytes) -> str | None:
    head, is_whole, _ = held.partition(b"\r\n\r\n")
    found = _HOST_HEADER.search(head) if is_whole else None
    return found[1].decode() if found else None


class _ServerName:
    """Has OpenSSL read a ClientHello as far as its server name. No handshake is made."""

    def __init__(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._found: list[str | None] = []
        context.sni_callback = lambda _, name, __, found=self._found: found.append(name)
        self._incoming, self._fed = ssl.MemoryBIO(), 0
        self._tls = context.wrap_bio(self._incoming, ssl.MemoryBIO(), server_side=True)

    def find(self, held: bytes) -> str | None:
        self._fed += self._incoming.write(held[self._fed :])
        with suppress(ssl.SSLError):
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                return None
        if not any(self._found):
            raise ValueError("it names no host")
        return self._found[0]


async def _pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(_CHUNK_BYTES):
        writer.write(chunk)
        await writer.drain()
    if not writer.is_closing():
        writer.write_eof()
