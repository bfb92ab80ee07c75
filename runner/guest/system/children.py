"""Finds and ends the processes that a workload leaves behind."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from runner.guest.system.meter import LIBC

KILLED_STATUSES = (-signal.SIGKILL, 128 + signal.SIGKILL)
"""A process that SIGKILL ended has the first status. A shell reports the second for its child."""
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Makes orphaned daemons this process's children, so that they can be found."""
    if sys.platform == "linux":
        LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants() -> None:
    """Kills and reaps children until none is left, including those adopted along the way."""
    while True:
        try:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return
        if not (living := _stats_by_parent().get(os.getpid())):
            return
        for pid in living:
            os.kill(pid, signal.SIGKILL)
        for pid in living:
            os.waitpid(pid, 0)


def living_cpu_ns() -> int | None:
    """Returns the CPU time of the unreaped descendants, including that of their reaped children."""
    if sys.platform != "linux":
        return None
    children, family, ticks = _stats_by_parent(), [os.getpid()], 0
    for parent in family:
        for pid, fields in children.get(parent, {}).items():
            family.append(pid)
            ticks += cpu_ticks(fields)
    return ticks * 1_000_000_000 // os.sysconf("SC_CLK_TCK")


def descendants() -> list[int]:
    """Returns every process below this one, without reading all of /proc where it can."""
    if sys.platform != "linux":
        return []
    try:  # This is asked inside every sample, and there is usually no child at all.
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    family = [os.getpid()]
    scanned = None if Path("/proc/thread-self/children").exists() else _stats_by_parent()
    for pid in family:
        if scanned is not None:
            family += scanned.get(pid, {})
            continue
        with suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                family += map(int, (thread / "children").read_bytes().split())
    return family[1:]


def children_by_age(parent: int) -> list[int]:
    """Returns a process's children, oldest first."""
    children = _stats_by_parent().get(parent, {})
    return sorted(children, key=lambda pid: (int(children[pid][19]), pid))


def kill_tree(pid: int) -> None:
    children, family = _stats_by_parent(), [pid]
    for member in family:
        family += children.get(member, {})
        with suppress(ProcessLookupError):
            os.kill(member, signal.SIGKILL)


def process_stats() -> dict[int, list[bytes]]:
    """Returns the fields after the name in each /proc/PID/stat, by pid."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if fields := stat.read_bytes().rpartition(b")")[2].split():
                found[int(stat.parent.name)] = fields
    return found


def cpu_ticks(fields: list[bytes]) -> int:
    """Returns a process's CPU time, including that of the children that it has reaped."""
    return sum(map(int, fields[11:15]))


def _stats_by_parent() -> dict[int, dict[int, list[bytes]]]:
    found: dict[int, dict[int, list[bytes]]] = {}
    for pid, fields in process_stats().items():
        found.setdefault(int(fields[1]), {})[pid] = fields
    return found


class OutOfMemoryWatch:
    """Tells the kernel's out-of-memory kill from any other SIGKILL."""

    def __init__(self) -> None:
        self._kills = out_of_memory_kills()

    def explains(self, status: int | None) -> bool:
        before, self._kills = self._kills, out_of_memory_kills()
        # The count is the whole kernel's, which only PID 1 of a microVM has to itself.
        ours = os.getpid() == 1 or status in KILLED_STATUSES
        return ours and self._kills > before


def out_of_memory_kills() -> int:
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
