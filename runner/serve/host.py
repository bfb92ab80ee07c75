"""Admits, ends and drains the sandboxes of this host."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from runner.images.oci.prepare import unpacked
from runner.model.remarks import Say
from runner.protocol.wire import Refusal
from runner.sandbox.client import Client
from runner.serve.addressing import new_id
from runner.serve.admission import Gate, Ticket, waited
from runner.serve.adoption import Orphan
from runner.serve.building.builds import Builds
from runner.serve.catalog import Catalog
from runner.serve.metrics import Metrics
from runner.serve.notes import Notes
from runner.serve.pools import Pools
from runner.serve.sandbox import CreateRequest, ServedSandbox
from runner.serve.settings import MAX_TIMEOUT_S, Waits
from runner.serve.templates import ReadyTemplate

_REMEMBERED_ENDS = 512
_ADOPT_FIRST_S = 5
_ENDINGS = {
    "killed": "it was killed",
    "expired": "it reached its time-out",
    "died": "it died",
    "drained": "the host agent stopped",
}


class Host:
    builds: Builds
    """It is set after the host is made, since it opens its sandboxes here."""

    def __init__(
        self,
        pools: Pools,
        templates: Catalog,
        resident: Gate,
        busy: Gate,
        waits: Waits,
        metrics: Metrics,
        say: Say,
    ) -> None:
        self.pools, self.templates, self.resident, self.busy = pools, templates, resident, busy
        self.waits, self.metrics, self.say = waits, metrics, say
        pools.may_warm = lambda: not (resident.queued or resident.is_paused)
        self.sandboxes: dict[str, ServedSandbox] = {}
        self.orphans: Sequence[Orphan] = ()
        self.adopting: dict[str, asyncio.Future[None]] = {}
        self.draining = False
        self.domain: str | None = None
        self.id_prefix = ""
        self._tickets: dict[str, Ticket] = {}
        self._by_key: dict[str, ServedSandbox] = {}
        self._creating: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._why_gone: dict[str, str] = {}
        self._tasks: set[asyncio.Future[None]] = set()

    async def create(self, asked: CreateRequest) -> ServedSandbox:
        """Creates a sandbox. Requests with the same idempotency key get one sandbox, even while the
        first is queued."""
        if not (key := asked.idempotency_key):
            return await self._create(asked)
        async with self._creating.setdefault(key, asyncio.Lock()):
            return self._by_key.get(key) or await self._create(asked)

    async def _create(self, asked: CreateRequest) -> ServedSandbox:
        began = time.monotonic()
        template, gate = asked.template, self.resident
        if self.draining and not asked.for_build:
            raise self._refusal()
        ticket, wait_s = gate.join(template.size.need), self.waits.create_wait
        leave = gate.leave
        try:
            if not (asked.may_queue or ticket.done()):
                raise Refusal("already_exists", "Another create took the room that was offered.")
            while not await waited(ticket, None if asked.for_build else wait_s):
                if asked.for_build:  # A drain empties the queue, but lets builds finish.
                    ticket = gate.join(template.size.need)
                    continue
                leave = gate.give_up if wait_s else leave
                raise self._refusal()
            if not asked.for_build:
                self.pools.expect_group(template)
            client = self.pools.take_warm(template)
            source = "pool" if client else "launch"
            client = client or await self.pools.start(template)
        except BaseException:
            leave(ticket)
            raise
        sandbox = self._enter(new_id(self.id_prefix), asked, client, ticket)
        if not asked.for_build:
            if self.templates.sizes.in_microvms:
                seats = self.pools.seats.taken_with(client.seat)
                sandbox.keep(Notes(sandbox.id, self.say), seats, self.waits.adopt_wait)
            self.metrics.create_seconds[source].observe(time.monotonic() - began)
        return sandbox

    def _enter(
        self, sandbox_id: str, asked: CreateRequest, client: Client, ticket: Ticket
    ) -> ServedSandbox:
        sandbox = ServedSandbox(sandbox_id, asked, client, self.busy, self.metrics, self.end)
        self.sandboxes[sandbox.id], self._tickets[sandbox.id] = sandbox, ticket
        if asked.idempotency_key:
            self._by_key[asked.idempotency_key] = sandbox
        return sandbox

    async def adopt(self) -> None:
        """Takes over the previous agent's sandboxes. A slow one delays only its own clients."""
        for orphan in self.orphans:
            self.adopting[orphan.stored.id] = asyncio.ensure_future(self._adopt(orphan))
        if self.adopting:
            self.say(f"Adopting {len(self.adopting)} sandboxes.")
            await asyncio.wait(self.adopting.values(), timeout=_ADOPT_FIRST_S)

    async def until_adopted(self, *sandbox_ids: str | None) -> None:
        for each in sandbox_ids:
            if adoption := self.adopting.get(each or ""):
                await asyncio.wait([adoption])

    async def _adopt(self, orphan: Orphan) -> None:
        stored, template = orphan.stored, orphan.stored.asked.template
        notes, ticket = Notes(stored.id, self.say), self.resident.join(template.size.need)
        self.resident.admit_now(ticket)
        try:
            client, connected = self.pools.adopt(template, stored.seats, stored.kept, orphan.link)
            await connected
            if client.failure:
                self.say(f"Sandbox {stored.id} could not be adopted: {client.failure[1]}.")
                self.metrics.ended.labels("died").inc()
                notes.remove()
                await self.pools.discard(template, client)
                self.resident.leave(ticket)
                return
            sandbox = self._enter(stored.id, stored.asked, client, ticket)
            try:
                await sandbox.resume(stored, notes, self.waits.adopt_wait)
            except Refusal as refusal:
                if sandbox.id in self.sandboxes:
                    self.end(sandbox, "died", f"it could not be adopted: {refusal}")
        finally:
            del self.adopting[stored.id]

    def stop_queueing(self) -> None:
        """Leaves no request waiting, before a hand-over. Queued creates are told to try again, and
        queued commands start, since few clients would send those twice."""
        self.pools.stop_refilling()
        self.resident.refuse_queued()
        self.busy.limit = None
        self.busy.pause(False)
        for sandbox in self.sandboxes.values():
            sandbox.is_leaving = True

    def streams_older_than(self, seconds: float) -> int:
        """Counts the requests that follow a command which has been running for that long."""
        since = time.monotonic() - seconds
        commands = (each for its in self.sandboxes.values() for each in its.commands.values())
        return sum(len(c.listeners) for c in commands if c.began < since and not c.ended_at)

    @asynccontextmanager
    async def build_sandbox(self, template: ReadyTemplate) -> AsyncIterator[ServedSandbox]:
        """Yields a sandbox that is admitted, placed and confined like any client's."""
        sandbox = await self._create(CreateRequest(template, MAX_TIMEOUT_S, for_build=True))
        try:
            yield sandbox
        finally:
            if sandbox.id in self.sandboxes:
                await self.kill(sandbox)

    def has_template(self, reference: str) -> bool:
        """Returns whether a sandbox of the template could start here with nothing fetched."""
        if self.templates.loaded(reference):
            return True
        build = self.templates.local_build(reference)
        return build is not None and unpacked(build.image).exists()

    def has_key(self, idempotency_key: str | None) -> bool:
        return idempotency_key in self._by_key or idempotency_key in self._creating

    def room_for(self, reference: str) -> int:
        """Returns how many more of the template's sandboxes would be admitted at once. One that
        this host does not know is taken to have the measured size."""
        need = self.templates.need_of(reference)
        return int(self.resident.room_for(need)) if need and not self.draining else 0

    def find(self, sandbox_id: str, code: str = "not_found") -> ServedSandbox:
        if sandbox := self.sandboxes.get(sandbox_id):
            return sandbox
        raise Refusal(code, _not_found(sandbox_id, self._why_gone.get(sandbox_id)))

    def end(
        self, sandbox: ServedSandbox, ending: str, fault: str | None = None
    ) -> "asyncio.Future[None]":
        """Removes the sandbox for clients at once. The future resolves when its seat is free."""
        del self.sandboxes[sandbox.id]
        self._by_key.pop(sandbox.asked.idempotency_key or "", None)
        self._why_gone[sandbox.id] = why = _ENDINGS[ending] + (f" ({fault})" if fault else "")
        if len(self._why_gone) > _REMEMBERED_ENDS:
            del self._why_gone[next(iter(self._why_gone))]
        sandbox.close(_not_found(sandbox.id, why))
        if ending == "died":
            self.say(f"Sandbox {sandbox.id} died: {fault!r}")
        self.metrics.ended.labels(ending).inc()
        task = asyncio.ensure_future(self._discard(sandbox))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def kill(self, sandbox: ServedSandbox) -> None:
        await asyncio.shield(self.end(sandbox, "killed"))

    def update_metrics(self) -> None:
        metrics = self.metrics
        metrics.resident.set(self.resident.admitted)
        metrics.resident_limit.set(self.resident.limit or 0)
        metrics.seats_wanted.set(self.resident.load * (self.resident.limit or 0))
        metrics.busy.set(self.busy.admitted)
        metrics.busy_limit.set(self.busy.limit or self.resident.limit or 0)
        metrics.queued.labels("resident").set(self.resident.queued)
        metrics.queued.labels("busy").set(self.busy.queued)
        metrics.draining.set(self.draining)
        metrics.pool_ready.clear()
        metrics.pool_target.clear()
        for template, count in self.pools.warm().items():
            standing = self.pools.standing(template)
            can_grow = self.pools.seats.has_memory_for(template.spec)  # If not, that is no fault.
            metrics.pool_ready.labels(template.name).inc(count)
            metrics.pool_target.labels(template.name).inc(
                standing if can_grow else min(standing, count)
            )
        for sandbox in self.sandboxes.values():
            sandbox.count_use()

    async def watch_sandboxes(self) -> None:
        """Checks one sandbox's placement each second, and drops results that nobody has
        collected."""
        unread: list[str] = []
        while True:
            await asyncio.sleep(1)
            if not unread:
                unread = [*self.sandboxes]
                for each in self.sandboxes.values():
                    each.forget_old_results(time.monotonic())
            while unread and unread[-1] not in self.sandboxes:
                unread.pop()
            if unread:
                sandbox = self.sandboxes[unread.pop()]
                faults = []
                with suppress(OSError):  # The sandbox may be killed meanwhile.
                    faults = await asyncio.to_thread(sandbox.sandbox.placement_faults)
                if faults and sandbox.id in self.sandboxes:
                    self.metrics.placement_faults.inc()
                    self.say(f"The placement of sandbox {sandbox.id} does not hold: {faults[0]}.")

    async def watch_templates(self) -> None:
        """Refills the pools, unloads idle templates, and removes old build files."""
        for second in itertools.count():
            self.pools.refill()
            self.templates.unload_idle()
            await asyncio.sleep(1)
            if second % 3600 == 60:
                await asyncio.to_thread(self.builds.remove_old_files)

    async def drain(self, cut_short: asyncio.Event) -> None:
        """Refuses new sandboxes and builds, and waits for those that clients have to end."""
        self.draining = True
        self.resident.refuse_queued()
        self.pools.stop_refilling()
        deadline = time.monotonic() + self.waits.drain
        while time.monotonic() < deadline and not cut_short.is_set():
            if not (self.resident.admitted or self.builds.unfinished):
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(cut_short.wait(), 0.05)

    async def end_all(self) -> None:
        self.draining = True
        await self.builds.close()  # First, so that the next agent takes them up again.
        self.resident.refuse_queued()
        await self.pools.close()
        await self.until_adopted(*self.adopting)
        if self.sandboxes:
            self.say(f"Ending {len(self.sandboxes)} sandboxes that were still in use.")
        while self.sandboxes or self._tasks:
            for sandbox in [*self.sandboxes.values()]:
                self.end(sandbox, "drained")
            await asyncio.wait(self._tasks)
        await self.templates.close()

    def _refusal(self) -> Refusal:
        self.metrics.refused.labels("draining" if self.draining else "resident").inc()
        if self.draining:
            return Refusal("unavailable", "This host is draining, and starts no more sandboxes.")
        # Harbor waits for room only if it finds the words "maximum number of concurrent".
        gate = self.resident
        why = "" if gate.admitted == gate.limit else f", which hold {gate.promised_mib} MiB"
        why = ", since its memory is running low" if gate.is_paused else why
        return Refusal(
            "resource_exhausted",
            f"This host has its maximum number of concurrent sandboxes, {gate.admitted}{why}.",
        )

    async def _discard(self, sandbox: ServedSandbox) -> None:
        try:
            await self.pools.discard(sandbox.asked.template, sandbox.client)
        finally:
            self.resident.leave(self._tickets.pop(sandbox.id))


def _not_found(sandbox_id: str, why: str | None) -> str:
    """Returns the message for an unknown sandbox. The SDK looks for the words "was not found"."""
    return f"The sandbox {sandbox_id[:80]} was not found{f': {why}' if why else ' on this host'}."
