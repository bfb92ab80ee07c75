"""Opens the agent's address, with TLS and the fleet if they are asked for, and serves on it."""

import asyncio
import ipaddress
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from typing import Any

from runner.host.limits import raise_open_file_limit
from runner.model.backends import backend_kind
from runner.model.errors import BadInput, TailwallError
from runner.model.remarks import Say
from runner.serve.addressing import id_prefix
from runner.serve.connections import UNAUTHENTICATED_S, Server
from runner.serve.fleet.peers import Peers
from runner.serve.fleet.routes import Fleet
from runner.serve.host import Host
from runner.serve.memory_watch import MemoryWatch
from runner.serve.protocol import READER_TIMEOUT_S
from runner.serve.settings import Settings
from runner.serve.succession import Predecessor, StandIn
from runner.serve.tls import Certificate

MAX_CONNECTIONS = 16_384
BACKLOG = 4096
_LAST_REPLIES_S = 2


class Listener:
    """The agent's listening socket. It is opened before the host is made ready, so that a wrong
    address or certificate is refused at once."""

    stand_in: StandIn | None = None
    _predecessor: Predecessor | None = None

    def __init__(self, settings: Settings, bound: socket.socket, say: Say) -> None:
        self._settings, self._socket, endpoint = settings, bound, settings.endpoint
        self._certificate = endpoint.certificate and Certificate(*endpoint.certificate, say)
        self.most_connections = min(MAX_CONNECTIONS, raise_open_file_limit() // 2 - 64)
        address, self.port = bound.getsockname()[:2]
        self._peers, self._id_prefix = None, ""
        if endpoint.fleet is not None:
            if bound.family != socket.AF_INET or ipaddress.ip_address(address).is_unspecified:
                raise BadInput(
                    f"An agent of a fleet cannot listen at {address}, since its sandboxes' ids say "
                    "where it is.",
                    "Give --listen this host's own IPv4 address.",
                )
            self._peers = Peers(endpoint, (address, self.port), settings.key, say)
            self._id_prefix = id_prefix(address, self.port, endpoint.fleet_key)
        scheme = "https" if self._certificate else "http"
        self.url = f"{scheme}://{f'[{address}]' if ':' in address else address}:{self.port}"

    @classmethod
    @contextmanager
    def opened(cls, settings: Settings, say: Say) -> Iterator["Listener"]:
        encrypted = settings.encrypted_network or bool(settings.endpoint.certificate)
        keeps = backend_kind(settings.held.spec().backend).can("microvms") and not os.geteuid()
        with ExitStack() as leave:
            before = leave.enter_context(closing(Predecessor())) if keeps else None
            try:
                bound = listening_socket(settings.host, settings.port, encrypted, before)
            except (OSError, UnicodeError) as error:
                where = f"{settings.host}:{settings.port}"
                fix = "Give another --listen."
                raise TailwallError(f"Cannot listen on {where}: {error}.", fix) from None
            listener = cls(settings, leave.enter_context(bound), say)
            if keeps:
                wait_s, most = settings.waits.adopt_wait, listener.most_connections
                stand_in = StandIn(bound, wait_s, most, settings.endpoint.certificate)
                listener.stand_in = leave.enter_context(closing(stand_in))
                listener._predecessor = before
            yield listener

    @asynccontextmanager
    async def serving(self, host: Host) -> AsyncIterator[None]:
        """Leaving it ends every sandbox, and then every connection."""
        host.domain, host.id_prefix = self._settings.endpoint.domain, self._id_prefix
        tls: dict[str, Any] = {}
        if self._certificate:
            tls = {"ssl": self._certificate.context, "ssl_handshake_timeout": UNAUTHENTICATED_S}
        async with AsyncExitStack() as leave:
            fleet = None
            if self._peers:
                fleet = Fleet(host, await leave.enter_async_context(self._peers.joined()))
            await host.adopt()
            server = self._server = Server(host, self._settings.key, self.most_connections, fleet)
            accepting = self._accepting = await asyncio.get_running_loop().create_server(
                server, sock=self._socket, backlog=BACKLOG, **tls
            )
            if self.stand_in and self._predecessor:
                self.stand_in.arm()
                self._predecessor.relieve()
            duties = [server.close_stale(), host.watch_sandboxes(), host.watch_templates()]
            if (overcommit := float(host.templates.measured.overcommit)) > 1:
                duties.append(MemoryWatch(host, overcommit).run())
            background = [asyncio.create_task(each) for each in duties]
            try:
                yield
            finally:
                for task in background:
                    task.cancel()
                await host.end_all()
                if self.stand_in:
                    self.stand_in.close()
                accepting.close()
                server.pre_shutdown()
                await server.shutdown(_LAST_REPLIES_S)

    async def hand_over(self) -> None:
        """Leaves new connections to the stand-in, and finishes the requests that are under way."""
        assert self.stand_in
        self.stand_in.begin()
        self._accepting.close()
        await self._server.wind_down()


def listening_socket(
    host: str, port: int, encrypted: bool = False, before: Predecessor | None = None
) -> socket.socket:
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if not (encrypted or ipaddress.ip_address(address[0]).is_loopback):
        raise BadInput(
            f"Without a certificate `serve` speaks plain HTTP, so on {host} anyone on the path "
            "could read the key.",
            "Give --tls-cert and --tls-key. Or pass --encrypted-network if something else encrypts "
            "this traffic, such as WireGuard or a service mesh.",
        )
    if before and (inherited := before.socket_at(str(address[0]), port)):
        return inherited
    listener = socket.create_server(address, family=family, backlog=BACKLOG)
    if sys.platform == "linux":
        # Otherwise the kernel resends a keepalive to a vanished client for a quarter of an hour.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, READER_TIMEOUT_S * 1000)
    return listener
