"""Sends each create to a host with room."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Collection
from http import HTTPStatus
from weakref import WeakValueDictionary

from aiohttp import web

from runner.protocol.wire import Refusal
from runner.serve.addressing import FLEET_HEADER, idempotency_key
from runner.serve.fleet.choice import Offer, first_to_ask, in_order_for, ranked
from runner.serve.fleet.peers import Peers, Reply

OFFER_ROUTE = "POST /fleet/offer"
_FIRST_OFFERS_S, _ALL_OFFERS_S = 1, 3
_MADE, _TAKEN, _FULL, _DRAINING = 201, 409, 429, 503
_MOST_FAILURES = 3
"""A create tries other hosts after a failure, but a broken template must not try them all."""


class Creates:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._sent: Counter[str] = Counter()
        self._placing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def create(self, request: web.BaseRequest, body: bytes, template: str) -> web.Response:
        """Creates with one idempotency key all pass through one agent, one at a time. That agent
        asks every host for the key, so it needs no memory of its own."""
        peers = self._peers
        if not (key := request.headers.get("Idempotency-Key")):
            seed = idempotency_key(request) or secrets.token_hex()
            few = first_to_ask(template, seed, peers.all - peers.silent)
            return await self._place(request, body, few)
        if request.headers[FLEET_HEADER] != "keyed":
            for peer in in_order_for(key, peers.all):
                if reply := await peers.ask(peer, request, "keyed", body):
                    return reply.response()
        async with self._placing.setdefault(key, asyncio.Lock()):
            return await self._place(request, body, [])

    async def _place(self, request: web.BaseRequest, body: bytes, few: list[str]) -> web.Response:
        """Tries a few hosts, and then all. If all are full, it queues at one, and afterwards tries
        all once more."""
        refusals: dict[int, Reply] = {}
        failed: set[str] = set()
        for stage in ("few", "all", "queue", "all"):
            before = self._sent.copy()
            peers, seconds = self._peers.all, _ALL_OFFERS_S
            if stage == "few":
                peers, seconds = {*few}, _FIRST_OFFERS_S
            offers = await self._offers(request, body, peers, seconds, refusals)
            if not offers and stage == "all":
                break
            for peer in ranked(offers, self._sent - before):
                offer = offers[peer]
                if peer in failed or not (offer.has_room or offer.has_key or stage == "queue"):
                    continue
                self._sent[peer] += 1
                step = "here" if stage == "queue" else "now"
                if not (reply := await self._peers.ask(peer, request, step, body)):
                    continue
                # Without a queue, a 429 says that the host is still fetching the template.
                if reply.status == _MADE or (reply.status == _FULL and step == "now"):
                    return reply.response()
                refusals[reply.status] = reply
                if reply.status == _FULL:
                    break
                if reply.status not in (_TAKEN, _DRAINING):
                    failed.add(peer)
                if len(failed) == _MOST_FAILURES:
                    return reply.response()
        return _refused(refusals)

    async def _offers(
        self,
        request: web.BaseRequest,
        body: bytes,
        peers: Collection[str],
        seconds: float,
        refusals: dict[int, Reply],
    ) -> dict[str, Offer]:
        """Returns the offers. A host that could never take this create adds to `refusals`."""
        asked = self._peers.ask_all(peers, request, body=body, line=OFFER_ROUTE, seconds=seconds)
        offers = {}
        for peer, reply in (await asked).items():
            if reply.status == HTTPStatus.OK:
                offers[peer] = Offer.model_validate_json(reply.body)
            else:
                refusals[reply.status] = reply
        return offers


def _refused(refusals: dict[int, Reply]) -> web.Response:
    if refusals.keys() & {_FULL, _TAKEN}:
        # Harbor waits for room only if it finds the words "maximum number of concurrent".
        full = "Every host that can take this sandbox has its maximum number of concurrent ones."
        raise Refusal("resource_exhausted", full)
    if not refusals:
        raise Refusal("unavailable", "No host of the fleet answers.")
    return refusals[
        min(refusals, key=lambda status: (status == _DRAINING, status == 404))
    ].response()
