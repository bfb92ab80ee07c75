"""Decides which hosts to ask for room, and which of their offers to take."""

import hashlib
from collections.abc import Collection, Mapping

from runner.serve.protocol import Body

_ASKED = 4
"""A create first asks this many hosts chosen by its template's name, and as many others."""
_WORTH_OF_TEMPLATE = 0.25
"""A host that has the template is preferred until it is fuller by this share of its seats."""


class Offer(Body):
    """A host's answer to the question whether it could take one create."""

    seats: int
    load: float
    """The share of the host that is taken or queued for. It passes 1 when creates wait."""
    has_room: bool
    has_template: bool
    has_key: bool
    """Whether a create with the same idempotency key has been here."""


def in_order_for(key: str, peers: Collection[str]) -> list[str]:
    """Orders the hosts in the same way on every agent. Adding or removing a host leaves the others'
    order as it was (rendezvous hashing)."""
    start = key.encode(errors="replace")
    return sorted(peers, key=lambda peer: hashlib.blake2s(start + peer.encode()).digest())


def first_to_ask(template: str, create_key: str, peers: Collection[str]) -> list[str]:
    """Returns a few hosts, so that the cost of a create does not grow with the fleet. A second
    try asks the same ones, and so finds the sandbox of the first."""
    ordered = in_order_for(template, peers)
    return ordered[:_ASKED] + in_order_for(create_key, ordered[_ASKED:])[:_ASKED]


def ranked(offers: Mapping[str, Offer], sent_since: Mapping[str, int]) -> list[str]:
    """Puts the emptiest host first, by the share of its own seats. `sent_since` counts the creates
    that went to each host after it made its offer."""

    def cost(peer: str) -> tuple[bool, float]:
        offer = offers[peer]
        load = offer.load + (sent_since.get(peer, 0) + 0.5) / offer.seats
        return not offer.has_key, load - _WORTH_OF_TEMPLATE * offer.has_template

    return sorted(offers, key=cost)
