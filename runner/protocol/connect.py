"""The framing of the Connect protocol's streams, for `serve` and for the client of E2B services."""

import json
import struct
from asyncio import IncompleteReadError
from collections.abc import Awaitable, Callable
from typing import Any

ENVD_PORT = 49983
"""E2B's SDK sends commands and file requests to this port of a sandbox."""
STREAM_TYPE = "application/connect+json"
END_OF_STREAM = 2
_HEADER = struct.Struct(">BI")  # A byte of flags, and the message's length


class TooLong(Exception):
    """A message says that it is longer than its reader allows."""


def envelope(message: Any, flags: int = 0) -> bytes:
    text = json.dumps(message, separators=(",", ":")).encode()
    return _HEADER.pack(flags, len(text)) + text


async def next_envelope(
    read_exactly: Callable[[int], Awaitable[bytes]], most_bytes: int
) -> tuple[int, bytes] | None:
    """Returns the next message's flags and bytes, or None at the end of the stream. Raises TooLong,
    or EOFError if the stream ends inside a message."""
    try:
        flags, size = _HEADER.unpack(await read_exactly(_HEADER.size))
    except IncompleteReadError as error:
        if error.partial:
            raise
        return None
    if size > most_bytes:
        raise TooLong
    return flags, await read_exactly(size)
