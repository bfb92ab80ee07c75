"""Frames a command's stream so that its client reattaches if the agent dies.

E2B's SDK takes a chunked body that is cut short for a lost sandbox. Harbor reattaches only after a
reset, or a body that ends cleanly with no exit status.
"""

import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from aiohttp import web

from runner.serve.addressing import FLEET_HEADER

_RESET, _CLOSE = struct.pack("ii", 1, 0), struct.pack("ii", 0, 0)


class _UntilClosed(web.StreamResponse):
    _length_check = False  # aiohttp has no public way to leave chunking out.


@contextmanager
def reattachable_stream(
    request: web.BaseRequest, headers: Mapping[str, str]
) -> Iterator[web.StreamResponse]:
    """A body that ends with its connection passes through any proxy, and a reset does not. But TLS
    takes that end for an error, so a client that speaks it directly gets the reset."""
    if not (request.secure and request.transport) or FLEET_HEADER in request.headers:
        response = _UntilClosed(headers=headers)
        response.force_close()
        yield response
        return
    connection = request.transport.get_extra_info("socket")
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
    try:
        yield web.StreamResponse(headers=headers)
    finally:
        with suppress(OSError):  # The client has gone.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _CLOSE)
