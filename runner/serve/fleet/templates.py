"""Sends every request about one template to one agent, so that the fleet builds it once."""

import json
import re
from typing import Any

from aiohttp import web

from runner.model.profile import TEMPLATE_NAME
from runner.protocol.wire import Refusal
from runner.serve.fleet.choice import in_order_for
from runner.serve.fleet.peers import NO_ANSWER, Peers
from runner.serve.host import Host
from runner.serve.protocol import Body, answer, read_body, read_bytes
from runner.serve.relay import body_of, pass_back
from runner.serve.template_names import template_key

CLAIM_ROUTE = "POST /fleet/claim"
_CLAIMS_S = 3


class _Question(Body):
    name: str


class Templates:
    """Forwards requests about templates. They go to the first agent in `in_order_for`, unless
    another was asked to build the template, so a build keeps its agent when hosts come and go."""

    def __init__(self, host: Host, peers: Peers) -> None:
        self._host, self._peers = host, peers

    async def claim(self, request: web.BaseRequest) -> web.Response:
        host, name = self._host, (await read_body(request, _Question)).name
        has_built = re.fullmatch(TEMPLATE_NAME, name) and host.templates.records.local(name).builds
        return answer(
            {"has": bool(has_built) or name in host.builds.asked_for, "draining": host.draining}
        )

    async def forward(self, request: web.BaseRequest) -> web.StreamResponse:
        is_upload = request.method == "PUT"
        body = b"" if is_upload else await read_bytes(request)
        agents = await self._agents_for(
            request, template_key(request.method, request.path, body) or ""
        )
        if is_upload and agents:
            try:
                sent = await self._peers.open(agents[0], request, "here", await body_of(request))
                return await pass_back(request, sent)
            except NO_ANSWER:
                agents = []
        last = None
        for agent in agents:
            last = await self._peers.ask(agent, request, "here", body or None) or last
            if last and last.status not in (404, 503):
                break
        if not last:
            raise Refusal("unavailable", "The host that has this template does not answer.")
        return last.response()

    async def _agents_for(self, request: web.BaseRequest, name: str) -> list[str]:
        """Returns the agents that have the template, and then the one that would build it."""
        order, question = in_order_for(name, self._peers.all), json.dumps({"name": name}).encode()
        for asked in (order[:1], order):
            replies = await self._peers.ask_all(
                asked, request, body=question, line=CLAIM_ROUTE, seconds=_CLAIMS_S
            )
            claims: dict[str, Any] = {
                agent: json.loads(reply.body)
                for agent, reply in replies.items()
                if reply.status == 200
            }
            holders = [agent for agent, claim in claims.items() if claim["has"]]
            ready = [agent for agent, claim in claims.items() if not claim["draining"]]
            if {*holders} & {*ready} and "/builds/" not in request.path:
                break
        holders.sort(key=lambda agent: agent not in ready)
        return list(dict.fromkeys(holders + ready[:1]))
