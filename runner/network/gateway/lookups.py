"""Answers nginx's question for each request: which recorded response is it? While downloads are
being recorded, a request that has none is fetched."""

import hashlib
import http.client
import socketserver
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from runner.network.gateway import fetching
from runner.network.gateway.fetching import Asked
from runner.network.gateway.tally import Tally
from runner.network.recording import (
    LARGEST_TOKEN_REPLY,
    Headers,
    Recording,
    Response,
    content_headers,
    request_key,
)

_LARGEST_SENT_HERE = 64 << 10
"""nginx sends larger files itself."""
_NAME_CHARS = 200
_NO_BODY = (204, 304)


class Lookups(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, path: Path, recording: Recording, tally: Tally) -> None:
        super().__init__(str(path), _Lookup)
        path.chmod(0o666)
        self.recording, self.tally, self.is_recording = recording, tally, False
        self.locks: dict[str, threading.Lock] = {}
        self.with_credentials: dict[str, tuple[int, Headers, bytes]] = {}
        """Responses whose signature or token was not stored. A sandbox needs the real one for as
        long as its next request may have to be fetched."""

    def record(self) -> None:
        self.is_recording = True

    def replay(self) -> dict[str, Response]:
        """Stops recording, and returns the responses. A fetch that ends later is never served."""
        self.is_recording = False
        self.recording = Recording(self.recording.folder, dict(self.recording.responses))
        return self.recording.responses

    def handle_error(self, *_: object) -> None:
        """Ignores errors. A sandbox may hang up at any time, and nginx answers 502 otherwise."""


class _Lookup(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1
    server: Lookups
    _sender: str

    def log_message(self, *_: object) -> None:
        """Nothing is logged, since an address may hold a credential."""

    def _answer(self) -> None:
        server, (self._sender, scheme) = self.server, self.headers["X-Tailwall"].split()
        url = f"{scheme}://{self.headers.get('Host', '')}{self.path}"
        asked = Asked(self.command, url, self.headers.items(), self._body())
        varying: Any = self.headers
        key = request_key(self.command, url, varying, asked.body)
        if server.is_recording and key not in server.recording.responses:
            with server.locks.setdefault(key, threading.Lock()):
                if key not in server.recording.responses and self._fetch(key, asked):
                    return
        if server.is_recording and (real := server.with_credentials.get(key)):
            self._send(*real)
        elif found := server.recording.responses.get(key):
            self._send_recorded(found)
        else:
            self._refuse(asked)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length") or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _send_recorded(self, found: Response) -> None:
        is_file = self.command == "GET" and found.status == 200
        if self.command == "HEAD":
            self._begin(found.status, [*found.headers, ("Accept-Ranges", "bytes")], found.size)
        elif is_file and (found.size > _LARGEST_SENT_HERE or "Range" in self.headers):
            file = "X-Accel-Redirect", f"/.tailwall-bodies/{found.body}"
            self._begin(found.status, [*found.headers, file], 0)
        else:
            self._begin(found.status, found.headers, found.size)
            with (self.server.recording.bodies / found.body).open("rb") as body:
                self.wfile.writelines(iter(lambda: body.read(1 << 18), b""))

    def _fetch(self, key: str, asked: Asked) -> bool:
        """Fetches and records a response. Returns whether the request has been answered."""
        recording, has_begun = self.server.recording, False
        try:
            with fetching.fetched(asked) as reply:
                if not fetching.is_recordable(reply.status):
                    self._pass_on_unrecorded(asked, reply)
                    return True
                headers = content_headers(reply.getheaders())
                first = next(rest := fetching.add(recording, key, asked, reply))
                is_large = len(first) > LARGEST_TOKEN_REPLY
                # A client would give up if it heard nothing until a large file had been stored.
                if has_begun := is_large and "Range" not in self.headers:
                    self._stream(reply, headers, first, rest)
                    return True
                deque(rest, maxlen=0)
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = str(getattr(error, "strerror", None) or error)[:_NAME_CHARS]
            if has_begun:
                self.server.tally.miss(self._sender, f"{_name(asked)}: {cause}")
                self.close_connection = True
            else:
                self._refuse(asked, cause)
            return True
        stored, body = recording.responses[key], hashlib.sha256(first).hexdigest()
        if not is_large and (stored.headers, stored.body) != (headers, body):
            self.server.with_credentials[key] = reply.status, headers, first
        return False

    def _stream(
        self, reply: http.client.HTTPResponse, headers: Headers, first: bytes, rest: Iterable[bytes]
    ) -> None:
        """The last chunk is held back until the response is recorded. The download goes on if the
        sandbox hangs up, so that its next try finds it."""
        length = reply.getheader("Content-Length")
        self._begin(reply.status, headers, int(length) if length else None)
        held = first
        for chunk in rest:
            self._write(held, chunked=not length)
            held = chunk
        self._write(held, chunked=not length)
        if not length:
            self._write(b"", chunked=True)

    def _write(self, data: bytes, chunked: bool) -> None:
        with suppress(OSError):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if chunked else data)

    def _pass_on_unrecorded(self, asked: Asked, reply: http.client.HTTPResponse) -> None:
        if reply.status != 401:  # A client that has a credential now asks again with it.
            cause = f"the server answered {reply.status}"
            self.server.tally.miss(self._sender, f"{_name(asked)}: {cause}")
        challenges = [(n, is_) for n, is_ in reply.getheaders() if n.lower() == "www-authenticate"]
        headers = [*content_headers(reply.getheaders()), *challenges]
        self._send(reply.status, headers, reply.read(_LARGEST_SENT_HERE))

    def _refuse(self, asked: Asked, cause: str = "") -> None:
        self.server.tally.miss(self._sender, _name(asked) + (cause and f": {cause}"))
        said = f"Tailwall has no recording of this request{cause and f': {cause}'}.\n"
        self._send(502, [("Content-Type", "text/plain")], said.encode())

    def _send(self, status: int, headers: Headers, body: bytes) -> None:
        self._begin(status, headers, len(body))
        if self.command != "HEAD":
            self.wfile.write(body)

    def _begin(self, status: int, headers: Headers, length: int | None) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        if length is None:
            self.send_header("Transfer-Encoding", "chunked")
        elif status not in _NO_BODY:
            self.send_header("Content-Length", str(length))
        self.end_headers()


def _name(asked: Asked) -> str:
    """Names a request without its query, which may hold a credential."""
    return f"{asked.method} {asked.url.partition('?')[0]}"[:_NAME_CHARS]
