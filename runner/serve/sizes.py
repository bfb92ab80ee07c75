"""Works out what a sandbox of any size takes of this host, and whether it can ever fit."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from runner.model.errors import BadInput
from runner.model.plan import Plan
from runner.model.profile import HostProfile
from runner.model.sandbox_spec import SandboxSpec
from runner.sandbox.interface import Backend
from runner.serve.admission import Need


class Size(NamedTuple):
    """What a template's sandboxes really have. A size of 0 means that there is no limit."""

    cpus: int
    mem_mib: int
    disk_mib: int
    need: Need
    """Admission counts this much for each."""


class Sizes:
    """A seat has the vCPUs that were measured. A sandbox with more takes as many seats as cover
    them, in both limits, so that a mix of sizes loads the CPUs no more than the measurement did."""

    def __init__(
        self,
        held: HostProfile,
        plan: Plan,
        seat_vcpus: int,
        most_mib: int,
        backend: Backend,
        first_specs: Sequence[SandboxSpec],
    ) -> None:
        self._held, self._plan, self._backend = held, plan, backend
        self._seat_vcpus, self.most_mib = seat_vcpus, most_mib
        # Huge pages are reserved once, for the largest sandbox of the start in every seat.
        self._seat_mib = max((each.mem_mib or 0) * each.hugepages for each in first_specs)
        self.cpus = max(seat_vcpus, len({cpu for seat in plan.seats for cpu in seat.vcpu_cpus}))
        self.in_microvms = backend.kind.can("microvms")
        self.most_disk_mib = backend.room_for_disks_mib() or math.inf

    def seats_for(self, spec: SandboxSpec) -> int:
        counts_cpus = self._plan.pinned or self._held.max_resident
        by_pages = math.ceil((spec.mem_mib or 0) / self._seat_mib) if self._seat_mib else 1
        return max(by_pages, self.width(spec) if counts_cpus else 1)

    def width(self, spec: SandboxSpec) -> int:
        """Returns how many of the measured sandboxes this one counts for while it is busy."""
        return math.ceil(spec.vcpus / self._seat_vcpus)

    def of(self, spec: SandboxSpec, name: str) -> Size:
        """Raises BadInput if such a sandbox could not start even on an empty host."""
        seats, mem_mib = self.seats_for(spec), spec.mem_mib or 0
        need = Need(seats, self._backend.sandbox_mib(spec), spec.disk_mib * self.in_microvms)
        if reason := self._why_never(spec, need):
            raise BadInput(
                f"Sandboxes of the template {name} can never fit on this host: {reason}.",
                "Use a larger host, or a smaller size.",
            )
        if self.in_microvms:  # A microVM without a disk keeps its files in memory.
            return Size(spec.vcpus, mem_mib, spec.disk_mib or mem_mib, need)
        cpus = max(len(seat.vcpu_cpus) for seat in self._plan.seats)
        return Size(min(self.cpus, cpus * seats) if self._plan.pinned else cpus, mem_mib, 0, need)

    def _why_never(self, spec: SandboxSpec, need: Need) -> str | None:
        seats = 1 if self._plan.isolated else len(self._plan.seats)
        if need.mib > self.most_mib:
            return f"each has {spec.mem_mib} MiB, and its memory holds {self.most_mib} MiB"
        if need.disk_mib > self.most_disk_mib:
            return f"each has {spec.disk_mib} MiB of disk, and {self.most_disk_mib} MiB are free"
        if spec.hugepages and (spec.mem_mib or 0) % 2:
            return f"each has {spec.mem_mib} MiB, which is not a whole number of huge pages"
        if need.seats > seats:
            size = f"{spec.vcpus} vCPUs and {spec.mem_mib} MiB"
            return f"its {size} take {need.seats} seats, and a sandbox can have {seats}"
        if self.width(spec) > (self._held.max_busy or math.inf):
            busy = self._held.max_busy
            return (
                f"its {spec.vcpus} vCPUs count as {self.width(spec)} busy, past the limit of {busy}"
            )
        return None
