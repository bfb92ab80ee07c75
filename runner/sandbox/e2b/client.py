"""A client of E2B's protocol. It follows no redirect, and retries only a control request that met a
rate limit, since anything more would hide what the service did."""

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import aiohttp
from pydantic_core import from_json

from runner.protocol.connect import (
    END_OF_STREAM,
    ENVD_PORT,
    STREAM_TYPE,
    TooLong,
    envelope,
    next_envelope,
)
from runner.sandbox.e2b.faults import FaultLog, Outage, RateLimited, ServiceError, refusal

KEY_VARIABLE = "E2B_API_KEY"
_MAX_REPLY_BYTES = 64 << 20
_KEPT_OUTPUT_BYTES = 4096
_CALL_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=15)
_STREAM_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=15)
_CODES = {"resource_exhausted": 429, "not_found": 404, "unauthenticated": 401, "unavailable": 503}
RATE_LIMIT_TIMEOUT_S = 300
_LEAST_RETRY_S = 0.1


class RemoteSandbox(NamedTuple):
    id: str
    headers: Mapping[str, str]
    """These route a request to the sandbox."""


class Ended(NamedTuple):
    status: int | None
    """The exit status, or None if the command was killed at its time-out."""
    output: str
    """The end of what the command printed."""


class ServiceClient:
    def __init__(self, url: str, sandbox_url: str | None, key: str) -> None:
        """Call this inside the event loop."""
        self.url, self._sandbox_url, self._key = url, sandbox_url or url, key
        self._version = "/v2"
        self.faults = FaultLog()
        self._in_flight: set[asyncio.Timeout] = set()
        self._given_up = False
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept-Encoding",),
        )

    async def close(self) -> None:
        await self._session.close()

    async def create(
        self, template: str, labels: Mapping[str, str], timeout_s: int, offline: bool = False
    ) -> RemoteSandbox:
        order: dict[str, Any] = {"templateID": template, "timeout": timeout_s, "metadata": labels}
        order["autoPause"] = False  # Some services would keep an expired sandbox, and bill for it.
        order |= {"allow_internet_access": False} if offline else {}
        made = _document(await self._versioned("POST", "/sandboxes", json=order))
        if not isinstance(made, dict) or not (id := made.get("sandboxID") or made.get("sandboxId")):
            raise ServiceError(f"{self.url} answered a create with no sandboxID.", _NOT_E2B, 200)
        headers = {"E2b-Sandbox-Id": str(id), "E2b-Sandbox-Port": str(ENVD_PORT)}
        if token := made.get("envdAccessToken"):
            headers["X-Access-Token"] = str(token)
        return RemoteSandbox(str(id), headers)

    async def kill(self, id: str) -> None:
        try:
            await self._control("DELETE", f"/sandboxes/{quote(id, safe='')}")
        except ServiceError as error:
            if error.status != 404:
                raise

    async def renew(self, id: str, timeout_s: int) -> None:
        path = f"/sandboxes/{quote(id, safe='')}/timeout"
        await self._control("POST", path, json={"timeout": timeout_s})

    async def labelled(self, key: str, value: str) -> list[str]:
        """Returns one page of ids. It checks the label itself, since a server may ignore the
        filter."""
        query = {"metadata": urlencode({key: value})}
        found = _document(await self._versioned("GET", "/sandboxes", params=query))
        return [
            str(each.get("sandboxID") or each.get("sandboxId"))
            for each in (found if isinstance(found, list) else [])
            if isinstance(each, dict) and (each.get("metadata") or {}).get(key) == value
        ]

    async def ping(self) -> None:
        """Raises Outage if the service does not answer. Any answer will do."""
        url = f"{self.url}/health"
        try:
            async with self._session.get(url, allow_redirects=False, timeout=_CALL_TIMEOUT) as got:
                await got.content.read(2000)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from None
        finally:
            self._given_up = False

    def give_up(self) -> None:
        """Fails the requests in flight as an outage, and all others until the next ping ends."""
        self._given_up = True
        for deadline in self._in_flight:
            if not deadline.expired():
                deadline.reschedule(0)

    async def run(
        self,
        sandbox: RemoteSandbox,
        arguments: list[str],
        user: str | None = None,
        timeout_s: float | None = None,
        **process: Any,
    ) -> Ended:
        """Runs a command to its end. The keywords `envs` and `cwd` are passed on."""
        message = {"process": {"cmd": arguments[0], "args": arguments[1:], **process}}
        # Unless told otherwise, envd leaves the input open, and a command that reads it hangs.
        body = envelope(message | {"stdin": False})
        headers = {**sandbox.headers, "Content-Type": STREAM_TYPE}
        if user:
            headers["Authorization"] = f"Basic {base64.b64encode(f'{user}:'.encode()).decode()}"
        if timeout_s is not None:
            headers["Connect-Timeout-Ms"] = str(max(1, int(timeout_s * 1000)))
        url = f"{self._sandbox_url}/process.Process/Start"
        async with self._asked(
            "POST", url, _STREAM_TIMEOUT, data=body, headers=headers
        ) as response:
            return await self._follow(response)

    async def read(self, sandbox: RemoteSandbox, path: str, user: str | None) -> bytes | None:
        """Returns the file's content, or None if it does not exist."""
        try:
            return await self._file("GET", sandbox, path, user)
        except ServiceError as error:
            if error.status != 404 or isinstance(error, Outage):
                raise
            return None

    async def write(
        self, sandbox: RemoteSandbox, path: str, content: bytes, user: str | None
    ) -> None:
        form = aiohttp.FormData()
        form.add_field("file", content, filename="file")
        await self._file("POST", sandbox, path, user, data=form)

    async def _file(
        self, method: str, sandbox: RemoteSandbox, path: str, user: str | None, **options: Any
    ) -> bytes:
        query = {"path": path} | ({"username": user} if user else {})
        url = f"{self._sandbox_url}/files"
        return await self._fetch(method, url, params=query, headers=sandbox.headers, **options)

    async def _versioned(self, method: str, path: str, **options: Any) -> bytes:
        """Sends a control request, and falls back to the path without /v2, which older servers
        lack. A 404 may also mean that a template is missing, so the fallback is kept only if it
        works."""
        version = self._version
        try:
            return await self._control(method, version + path, **options)
        except ServiceError as error:
            if not version or error.status not in (404, 405):
                raise
            try:
                answer = await self._control(method, path, **options)
            except ServiceError as older:
                raise (error if older.status == 405 else older) from None
        self._version = ""
        return answer

    async def _control(self, method: str, path: str, **options: Any) -> bytes:
        """Waits for as long as a rate limit asks, within RATE_LIMIT_TIMEOUT_S in all."""
        headers, deadline = {"X-API-Key": self._key}, time.monotonic() + RATE_LIMIT_TIMEOUT_S
        while True:
            try:
                return await self._fetch(method, self.url + path, headers=headers, **options)
            except RateLimited as error:
                if time.monotonic() + error.retry_after_s > deadline:
                    raise
                await asyncio.sleep(max(error.retry_after_s, _LEAST_RETRY_S))

    async def _fetch(self, method: str, url: str, **options: Any) -> bytes:
        async with self._asked(method, url, _CALL_TIMEOUT, **options) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > _MAX_REPLY_BYTES:
                    raise ServiceError(f"A reply is past {_MAX_REPLY_BYTES >> 20} MiB.", "", 413)
            return bytes(body)

    @asynccontextmanager
    async def _asked(
        self, method: str, url: str, timeout: aiohttp.ClientTimeout, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        deadline = asyncio.timeout(0 if self._given_up else None)
        options |= {"allow_redirects": False, "timeout": timeout}
        try:
            async with deadline:
                self._in_flight.add(deadline)
                async with self._session.request(method, url, **options) as response:
                    if response.status >= 300:
                        raise self._refusal(response, await response.content.read(2000))
                    yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from None
        except ServiceError as error:
            # A sandbox that is to be killed may well be gone already.
            if (method, error.status) != ("DELETE", 404):
                self.faults.note(error)
            raise
        finally:
            self._in_flight.discard(deadline)

    def _unreachable(self, error: Exception) -> Outage:
        said = str(error) or "it did not answer in time"
        self.faults.note(outage := Outage(f"Cannot reach {self.url}: {said}.", "Check --service."))
        return outage

    def _refusal(self, response: aiohttp.ClientResponse, body: bytes) -> ServiceError:
        status, found = response.status, _document(body)
        if status < 400:
            where = self._plain(response.headers.get("Location", "elsewhere"))
            problem = f"{self.url} redirects to {where}, which is not followed."
            return ServiceError(problem, "Give the service's own address.", status)
        said = found.get("message") if isinstance(found, dict) else body.decode(errors="replace")
        return refusal(status, self._plain(said), response.headers.get("Retry-After"))

    def _plain(self, said: object) -> str:
        """Makes a server's message safe to store, since it may quote the key."""
        return " ".join(str(said).replace(self._key, "[key]").split())[:300]

    async def _follow(self, response: aiohttp.ClientResponse) -> Ended:
        output, status = b"", None
        try:
            while found := await next_envelope(response.content.readexactly, _MAX_REPLY_BYTES):
                flags, message = found[0], _mapping(_document(found[1]))
                if flags & END_OF_STREAM and (error := _mapping(message.get("error"))):
                    if error.get("code") == "deadline_exceeded":
                        return Ended(None, output.decode(errors="replace"))
                    code = _CODES.get(str(error.get("code")), 500)
                    raise refusal(code, self._plain(error.get("message")))
                event = _mapping(message.get("event"))
                for data in _mapping(event.get("data")).values():
                    with suppress(ValueError, TypeError):
                        output = (output + base64.b64decode(data))[-_KEPT_OUTPUT_BYTES:]
                if "end" in event:  # Protobuf's JSON leaves out a zero.
                    ending = _mapping(event["end"])
                    status = int(ending.get("exitCode") or ending.get("exit_code") or 0)
        except TooLong:
            raise ServiceError(
                "A command's reply is not a Connect stream.", _NOT_E2B, 200
            ) from None
        except EOFError:
            pass  # A stream that is cut short still counts if it has told of the command's end.
        if status is None:
            raise Outage("A command's stream ended before the command did.")
        return Ended(status, output.decode(errors="replace"))


_NOT_E2B = "Is it an E2B-compatible service?"


def _document(text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return None


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
