"""Reads Linux's pressure stall information (PSI)."""

import re
from contextlib import suppress
from pathlib import Path

_RESOURCES = ("cpu", "memory", "io")


def stalled_s() -> dict[str, float]:
    """Returns how long some task has been stalled on each resource that the kernel reports."""
    found = {}
    for name in _RESOURCES:
        with suppress(OSError):
            if some := re.match(r"some .*total=(\d+)", Path("/proc/pressure", name).read_text()):
                found[name] = int(some[1]) / 1e6
    return found


def stalled_shares(before: dict[str, float], seconds: float) -> dict[str, float]:
    """Returns the share of `seconds` that was stalled on each resource since the reading
    `before`."""
    now = stalled_s()
    return {name: min(1, (now[name] - before[name]) / seconds) for name in before if name in now}


def recent_cpu_pressure() -> float:
    """Returns the share of the last 10 s in which a task waited for a CPU, or NaN if unknown."""
    with suppress(OSError):
        if found := re.match(r"some avg10=([\d.]+)", Path("/proc/pressure/cpu").read_text()):
            return float(found[1]) / 100
    return float("nan")
