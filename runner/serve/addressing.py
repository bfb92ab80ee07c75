"""Sandbox ids and host names, and which sandbox and port a request is for.

In a fleet, an id starts with its agent's IPv4 address and port, and a signature of them, all in
hex. assets/chart/haproxy.cfg checks the signature and connects there, so the proxy keeps no table.
"""

import hmac
import re
import secrets
import socket
from typing import NamedTuple

from aiohttp import web
from pydantic import Field

from runner.protocol.connect import ENVD_PORT
from runner.protocol.wire import Refusal
from runner.serve.protocol import Body

FLEET_HEADER = "X-Tailwall-Fleet"
"""This says who is to answer a request. Without it, the agent that gets the request does.

any     The whole fleet. The proxy sets this.
keyed   The whole fleet, and this agent is the one in charge of the request's idempotency key.
here    This agent.
now     This agent, but a create is refused at once if there is no room.
"""
# Without a domain, the SDK would send requests for a sandbox's ports to E2B's cloud.
_NO_DOMAIN = "tailwall-serve-has-no-domain.invalid"
_PORT_HOST = re.compile(r"([0-9]{1,5})-([0-9a-f]{20}(?:[0-9a-f]{28})?)\.", re.IGNORECASE)


class PortRules(Body):
    """The part of a create's `network` that governs traffic to the sandbox's ports."""

    allow_public_traffic: bool | None = None
    mask_request_host: str | None = Field(None, max_length=300, pattern=r"^[\w.:${}\[\]-]*$")


class Target(NamedTuple):
    sandbox_id: str | None
    port: int


def id_prefix(address: str, port: int, fleet_key: str) -> str:
    place = f"{socket.inet_aton(address).hex()}{port:04x}"
    return place + hmac.new(fleet_key.encode(), place.encode(), "sha256").hexdigest()[:16]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(10)


def target_of(request: web.BaseRequest) -> Target:
    """Reads PORT-ID.DOMAIN, or else the SDK's headers."""
    headers = request.headers
    if found := _PORT_HOST.match(headers.get("Host", "")):
        sandbox_id, port = found[2].lower(), found[1]
    elif (port := headers.get("E2b-Sandbox-Port")) is None:
        return Target(headers.get("E2b-Sandbox-Id"), ENVD_PORT)
    else:
        sandbox_id = headers.get("E2b-Sandbox-Id")
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise Refusal("invalid_argument", "A sandbox's port should be from 1 to 65535.")
    return Target(sandbox_id, int(port))


def domain_for(request: web.BaseRequest, configured: str | None) -> str:
    """Returns the domain under which this client can reach sandboxes."""
    name = request.headers.get("Host", "").lower()
    return name[4:] if name.startswith("api.") else configured or _NO_DOMAIN


def idempotency_key(request: web.BaseRequest) -> str | None:
    """Returns the client's key for a create, or else the one that the fleet's proxy gave it."""
    return request.headers.get("Idempotency-Key") or request.headers.get("X-Tailwall-Request")
