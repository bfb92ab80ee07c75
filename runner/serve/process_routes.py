"""The `process.Process` service of E2B's guest daemon."""

import asyncio
import base64
import signal
import time
from contextlib import ExitStack, suppress
from typing import Annotated, Any, Literal

from aiohttp import web
from pydantic import Field

from runner.protocol.connect import STREAM_TYPE, envelope
from runner.protocol.wire import Message, Refusal
from runner.serve.commands import Command, OutputListener
from runner.serve.control_routes import Variables
from runner.serve.host import Host
from runner.serve.protocol import (
    CLIENT_TIMEOUT_S,
    Body,
    answer,
    last_envelope,
    read_body,
    read_envelope,
    read_first_envelope,
    received,
    sent,
    user_of,
)
from runner.serve.sandbox import ServedSandbox
from runner.serve.streams import reattachable_stream

KEEPALIVE_S = 20
_INPUT_TIMEOUT_S = 4 * CLIENT_TIMEOUT_S  # The SDK's input streams send a keepalive every 50 s.
_STREAM_HEADERS = {"Content-Type": STREAM_TYPE}
_ONE_WRITE_BYTES = 16 * 1024
_KEEPALIVE = envelope({"event": {"keepalive": {}}})

_Cells = Annotated[int, Field(ge=0, le=65_535)]


class _Config(Body):
    cmd: Annotated[str, Field(min_length=1)]
    args: list[str] = []
    envs: Variables = None
    cwd: str | None = None


class _Size(Body):
    rows: _Cells = 24
    cols: _Cells = 80


class _Terminal(Body):
    size: _Size = _Size()

    @property
    def cells(self) -> list[int]:
        return [self.size.rows, self.size.cols]


class _Start(Body):
    process: _Config
    pty: _Terminal | None = None
    tag: str | None = None
    stdin: bool = False


class _Selector(Body):
    pid: int | None = None
    tag: str | None = None


class _Selected(Body):
    process: _Selector

    def among(self, sandbox: ServedSandbox, ended_too: bool = False) -> Command:
        return sandbox.find(self.process.pid, self.process.tag, ended_too)


class _Signal(_Selected):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 15, 9]


class _Resize(_Selected):
    pty: _Terminal


class _Keys(Body, val_json_bytes="base64"):
    stdin: bytes = b""
    pty: bytes = b""


class _Data(Body):
    input: _Keys = _Keys()


class _Input(_Selected, _Data):
    pass


class _StreamedInput(Body):
    start: _Selected | None = None
    data: _Data | None = None


async def start(host: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.StreamResponse:
    asked, timeout_s = await read_first_envelope(request, _Start), _timeout_s(request)
    config = asked.process
    order: Message = {
        "arguments": [config.cmd, *config.args],
        "env": config.envs or {},
        "cwd": config.cwd,
        "user": user_of(request),
        "stdin": asked.stdin,
    }
    if asked.pty:
        order["pty"] = asked.pty.cells
    command, listener = await sandbox.start(
        order, config.model_dump(exclude_none=True), asked.tag, host.waits.command_wait, timeout_s
    )
    return await _stream(request, sandbox, command, listener, None)


async def connect(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.StreamResponse:
    """Attaches to a command. A time-out here ends only the stream, and not the command."""
    command = (await read_first_envelope(request, _Selected)).among(sandbox, ended_too=True)
    timeout_s = _timeout_s(request)
    deadline = time.monotonic() + timeout_s if timeout_s else None
    return await _stream(request, sandbox, command, command.attach(), deadline)


async def listing(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    await read_body(request, Body)
    running = [each for each in sandbox.commands.values() if each.pid and not each.ended_at]
    tagged = ({"tag": each.tag} if each.tag else {} for each in running)
    listed = [{"pid": c.pid, "config": c.config} | t for c, t in zip(running, tagged, strict=True)]
    return answer({"processes": listed})


async def send_signal(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    asked = await read_body(request, _Signal)
    number = signal.SIGKILL if asked.signal in ("SIGNAL_SIGKILL", 9) else signal.SIGTERM
    return await _ask(sandbox, asked, {"op": "signal", "signal": number})


async def resize(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    asked = await read_body(request, _Resize)
    return await _ask(sandbox, asked, {"op": "resize", "pty": asked.pty.cells})


async def send_input(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    asked = await read_body(request, _Input)
    return await _ask(sandbox, asked, {"op": "input"}, asked.input.stdin + asked.input.pty)


async def close_stdin(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    return await _ask(sandbox, await read_body(request, _Selected), {"op": "input", "close": True})


async def stream_input(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    if not (selected := (await read_first_envelope(request, _StreamedInput)).start):
        raise Refusal("invalid_argument", "The first message should name a process.")
    selected.among(sandbox)
    while typed := await received(
        request, read_envelope(request, _StreamedInput), _INPUT_TIMEOUT_S
    ):
        if typed.data:
            keys = typed.data.input
            await _ask(sandbox, selected, {"op": "input"}, keys.stdin + keys.pty)
    return web.Response(body=envelope({}) + last_envelope(), content_type=STREAM_TYPE)


async def _ask(
    sandbox: ServedSandbox, selected: _Selected, request: Message, data: bytes = b""
) -> web.Response:
    await sandbox.channel.call(request | {"command": selected.among(sandbox).id}, data)
    return answer({})


def _timeout_s(request: web.BaseRequest) -> float | None:
    text = request.headers.get("Connect-Timeout-Ms", "0")
    if not (text.isascii() and text.isdigit() and len(text) <= 10):
        raise Refusal("invalid_argument", "Connect-Timeout-Ms should be a whole number.")
    return int(text) / 1000 or None


async def _stream(
    request: web.BaseRequest,
    sandbox: ServedSandbox,
    command: Command,
    listener: OutputListener,
    deadline: float | None,
) -> web.StreamResponse:
    response, framing = web.StreamResponse(headers=_STREAM_HEADERS), ExitStack()
    pieces = [envelope({"event": {"start": {"pid": command.pid}}})]
    try:
        if sandbox.is_kept:
            response = framing.enter_context(reattachable_stream(request, _STREAM_HEADERS))
        if sandbox.is_leaving:
            response.force_close()
        while True:
            written = command.written
            for stream, data in command.take(listener).pieces:
                pieces.append(envelope({"event": {"data": {stream: _base64(data)}}}))
            failure = command.failure
            if deadline and time.monotonic() >= deadline:
                failure = Refusal("deadline_exceeded", "The stream timed out.")
            if failure or command.status is not None:
                pieces += [] if failure else [envelope({"event": {"end": _ending(command)}})]
                rest = b"".join(pieces) + last_envelope(failure)
                if not response.prepared and len(rest) < _ONE_WRITE_BYTES:
                    response = web.Response(body=rest, headers=_STREAM_HEADERS)
                else:
                    await response.prepare(request)
                    await sent(request, response.write_eof(rest))
                if command.ended_at:
                    sandbox.forget(command)
                return response
            await response.prepare(request)
            await sent(request, response.write(b"".join(pieces) or _KEEPALIVE))
            sandbox.note_heard(command, written)
            pieces.clear()
            left_s = deadline - time.monotonic() if deadline else KEEPALIVE_S
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left_s, KEEPALIVE_S)):
                    await listener.news.wait()
    finally:
        command.detach(listener)
        framing.close()


def _base64(data: bytearray) -> str:
    return base64.b64encode(data).decode()


def _ending(command: Command) -> dict[str, Any]:
    status, text = command.status or 0, command.ending
    ending = {"exitCode": max(status, -1), "exited": status >= 0, "status": text}
    return ending | {"error": text} if status else ending
