"""Proxies HTTP and WebSocket to a server that listens inside a sandbox."""

import asyncio
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast

import aiohttp
from aiohttp import WSMsgType, web
from multidict import CIMultiDict
from yarl import URL

from runner.protocol.wire import Refusal
from runner.serve.host import Host
from runner.serve.relay import body_of, pass_back, passed_on, relaying_session, url_at
from runner.serve.sandbox import ServedSandbox
from runner.serve.tunnel import TunnelConnector

TRAFFIC_TOKEN = "e2b-traffic-access-token"
MAX_MESSAGE_BYTES = 100 << 20
TURN_S = 10
"""An unanswered request counts as busy for this long. After that, the sandbox's CPU use decides."""
_MESSAGE_WAIT_S = 10
"""A WebSocket message cannot be refused, and the client's pings wait behind it. So after this long
in the queue it goes on, even past the busy limit."""
_HANDSHAKE = [f"sec-websocket-{name}" for name in ("key", "version", "extensions", "protocol")]
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class _Turn:
    """Counts a sandbox as busy from a request until its reply."""

    def __init__(self, sandbox: ServedSandbox) -> None:
        self._sandbox = sandbox
        self._timer: asyncio.TimerHandle | None = None

    async def begin(self, wait_s: float, or_anyway: bool = False) -> None:
        await self._sandbox.hold_busy(wait_s, or_anyway)
        self.end()  # Releases the hold of an earlier request that is still unanswered.
        self._timer = asyncio.get_running_loop().call_later(TURN_S, self.end)

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._sandbox.release_busy()


class PortProxy:
    def __init__(self, host: Host, key: str) -> None:
        self._host, self._key = host, key
        self._session = relaying_session(TunnelConnector(host))

    async def close(self) -> None:
        await self._session.close()

    async def serve(
        self, request: web.BaseRequest, sandbox: ServedSandbox, port: int
    ) -> web.StreamResponse:
        url, turn = url_at(f"http://{sandbox.id}:{port}", request), _Turn(sandbox)
        headers = passed_on(request.headers, [TRAFFIC_TOKEN, *_HANDSHAKE])
        if self._key in headers.getall("X-API-Key", ()):  # The code in a sandbox is not trusted.
            del headers["X-API-Key"]
        if mask := sandbox.asked.ports.mask_request_host:
            headers["X-Forwarded-Host"] = request.host
            headers["Host"] = mask.replace("${PORT}", str(port))
        try:
            if request.headers.get("Upgrade", "").lower() == "websocket":
                return await self._websocket(request, url, headers, turn)
            await turn.begin(self._host.waits.command_wait)
            reply = await self._session.request(
                request.method,
                url,
                headers=headers,
                data=await body_of(request),
                allow_redirects=False,
            )
            if reply.status == HTTPStatus.SWITCHING_PROTOCOLS:
                reply.close()
                raise aiohttp.ClientError
            return await pass_back(request, reply)
        except aiohttp.WSServerHandshakeError as error:
            refused = f"The server at port {port} did not accept the WebSocket."
            return web.Response(status=error.status if error.status >= 400 else 502, text=refused)
        except aiohttp.ClientError:
            self._host.find(sandbox.id, "gone")
            raise Refusal(
                "gone", f"The server at port {port} did not send a complete HTTP reply."
            ) from None
        finally:
            turn.end()

    async def _websocket(
        self, request: web.BaseRequest, url: URL, headers: CIMultiDict[str], turn: _Turn
    ) -> web.StreamResponse:
        offered = ",".join(request.headers.getall("Sec-WebSocket-Protocol", ())).split(",")
        options: dict[str, Any] = {"autoping": False, "max_msg_size": MAX_MESSAGE_BYTES + 1}
        protocols = [name.strip() for name in offered if name.strip()]
        if not web.WebSocketResponse(protocols=protocols).can_prepare(request):
            raise Refusal("invalid_argument", "The request is not a complete WebSocket handshake.")
        async with self._session.ws_connect(
            url, headers=headers, protocols=protocols, **options
        ) as guest:
            chosen = [guest.protocol] if guest.protocol else []
            client = web.WebSocketResponse(protocols=chosen, compress=False, **options)
            await client.prepare(cast(web.Request, request))
            async with asyncio.TaskGroup() as both:
                both.create_task(_pass_messages(client, guest, turn))
                both.create_task(_pass_messages(guest, client, turn))
        return client


async def _pass_messages(source: _Socket, target: _Socket, turn: _Turn) -> None:
    code, reason = int(aiohttp.WSCloseCode.GOING_AWAY), ""
    with suppress(ConnectionError, Refusal):
        while (message := await source.receive()).type <= WSMsgType.PONG:
            kind, data = message.type, message.data
            if kind is WSMsgType.CLOSE:
                code, reason = data or aiohttp.WSCloseCode.OK, message.extra or ""
                break
            if kind in (WSMsgType.TEXT, WSMsgType.BINARY):
                if isinstance(source, web.WebSocketResponse):
                    await turn.begin(_MESSAGE_WAIT_S, or_anyway=True)
                else:
                    turn.end()
            await target.send_frame(data.encode() if isinstance(data, str) else data, kind)
    await target.close(code=code, message=reason.encode())
