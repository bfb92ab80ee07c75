"""Reads and writes E2B's HTTP bodies, Connect streams and errors, within size and time limits."""

import asyncio
import base64
import fcntl
import json
import sys
import termios
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from runner.protocol.connect import END_OF_STREAM, STREAM_TYPE, TooLong, envelope, next_envelope
from runner.protocol.wire import Refusal

MAX_BODY_BYTES = 4 << 20
CLIENT_TIMEOUT_S = 30
"""A client has stalled if it sends no byte of its request for this long."""
READER_TIMEOUT_S = 300
"""How long a client may seem to read nothing. It is long, because TCP shows a slow reader's
progress only in large, rare steps."""

_LOOKS = 10
_STATUSES = {
    "invalid_argument": 400,
    "failed_precondition": 400,
    "unauthenticated": 401,
    "permission_denied": 403,
    "not_found": 404,
    "canceled": 408,
    "already_exists": 409,
    "out_of_range": 413,
    "resource_exhausted": 429,
    "internal": 500,
    "unimplemented": 501,
    "gone": 502,
    "unavailable": 503,
    "deadline_exceeded": 504,
    "no_space": 507,
}
_NOT_CONNECTS_OWN = {"gone": "unavailable", "no_space": "internal"}

_T = TypeVar("_T")
_Body = TypeVar("_Body", bound="Body")


class Body(BaseModel):
    """The base of the JSON bodies of requests. Unknown keys are ignored, since each SDK release
    adds some."""

    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False)


def unsupported(what: str, instead: str = "") -> Refusal:
    return Refusal("unimplemented", f"Tailwall's host agent has no {what}. {instead}".strip())


def user_of(request: web.BaseRequest) -> str | None:
    """Returns the user that a request names, in its query or as its Basic authentication name."""
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    try:
        named = base64.b64decode(credentials).decode() if scheme == "Basic" else ""
    except ValueError:
        raise Refusal("invalid_argument", "The Authorization header names no user.") from None
    return request.query.get("username") or named.removesuffix(":") or None


async def received(request: web.BaseRequest, step: Awaitable[_T], seconds: float = 0) -> _T:
    """Awaits a read from the client for as long as bytes keep arriving."""
    if request.content.is_eof():  # All of it has arrived.
        return await step
    return await _unless_stalled(
        step, seconds or CLIENT_TIMEOUT_S, lambda: request.content.total_bytes
    )


async def sent(request: web.BaseRequest, step: Awaitable[None]) -> None:
    """Awaits a write to the client for as long as it keeps taking bytes."""
    await _unless_stalled(step, READER_TIMEOUT_S, lambda: _untaken_bytes(request.transport))


async def _unless_stalled(step: Awaitable[_T], seconds: float, progress: Callable[[], int]) -> _T:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def look(before: int | None) -> None:
        nonlocal timer
        if (now := progress()) != before and not deadline.expired():
            deadline.reschedule(loop.time() + seconds)
        timer = loop.call_later(seconds / _LOOKS, look, now)

    timer = loop.call_later(seconds / _LOOKS, look, None)
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await step
    except TimeoutError:
        raise Refusal("canceled", f"The client stalled for {seconds:g} s.") from None
    finally:
        timer.cancel()


def _untaken_bytes(transport: asyncio.Transport | None) -> int:
    """Counts the unsent bytes, including the kernel's, whose queue hides a slow reader's
    progress."""
    if transport is None or transport.is_closing():
        return 0
    queued = fcntl.ioctl(transport.get_extra_info("socket"), termios.TIOCOUTQ, bytes(4))
    return transport.get_write_buffer_size() + int.from_bytes(queued, sys.byteorder)


async def read_body(request: web.BaseRequest, model: type[_Body]) -> _Body:
    return parsed(await read_bytes(request), model)


async def read_bytes(request: web.BaseRequest) -> bytes:
    async def whole() -> bytes:
        body = bytearray()
        while max(request.content_length or 0, len(body)) <= MAX_BODY_BYTES:
            if not (chunk := await request.content.readany()):
                return bytes(body)
            body += chunk
        raise _too_long()

    return await received(request, whole()) or b"{}"


async def read_envelope(request: web.BaseRequest, model: type[_Body]) -> _Body | None:
    """Returns the next message, or None at the end of the stream. The caller limits the wait."""
    try:
        if not (found := await next_envelope(request.content.readexactly, MAX_BODY_BYTES)):
            return None
    except TooLong:
        raise _too_long() from None
    except EOFError:
        raise Refusal("invalid_argument", "The body ends inside a message.") from None
    if found[0]:
        raise unsupported("compressed messages")
    return parsed(found[1], model)


async def read_first_envelope(request: web.BaseRequest, model: type[_Body]) -> _Body:
    if (message := await received(request, read_envelope(request, model))) is None:
        raise Refusal("invalid_argument", "The body holds no message.")
    return message


def last_envelope(refusal: Refusal | None = None) -> bytes:
    return envelope({"error": _connect_error(refusal)} if refusal else {}, END_OF_STREAM)


def answer(document: Any, status: int = 200) -> web.Response:
    body = json.dumps(document).encode()
    return web.Response(body=body, status=status, content_type="application/json")


def error_answer(request: web.BaseRequest, refusal: Refusal) -> web.Response:
    status = _STATUSES.get(refusal.code, 500)
    if request.content_type == STREAM_TYPE:
        return web.Response(body=last_envelope(refusal), content_type=STREAM_TYPE)
    if request.path.startswith(("/process.", "/filesystem.")):
        return answer(_connect_error(refusal), status)
    return answer({"code": status, "message": str(refusal)}, status)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def _connect_error(refusal: Refusal) -> dict[str, str]:
    code = refusal.code if refusal.code in _STATUSES else "internal"
    # A file's name need not be UTF-8, and a client's JSON parser may insist on it.
    message = str(refusal).encode(errors="replace").decode()
    return {"code": _NOT_CONNECTS_OWN.get(code, code), "message": message}


def _too_long() -> Refusal:
    return Refusal("out_of_range", f"The body is past the limit of {MAX_BODY_BYTES >> 20} MiB.")


def parsed(text: bytes, model: type[_Body]) -> _Body:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise _invalid(error) from None


def read_query(request: web.BaseRequest, model: type[_Body]) -> _Body:
    try:
        return model.model_validate(dict(request.query))
    except ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: ValidationError) -> Refusal:
    """Describes a validation error without quoting the value, which may be a secret."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))[:200] or "The body"
    return Refusal("invalid_argument", f"{where}: {first['msg'].removeprefix('Value error, ')}.")
