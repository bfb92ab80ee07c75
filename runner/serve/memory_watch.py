"""Watches the real memory of a host that has promised its sandboxes more than it has."""

import asyncio

from runner.host.limits import available_memory_kib, used_memory_kib
from runner.model.steady import MEMORY_LIMIT
from runner.serve.host import Host
from runner.serve.sandbox import ServedSandbox

_LOOK_EVERY_S = 0.1
# The kernel would kill a microVM at 5% or 512 MiB, and would pick the largest.
_CRITICAL_SHARE, _LEAST_CRITICAL_KIB = 0.08, 768 * 1024


class MemoryWatch:
    """Creates wait once more memory is in use than any sweep allows. If it still runs out, the
    sandbox that is furthest over its share is ended."""

    def __init__(self, host: Host, overcommit: float) -> None:
        self._host, self._overcommit = host, overcommit
        at_start = available_memory_kib()
        self._total_kib = at_start + used_memory_kib()
        at_start += sum(each.sandbox.own_kib() for each in host.sandboxes.values())  # Adopted.
        self._critical_kib = max(at_start * _CRITICAL_SHARE, min(_LEAST_CRITICAL_KIB, at_start / 4))
        self._low_kib = self._critical_kib + at_start * (1 - MEMORY_LIMIT - _CRITICAL_SHARE)

    async def run(self) -> None:
        while True:
            free_kib = self._total_kib - used_memory_kib()
            self._host.resident.pause(free_kib < self._low_kib)
            if free_kib < self._critical_kib and not self._host.pools.discard_warm():
                await self._end_furthest_over_share()
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _end_furthest_over_share(self) -> None:
        sandboxes = [*self._host.sandboxes.values()]
        used = await asyncio.to_thread(lambda: {s: s.sandbox.own_kib() >> 10 for s in sandboxes})
        worst = max(used, key=lambda each: used[each] - self._share_mib(each), default=None)
        if worst and worst.id in self._host.sandboxes and used[worst] > self._share_mib(worst):
            cause = (
                f"the host ran out of memory, and with {used[worst]} MiB this sandbox was furthest "
                f"over its share of {self._share_mib(worst)} MiB"
            )
            await asyncio.shield(self._host.end(worst, "died", cause))

    def _share_mib(self, sandbox: ServedSandbox) -> int:
        """Returns its part of what the sandboxes may use together without memory running low."""
        return int(sandbox.asked.template.size.need.mib / self._overcommit * MEMORY_LIMIT)
