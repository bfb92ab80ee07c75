"""A gate is a limit with a first come, first served queue. One limits the resident sandboxes, and
another the busy ones."""

import asyncio
import math
import time
from typing import NamedTuple

Ticket = asyncio.Future[bool]
"""A ticket resolves to True when its holder is admitted, or to False if it is refused first."""

KEPT_PLACE_S = 35
"""How long a large request's place is kept for it. Harbor tries again within 30 s."""


class Need(NamedTuple):
    """The seats, memory and disk that one admitted request takes."""

    seats: int = 1
    mib: int = 0
    disk_mib: int = 0


_ONE_SEAT = Need()


class Gate:
    def __init__(
        self, limit: int | None, most_mib: float = math.inf, most_disk_mib: float = math.inf
    ) -> None:
        """The limits are on the totals of what the admitted holders need. `limit` is in seats."""
        self.limit, self.most_mib, self._most_disk_mib = limit, most_mib, most_disk_mib
        self.admitted = self.promised_mib = self._promised_disk_mib = 0
        self.is_paused = False
        self._needs: dict[Ticket, Need] = {}
        self._queue: dict[Ticket, None] = {}
        self._gave_up_at: dict[Need, float] = {}
        self._kept: dict[Need, tuple[Ticket, asyncio.TimerHandle]] = {}

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def load(self) -> float:
        """The share of the scarcest resource that the admitted and the queued need together."""
        wanted = map(sum, zip(*self._needs.values(), strict=True))
        limits = self.limit or math.inf, self.most_mib, self._most_disk_mib
        load = max((each / most for each, most in zip(wanted, limits, strict=False)), default=0)
        return max(load, float(self.is_paused))

    def join(self, need: Need = _ONE_SEAT) -> Ticket:
        """Joins the queue for admission, and returns a ticket. Every ticket must be given to
        `leave` or `give_up`, once."""
        if need in self._kept:
            return self._take_kept(need)
        ticket: Ticket = asyncio.get_running_loop().create_future()
        self._queue[ticket], self._needs[ticket] = None, need
        self._admit()
        return ticket

    def admit_now(self, ticket: Ticket) -> None:
        """Admits a holder even past the limit, because its load exists whether or not there is
        room."""
        if ticket in self._queue:
            del self._queue[ticket]
            self._count(self._needs[ticket], 1)
            ticket.set_result(True)

    def leave(self, ticket: Ticket) -> None:
        need = self._needs.pop(ticket, None)
        if ticket in self._queue:
            del self._queue[ticket]
            ticket.set_result(False)
        elif need:
            self._count(need, -1)
        self._admit()

    def give_up(self, ticket: Ticket) -> None:
        """Ends a wait that took too long. Smaller requests would take each bit of room while a
        large one is between tries, so if it keeps trying, its place goes to its next try."""
        need, now = self._needs.get(ticket), time.monotonic()
        recent = {each: at for each, at in self._gave_up_at.items() if now - at < KEPT_PLACE_S}
        self._gave_up_at = recent | ({need: now} if need else {})
        if need and need in recent and need not in self._kept and self._is_large(need):
            loop = asyncio.get_running_loop()
            timer = loop.call_later(KEPT_PLACE_S, lambda: self.leave(self._take_kept(need)))
            self._kept[need] = ticket, timer
        else:
            self.leave(ticket)

    def refuse_queued(self) -> None:
        kept = [self._take_kept(need) for need in [*self._kept]]
        # Going forwards could let a smaller request in.
        for ticket in [*reversed(self._queue), *kept]:
            self.leave(ticket)

    def pause(self, is_paused: bool) -> None:
        self.is_paused = is_paused
        self._admit()

    def room_for(self, need: Need) -> float:
        """Returns how many more holders of this size would be admitted without a wait."""
        return 0 if self._queue else self._fitting(need)

    def _fitting(self, need: Need) -> float:
        free = (
            (self.limit or math.inf) - self.admitted,
            self.most_mib - self.promised_mib,
            self._most_disk_mib - self._promised_disk_mib,
        )
        pairs = zip(free, need, strict=True)
        fit = min(
            (left // each for left, each in pairs if each and left < math.inf), default=math.inf
        )
        return 0 if self.is_paused else max(0, fit)

    def _admit(self) -> None:
        while self._queue and self._fitting(self._needs[first := next(iter(self._queue))]):
            self.admit_now(first)

    def _count(self, need: Need, sign: int) -> None:
        self.admitted += sign * need.seats
        self.promised_mib += sign * need.mib
        self._promised_disk_mib += sign * need.disk_mib

    def _is_large(self, need: Need) -> bool:
        others = {*self._needs.values()}
        return any(mine > its for other in others for mine, its in zip(need, other, strict=True))

    def _take_kept(self, need: Need) -> Ticket:
        ticket, timer = self._kept.pop(need)
        timer.cancel()
        return ticket


async def waited(ticket: Ticket, seconds: float | None) -> bool:
    """Waits for admission, and returns whether it came in time."""
    if not ticket.done():
        await asyncio.wait([ticket], timeout=seconds)
    return ticket.done() and ticket.result()
