"""Launches sandboxes for the creates that wait, and keeps others warm for those that are expected.

Warm sandboxes take only free seats and spare memory, so a full host has exactly the placement that
was measured. A trainer asks for a template a group at a time, so its first create warms the rest.
"""

import asyncio
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Self
from weakref import WeakSet

from runner.model.errors import TailwallError
from runner.model.remarks import Say
from runner.model.sample import Failure
from runner.network.links import Link
from runner.protocol.wire import Refusal
from runner.sandbox.client import Client, placement_faults
from runner.sandbox.interface import HostLauncher, LaunchFailed
from runner.sandbox.kept import KeptSandbox
from runner.sandbox.multiplexer import Stop, Stopped
from runner.sandbox.seats import NoRoom, Seats
from runner.serve.metrics import Metrics
from runner.serve.templates import ReadyTemplate

GROUP_S = 30
"""A group is over when its template has had no create for this long."""
_REMEMBERED_GROUPS = 8
_REFILL_AFTER_S = 0.01  # A create is answered before its replacement takes any CPU.
_PAUSE_AFTER_FAILURE_S = 5
_KILLS_AT_ONCE = 8


@dataclass(eq=False)
class _Pool:
    template: ReadyTemplate
    standing: int | None = None
    """How many to keep warm at all times. Without it, the pool goes when its sandboxes have."""
    follows_demand: bool = True
    ready: deque[Client] = field(default_factory=deque)
    alive: int = 0
    """Its sandboxes in any state, from their launch until their seats are free again."""
    starting: int = 0
    waiting: int = 0
    expected: int = 0
    """How many more creates the current group should bring."""
    asked: int = 0
    asked_at: float = 0
    paused_until: float = 0

    @property
    def target(self) -> int:
        return max(self.standing or 0, self.expected)


class Pools:
    def __init__(
        self,
        launcher: HostLauncher,
        seats: Seats,
        group: int,
        launches: int,
        metrics: Metrics,
        say: Say,
    ) -> None:
        """`group` is the most creates of one template that are expected together."""
        self.seats, self._launcher, self._metrics, self._say = seats, launcher, metrics, say
        self.may_warm: Callable[[], bool] = lambda: True
        self._group, self._launches = group, launches
        self._groups = deque([group], _REMEMBERED_GROUPS)
        self._pools: dict[ReadyTemplate, _Pool] = {}
        self._waiting: dict[asyncio.Future[Client], _Pool] = {}
        self._proven = WeakSet[ReadyTemplate]()
        self._clients: set[Client] = set()
        self._under_way: set[asyncio.Future[None]] = set()
        self._launching = self._dying = 0
        self._refills = True
        self._refill_timer: asyncio.TimerHandle | None = None
        self._fault: BaseException | None = None
        self._stop = Stop()
        # These threads last until shutdown, as a thread that starts a client must.
        self._starters = ThreadPoolExecutor(seats.count, "pool")
        self._killers = ThreadPoolExecutor(_KILLS_AT_ONCE, "kill")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._starters.shutdown()
        self._killers.shutdown()
        for client in self._clients:
            client.close()
        self._stop.close()

    def keep(self, template: ReadyTemplate, count: int, follows_demand: bool) -> None:
        """Keeps that many warm from now on. Call it before serving."""
        self._pools[template] = _Pool(template, count, follows_demand)

    def prove(self, template: ReadyTemplate) -> None:
        """Tries the template once, and raises TailwallError if its sandbox does not start."""
        client = self._client(template)
        self._starters.submit(self._start, client).result()
        self._close(client)
        if client.failure:
            raise TailwallError(
                f"The template {template.name} does not start: {client.failure[1]}."
            )
        self._proven.add(template)

    def adopt(
        self, template: ReadyTemplate, seats: list[int], kept: KeptSandbox, link: Link | None
    ) -> tuple[Client, "asyncio.Future[None]"]:
        """Takes the seats at once. When the future resolves, the client has its sandbox or a
        failure. Either way it must be discarded in the end."""
        client = self._client(template, self.seats.take_again(template.spec, seats))
        self._pool_of(template).alive += 1

        def connect() -> None:
            try:
                self._launcher.reseat(client.seat, self.seats.placement(client.seat))
                client.sandbox = self._launcher.adopt(client.spec, kept, link)
                client.connect(client.sandbox.socket)
            except LaunchFailed as error:
                client.failure = error.failure, str(error)

        return client, self._in_thread(self._starters, connect, lambda _: None)

    def warm(self) -> dict[ReadyTemplate, int]:
        return {template: len(pool.ready) for template, pool in self._pools.items()}

    def standing(self, template: ReadyTemplate) -> int:
        return self._pools[template].standing or 0

    def holds(self, template: ReadyTemplate) -> bool:
        """Returns whether the template has a sandbox, or one is expected."""
        return template in self._pools

    def check(self) -> None:
        """Raises the error that stopped the refills, if there was one."""
        if self._fault:
            raise self._fault

    def stop_refilling(self) -> None:
        self._refills = False

    async def close(self) -> None:
        """Stops the launches that are under way, and waits for them."""
        self._refills = False
        self._stop.set()
        while self._under_way:
            await asyncio.wait(self._under_way)

    def expect_group(self, template: ReadyTemplate) -> None:
        """Counts a create, and expects the rest of its group. A group is assumed to be as large as
        the largest recent one, so if every task runs only once, warming soon stops."""
        pool = self._pool_of(template)
        pool.asked, pool.asked_at = pool.asked + 1, time.monotonic()
        if pool.follows_demand:
            size = min(self._group, max(pool.asked, *self._groups))
            pool.expected = max(0, (pool.expected or size) - 1)
        self._refill_soon()

    def take_warm(self, template: ReadyTemplate) -> Client | None:
        ready = self._pool_of(template).ready
        while ready:
            if _is_alive(client := ready.popleft()):
                return client
            self.discard(template, client)
        return None

    async def start(self, template: ReadyTemplate) -> Client:
        """Returns the next sandbox to start, for a create that was admitted but found none warm."""
        pool, waiter = self._pool_of(template), asyncio.Future[Client]()
        self._waiting[waiter], pool.waiting = pool, pool.waiting + 1
        self._serve_waiting()
        try:
            return await asyncio.shield(waiter)
        except asyncio.CancelledError:
            if self._waiting.pop(waiter, None):
                pool.waiting -= 1
            elif not waiter.exception():
                self.discard(template, waiter.result())
            self._refill_soon()
            raise

    def discard(self, template: ReadyTemplate, client: Client) -> "asyncio.Future[None]":
        def done(_: object) -> None:
            self._dying -= 1
            self._pools[template].alive -= 1
            self._serve_waiting()
            self._refill_soon()

        self._dying += 1
        return self._in_thread(self._killers, partial(self._close, client), done)

    def discard_warm(self) -> int:
        """Ends every warm sandbox, and returns how many there were."""
        warm = [(each, pool) for pool in self._pools.values() for each in pool.ready]
        for _, pool in warm:
            self.discard(pool.template, pool.ready.pop())
        return len(warm)

    def refill(self) -> None:
        """Brings each pool towards its target. Call it now and then, so that groups end."""
        now = time.monotonic()
        for pool in [*self._pools.values()]:
            if pool.asked and now - pool.asked_at > GROUP_S:
                self._groups.append(pool.asked)
                pool.asked = pool.expected = 0
            while len(pool.ready) > pool.target:
                self.discard(pool.template, pool.ready.pop())
            if pool.standing is None and not (pool.alive or pool.waiting or pool.asked):
                del self._pools[pool.template]
        if self._serve_waiting() and self._refills and not self._fault and self.may_warm():
            for pool in self._pools.values():
                while len(pool.ready) + pool.starting - pool.waiting < pool.target:
                    if (
                        now < pool.paused_until
                        or not self._may_launch(pool)
                        or not self._launch(pool)
                    ):
                        break

    def _pool_of(self, template: ReadyTemplate) -> _Pool:
        return self._pools.get(template) or self._pools.setdefault(template, _Pool(template))

    def _refill_soon(self) -> None:
        def refill() -> None:
            self._refill_timer = None
            self.refill()

        if not self._refill_timer:
            self._refill_timer = asyncio.get_running_loop().call_later(_REFILL_AFTER_S, refill)

    def _serve_waiting(self) -> bool:
        """Begins a launch for each create that lacks one, in order. Returns False if one finds no
        room: admission has left some, but a warm or a dying sandbox may still be using it."""
        seen = Counter[_Pool]()
        for pool in self._waiting.values():
            seen[pool] += 1
            if seen[pool] > pool.starting and self._may_launch(pool) and not self._launch(pool):
                fullest = max(self._pools.values(), key=lambda each: len(each.ready))
                if fullest.ready and self._dying < len(self._waiting):
                    self.discard(fullest.template, fullest.ready.pop())
                return False
        return True

    def _may_launch(self, pool: _Pool) -> bool:
        """A template's first launch may have to take a snapshot. It goes alone, and holds up no
        other template."""
        if pool.template in self._proven:
            return self._launching < self._launches
        return not pool.starting

    def _launch(self, pool: _Pool) -> bool:
        try:
            client = self._client(pool.template)
        except NoRoom:
            return False
        counted = pool.template in self._proven
        self._launching += counted
        pool.starting, pool.alive = pool.starting + 1, pool.alive + 1

        def done(start: "asyncio.Future[None]") -> None:
            self._launching -= counted
            pool.starting -= 1
            if error := start.exception():
                self._fault, client.failure = error, (Failure.NOT_STARTED, repr(error))
            self._hand_over(pool, client)
            self.refill()

        self._in_thread(self._starters, partial(self._start, client), done)
        return True

    def _hand_over(self, pool: _Pool, client: Client) -> None:
        if waiter := next((each for each, its in self._waiting.items() if its is pool), None):
            del self._waiting[waiter]
            pool.waiting -= 1
        if client.failure:
            pool.paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE_S
            self.discard(pool.template, client)
            if waiter:
                why = f"The sandbox did not start: {client.failure[1]}."
                waiter.set_exception(Refusal("unavailable", why))
            return
        self._proven.add(pool.template)
        if waiter:
            waiter.set_result(client)
        else:
            pool.ready.append(client)

    def _in_thread(
        self,
        threads: ThreadPoolExecutor,
        work: Callable[[], None],
        done: Callable[["asyncio.Future[None]"], None],
    ) -> "asyncio.Future[None]":
        future = asyncio.wrap_future(threads.submit(work))
        self._under_way.add(future)
        future.add_done_callback(self._under_way.discard)
        future.add_done_callback(done)
        return asyncio.shield(future)

    def _client(self, template: ReadyTemplate, seat: int | None = None) -> Client:
        seat = self.seats.take(template.spec) if seat is None else seat
        client = Client(self._launcher, template.spec, seat, f"{template.name}/{seat}", self._stop)
        self._clients.add(client)
        return client

    def _close(self, client: Client) -> None:
        client.close()
        self._clients.remove(client)
        self.seats.give_back(client.seat)

    def _start(self, client: Client) -> None:
        """Runs in a thread. A sandbox's placement is checked before anyone can have it."""
        try:
            if self._stop.is_set():
                raise Stopped
            self._launcher.reseat(client.seat, self.seats.placement(client.seat))
            self._launcher.warm_up(client.spec, client.seat)
            with self._metrics.launch_seconds.time():
                client.start()
        except Stopped:
            client.failure = Failure.NOT_STARTED, "the host agent is stopping"
            return
        except (LaunchFailed, TailwallError, OSError) as error:
            client.failure = Failure.NOT_STARTED, str(error).removesuffix(".")
        if client.sandbox:
            client.sandbox.settle()
        if faults := placement_faults([client]):
            self._metrics.placement_faults.inc()
            client.kill()
            client.failure = Failure.NOT_STARTED, f"its placement did not hold: {faults[0]}"
        if client.failure:
            self._metrics.launch_failures.inc()
            self._say(f"A sandbox did not start: {client.failure[1]}.")


def _is_alive(client: Client) -> bool:
    """Returns whether an idle sandbox is still connected. It sends nothing, so if there is anything
    to read, it has hung up."""
    try:
        if client.sandbox:
            client.socket.recv(1, socket.MSG_PEEK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
