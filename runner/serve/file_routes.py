"""/files and the `filesystem.Filesystem` service of E2B's guest daemon."""

import asyncio
import io
import json
import os
import re
import secrets
import stat
from collections.abc import Awaitable, Callable
from email.message import Message as Headers
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated, Any
from urllib.parse import unquote

from aiohttp import BodyPartReader, web
from pydantic import Field

from runner.protocol.wire import CHUNK_BYTES, PAGE_BYTES, Message, Refusal
from runner.serve.host import Host
from runner.serve.protocol import Body, answer, read_body, received, sent, timestamp, user_of
from runner.serve.sandbox import ServedSandbox

MAX_TRANSFER_BYTES = 1 << 30
MAX_FILES_AT_ONCE = 10_000
_MOST_PAGES = 32
_LISTED_AT_ONCE_BYTES = 2048

_Path = Annotated[str, Field(max_length=4096)]


class _AtPath(Body):
    path: _Path = ""


class _Listing(_AtPath):
    depth: Annotated[int, Field(ge=0)] = 1


class _Move(Body):
    source: _Path
    destination: _Path


async def describe(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    return await _entry_of(request, sandbox, "stat", path=(await read_body(request, _AtPath)).path)


async def make_dir(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    asked = await read_body(request, _AtPath)
    return await _entry_of(request, sandbox, "make_dir", path=asked.path)


async def move(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    asked = await read_body(request, _Move)
    return await _entry_of(request, sandbox, "move", source=asked.source, path=asked.destination)


async def listing(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.StreamResponse:
    """Converts a few entries at a time, so that a long listing holds up no other request."""
    asked = await read_body(request, _Listing)
    pieces, skip = list[bytes](), 0
    for _page in range(_MOST_PAGES):
        reply, data = await _ask(request, sandbox, "list", **dict(asked), skip=skip)
        lines = io.BytesIO(data)
        while some := lines.readlines(_LISTED_AT_ONCE_BYTES):
            entries = json.dumps([_entry(json.loads(line)) for line in some])[1:-1]
            pieces.append(b"," * bool(pieces) + entries.encode())
            await asyncio.sleep(0)
        if not (skip := reply.get("next", 0)):
            return await _answer_in_pieces(request, [b'{"entries":[', *pieces, b"]}"])
    limit = f"{_MOST_PAGES * PAGE_BYTES >> 20} MiB"
    raise Refusal("out_of_range", f"The listing is past the limit of {limit}. Lower its depth.")


async def _answer_in_pieces(request: web.BaseRequest, pieces: list[bytes]) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    response.content_length = sum(map(len, pieces))
    await response.prepare(request)
    for piece in pieces:
        await sent(request, response.write(piece))
        await asyncio.sleep(0)
    return response


async def remove(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    await _ask(request, sandbox, "remove", path=_named((await read_body(request, _AtPath)).path))
    return answer({})


async def download(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.StreamResponse:
    path = _named(request.query.get("path"))
    reply, data = await _ask(request, sandbox, "read", path=path, offset=0)
    _check_size(reply["size"])
    response, offset = web.StreamResponse(headers={"Content-Type": "application/octet-stream"}), 0
    await response.prepare(request)
    while data:
        await sent(request, response.write(data))
        _check_size(offset := offset + len(data))
        if offset == reply["size"]:  # A file under /proc has size 0, so it is read to its end.
            break
        _reply, data = await _ask(request, sandbox, "read", path=path, offset=offset)
    await sent(request, response.write_eof())
    return response


async def upload(_: Host, request: web.BaseRequest, sandbox: ServedSandbox) -> web.Response:
    _check_size(request.content_length or 0)
    path, upload = request.query.get("path"), _Upload(request, sandbox)
    if request.content_type != "multipart/form-data":
        await upload.add(_named(path), request.content.read)
        return answer(upload.written)
    try:
        parts = await request.multipart()
        while part := await received(request, parts.next()):
            if not isinstance(part, BodyPartReader) or part.name != "file":
                raise ValueError("each part should be named 'file'")
            await upload.add(_named(path or _file_name(part)), partial(_piece_of, part))
    except (ValueError, AssertionError) as error:
        raise Refusal("invalid_argument", f"The multipart body cannot be read: {error}.") from None
    return answer(upload.written)


async def _piece_of(part: BodyPartReader, size: int) -> bytes:
    """Returns no bytes only at the part's closing boundary."""
    while not (data := await part.read_chunk(size)) and not part.at_eof():
        pass  # aiohttp raises once it has read past the body's end.
    return data


class _Upload:
    def __init__(self, request: web.BaseRequest, sandbox: ServedSandbox) -> None:
        self._request, self._sandbox = request, sandbox
        self._size = 0
        self.written: list[dict[str, str]] = []

    async def add(self, path: str, read: Callable[[int], Awaitable[bytes]]) -> None:
        if len(self.written) >= MAX_FILES_AT_ONCE:
            raise Refusal(
                "out_of_range", f"One request may write at most {MAX_FILES_AT_ONCE} files."
            )
        request, draft = self._request, {"path": path, "draft": secrets.token_hex(8)}
        offset, data = 0, await received(request, read(CHUNK_BYTES))
        try:
            while True:
                self._size += len(data)
                _check_size(self._size)
                following = data and await received(request, read(CHUNK_BYTES))
                place = draft | {"offset": offset, "last": not following}
                reply, _ = await _ask(request, self._sandbox, "write", data, **place)
                if not following:
                    break
                offset, data = offset + len(data), following
        except BaseException:
            self._sandbox.channel.tell({"op": "discard", **draft})
            raise
        path = _text(reply["path"])
        self.written.append({"name": PurePosixPath(path).name, "type": "file", "path": path})


async def _ask(
    request: web.BaseRequest, sandbox: ServedSandbox, op: str, data: bytes = b"", **fields: Any
) -> tuple[Message, bytes]:
    return await sandbox.channel.call({"op": op, "user": user_of(request), **fields}, data)


async def _entry_of(
    request: web.BaseRequest, sandbox: ServedSandbox, op: str, **fields: Any
) -> web.Response:
    reply, _ = await _ask(request, sandbox, op, **fields)
    return answer({"entry": _entry(reply["entry"])})


def _entry(found: Message) -> dict[str, Any]:
    entry = {
        "name": PurePosixPath(_text(found["path"])).name,
        "type": "FILE_TYPE_DIRECTORY" if found["folder"] else "FILE_TYPE_FILE",
        "path": _text(found["path"]),
        "size": str(found["size"]),
        "mode": found["mode"] & 0o777,
        "permissions": stat.filemode(found["mode"]),
        "owner": found["owner"],
        "group": found["group"],
        "modifiedTime": timestamp(min(max(found["modified"], 0), 2**37)),
    }
    return entry | {"symlinkTarget": _text(found["link"])} if "link" in found else entry


def _text(path: str) -> str:
    """Replaces the bytes of a file name that are not UTF-8, which the protocol requires."""
    return os.fsencode(path).decode(errors="replace")


def _file_name(part: BodyPartReader) -> str | None:
    """Returns the whole name. `part.filename` would drop the slash of an absolute path."""
    headers = Headers()
    headers["Content-Disposition"] = part.headers["Content-Disposition"]
    # Clients escape these three characters as HTML forms do, and leave a percent sign alone.
    return re.sub("%(22|0A|0D)", lambda found: unquote(found[0]), headers.get_filename(""))


def _named(path: str | None) -> str:
    if not path:
        raise Refusal("invalid_argument", "The request names no path.")
    return path


def _check_size(count: int) -> None:
    if count > MAX_TRANSFER_BYTES:
        raise Refusal(
            "out_of_range", f"One transfer may be at most {MAX_TRANSFER_BYTES >> 30} GiB."
        )
