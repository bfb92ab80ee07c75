"""Authenticates each request, and passes it to its route."""

import hashlib
import hmac
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import cast

from aiohttp import web
from prometheus_client import generate_latest

from runner.protocol.connect import ENVD_PORT
from runner.protocol.wire import Refusal
from runner.serve import (
    control_routes,
    file_routes,
    network_routes,
    process_routes,
    template_routes,
)
from runner.serve.addressing import target_of
from runner.serve.fleet.routes import Fleet
from runner.serve.host import Host
from runner.serve.port_routes import TRAFFIC_TOKEN, PortProxy
from runner.serve.protocol import answer, unsupported
from runner.serve.sandbox import ServedSandbox

_Handler = Callable[..., Awaitable[web.StreamResponse]]

_CONTROL_ROUTES: dict[str, _Handler] = {
    "POST /sandboxes": control_routes.create,
    "POST /v2/sandboxes": control_routes.create,
    "GET /sandboxes": control_routes.listing,
    "GET /v2/sandboxes": control_routes.listing,
    "GET /sandboxes/{sandbox_id}": control_routes.info,
    "DELETE /sandboxes/{sandbox_id}": control_routes.kill,
    "POST /sandboxes/{sandbox_id}/timeout": control_routes.set_timeout,
    "POST /sandboxes/{sandbox_id}/connect": control_routes.connect,
    "POST /v2/sandboxes/{sandbox_id}/connect": control_routes.connect,
    "GET /sandboxes/{sandbox_id}/metrics": control_routes.usage,
    "PUT /sandboxes/{sandbox_id}/network": network_routes.update,
    "GET /templates/aliases/{name}": template_routes.alias,
    "POST /v3/templates": template_routes.request_build,
    "GET /templates/{name}/files/{files}": template_routes.upload_link,
    "PUT /templates/{name}/files/{files}": template_routes.upload,
    "POST /v2/templates/{name}/builds/{build_id}": template_routes.start_build,
    "GET /templates/{name}/builds/{build_id}/status": template_routes.build_status,
    "GET /templates/{name}/builds/{build_id}/logs": template_routes.build_logs,
    "GET /templates/{name}/tags": template_routes.tags,
    "POST /templates/tags": template_routes.assign_tags,
    "DELETE /templates/tags": template_routes.remove_tags,
    "DELETE /templates/{name}": template_routes.delete,
}
_SANDBOX_ROUTES: dict[str, _Handler] = {
    "POST /process.Process/Start": process_routes.start,
    "POST /process.Process/Connect": process_routes.connect,
    "POST /process.Process/List": process_routes.listing,
    "POST /process.Process/SendSignal": process_routes.send_signal,
    "POST /process.Process/SendInput": process_routes.send_input,
    "POST /process.Process/StreamInput": process_routes.stream_input,
    "POST /process.Process/CloseStdin": process_routes.close_stdin,
    "POST /process.Process/Update": process_routes.resize,
    "POST /filesystem.Filesystem/Stat": file_routes.describe,
    "POST /filesystem.Filesystem/ListDir": file_routes.listing,
    "POST /filesystem.Filesystem/MakeDir": file_routes.make_dir,
    "POST /filesystem.Filesystem/Move": file_routes.move,
    "POST /filesystem.Filesystem/Remove": file_routes.remove,
    "GET /files": file_routes.download,
    "POST /files": file_routes.upload,
}
_UNSUPPORTED = {
    r"/(pause|resume|paused-retention|fork|snapshots)$": ("pause, resume or snapshots", ""),
    r"Watch": ("watching of directories", "Poll with files.list."),
}


class Router:
    def __init__(
        self, host: Host, key: str, fleet: Fleet | None, trust: Callable[[web.BaseRequest], None]
    ) -> None:
        """`trust` is called with each request that has shown the key or a token."""
        self._host, self._key, self._trust = host, _digest(key), trust
        self._fleet, self.ports = fleet, PortProxy(host, key)
        self._control = web.UrlDispatcher()
        for line, handler in _CONTROL_ROUTES.items():
            method, path = line.split()
            self._control.add_route(method, path, partial(handler, host))

    async def route(self, request: web.BaseRequest) -> web.StreamResponse:
        """Passes a request to its handler. The path decides the route, since older SDKs put a
        sandbox's headers on every request."""
        path, headers = request.path, request.headers
        sandbox_id, port = target_of(request)
        if self._host.adopting:
            await self._host.until_adopted(sandbox_id, *path.split("/"))
        if port != ENVD_PORT:
            return await self.ports.serve(request, self._open_to(request, sandbox_id), port)
        line = f"{request.method} {path}"
        if line in ("GET /health", "HEAD /health"):
            return self._health(sandbox_id)
        if line == "GET /metrics":
            return self._metrics()
        if path == "/files" or path.startswith(("/process.", "/filesystem.")):
            sandbox = self._sandbox_of(request, sandbox_id)
            if handler := _SANDBOX_ROUTES.get(line):
                return await handler(self._host, request, sandbox)
        else:
            has_key = hmac.compare_digest(_digest(headers.get("X-API-Key", "")), self._key)
            if not (has_key or self._host.builds.uploads.is_signed(request)):
                raise Refusal("unauthenticated", "The API key is missing, or is not this host's.")
            self._trust(request)
            if self._fleet and (response := await self._fleet.route(request)) is not None:
                return response
            found = await self._control.resolve(cast(web.Request, request))
            if not found.http_exception:
                return await found.handler(cast(web.Request, request), **found)
        for words, (what, instead) in _UNSUPPORTED.items():
            if re.search(words, path):
                raise unsupported(what, instead)
        raise unsupported(f"route {line[:200]}")

    def _sandbox_of(self, request: web.BaseRequest, sandbox_id: str | None) -> ServedSandbox:
        if "signature" in request.query:
            raise unsupported("signed URLs", "Use files.read and files.write.")
        if not sandbox_id:
            raise Refusal("unauthenticated", "The request has no E2b-Sandbox-Id header.")
        sandbox = self._host.find(sandbox_id, "gone")
        shown = _digest(request.headers.get("X-Access-Token", ""))
        if not hmac.compare_digest(shown, _digest(sandbox.token)):
            raise Refusal("unauthenticated", "The token is missing, or is not this sandbox's.")
        self._trust(request)
        return sandbox

    def _open_to(self, request: web.BaseRequest, sandbox_id: str | None) -> ServedSandbox:
        """Returns the sandbox if the request may reach its ports. As on E2B, knowing its id is
        enough, unless it was created without public traffic."""
        if not sandbox_id:
            raise Refusal("invalid_argument", "The request has no E2b-Sandbox-Id header.")
        sandbox = self._host.find(sandbox_id, "gone")
        shown, token = request.headers.get(TRAFFIC_TOKEN, ""), sandbox.traffic_token
        if token and not hmac.compare_digest(_digest(shown), _digest(token)):
            wrong = f"The header {TRAFFIC_TOKEN} is missing, or does not hold this sandbox's token."
            raise Refusal("permission_denied", wrong)
        self._trust(request)
        return sandbox

    def _health(self, sandbox_id: str | None) -> web.Response:
        host = self._host
        if sandbox_id:
            host.find(sandbox_id, "gone")
            return web.Response(status=204)
        status = "draining" if host.draining else "ok"
        try:
            host.pools.check()
        except Exception as error:
            status = f"the pool has stopped refilling: {error}"
        counts = {"resident": host.resident.admitted, "busy": host.busy.admitted}
        return answer({"status": status, **counts}, 200 if status == "ok" else 503)

    def _metrics(self) -> web.Response:
        self._host.update_metrics()
        body = generate_latest(self._host.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})


_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def _digest(secret: str) -> bytes:
    """Hashes a secret, so that the time of a comparison does not reveal its length."""
    return hashlib.sha256(secret.encode(errors="surrogateescape")).digest()
