"""The stand-in is a small process that outlives a host agent. It keeps the agent's address open
until the next agent starts, and ends the microVMs that expire meanwhile.

When a command's stream drops, E2B's SDK asks for the sandbox's health, and gives the command up
unless that is answered in 5 s. It hardly retries a refused connection, but waits a minute for a
reply. So the stand-in answers for health, and holds every other request until an agent is back.
"""

import asyncio
import json
import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from runner.host.journal import Journal
from runner.protocol.connect import ENVD_PORT
from runner.sandbox.firecracker.leftovers import clear_up
from runner.sandbox.kept import KEPT, records

HANDOVER_SOCKET = KEPT / "stand-in.sock"
"""The next agent gets the listening socket here, and sends one of these once it is serving."""
SAME_ADDRESS, OTHER_ADDRESS = b"1", b"0"

_HEAD_S = 10
_LOOK_EVERY_S = 0.5
_PIECE_BYTES = 64 * 1024
_HEALTH = re.compile(rb"(GET|HEAD) /health[ ?]")
_SANDBOX = re.compile(rb"\r\n(e2b-sandbox-id:|host: *%d-)" % ENVD_PORT, re.IGNORECASE)
_OWN_PORT = re.compile(
    rb"\r\n(e2b-sandbox-port: *(?!%d)\d|host: *(?!%d)\d+-[0-9a-f]{20})" % (ENVD_PORT, ENVD_PORT),
    re.IGNORECASE,
)
_RUNNING = b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n"
_RESTARTING = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"


class HeldRequests:
    """Holds each connection's first request, and then relays it to the next agent."""

    def __init__(self, address: tuple[str, int], most: int, has_tls: bool) -> None:
        self._address, self._most = address, most
        self._agent = asyncio.get_running_loop().create_future()
        self._requests: set[asyncio.Task[None]] = set()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if has_tls else None
        if self._tls:  # It connects only to the very socket that it has handed on.
            self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE

    def admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._requests) >= self._most:
            writer.close()
            return
        task = asyncio.create_task(self._serve(reader, writer))
        self._requests.add(task)
        task.add_done_callback(self._requests.discard)

    async def pass_on(self) -> None:
        self._agent.set_result(None)
        await asyncio.sleep(_HEAD_S)  # A handshake may be under way.
        while self._requests:
            await asyncio.wait(self._requests)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError), closing(writer):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _HEAD_S)
            if _HEALTH.match(head) and not (_OWN_PORT.search(head) or self._agent.done()):
                writer.write(_RUNNING if _SANDBOX.search(head) else _RESTARTING)
                return
            held = bytearray(_as_last_request(head))
            leaving = asyncio.create_task(_until_client_leaves(reader, held))
            await asyncio.wait([leaving, self._agent], return_when=asyncio.FIRST_COMPLETED)
            if not leaving.cancel():  # A command that its client gave up on must not start.
                return
            replies, to_agent = await asyncio.open_connection(*self._address, ssl=self._tls)
            to_agent.write(held)
            await asyncio.gather(_relay(reader, to_agent), _relay(replies, writer))


def _as_last_request(head: bytes) -> bytes:
    """Has the agent close the connection after its reply, so that the relay ends."""
    if b"\r\nupgrade:" in head.lower():
        return head
    return re.sub(rb"(?i)\r\nconnection:[^\r]*", b"", head)[:-2] + b"Connection: close\r\n\r\n"


async def _until_client_leaves(reader: asyncio.StreamReader, held: bytearray) -> None:
    with suppress(OSError):
        while more := await reader.read(_PIECE_BYTES):
            held += more
            if len(held) > _PIECE_BYTES:
                await asyncio.Future()


async def _relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(writer):
        while data := await reader.read(_PIECE_BYTES):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        await writer.wait_closed()


async def stand_in(
    bound: socket.socket, handover: Path, wait_s: float, most: int, certificate: Sequence[str]
) -> bool:
    """Returns True if no agent came in time. It also ends if `cleanup` removes its socket."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH) if certificate else None
    if tls:
        with suppress(OSError):  # Even if no client can connect, expired microVMs must be ended.
            tls.load_cert_chain(certificate[0], certificate[1])
    held, deadline = HeldRequests(bound.getsockname()[:2], most, bool(tls)), time.time() + wait_s
    handover.unlink(missing_ok=True)
    with socket.create_server(str(handover), family=socket.AF_UNIX) as callers:
        callers.settimeout(_LOOK_EVERY_S)
        with closing(await asyncio.start_server(held.admit, sock=bound, ssl=tls, backlog=most)):
            while not (news := await asyncio.to_thread(_receive_agent, callers, bound)):
                if not handover.exists():
                    return False
                if time.time() >= deadline:
                    return True
                await asyncio.to_thread(_end_expired)
    if news == SAME_ADDRESS:
        await held.pass_on()
    return False


def _receive_agent(callers: socket.socket, bound: socket.socket) -> bytes:
    """Returns nothing if no agent calls, or if the one that does fails to start."""
    with suppress(OSError), callers.accept()[0] as agent:
        socket.send_fds(agent, [b"\n"], [bound.fileno()])
        return agent.recv(1)
    return b""


def _end_expired() -> None:
    for record in records().values():
        if record.ends_at <= time.time():
            record.kept.process().kill()


def main() -> None:
    descriptor, *settings = json.loads(sys.argv[1])
    os.umask(0o077)
    was_serving = sys.stdin.buffer.read()
    if was_serving and asyncio.run(
        stand_in(socket.socket(fileno=descriptor), HANDOVER_SOCKET, *settings)
    ):
        with Journal() as journal:  # An agent that has just taken it keeps the microVMs.
            clear_up(journal)
