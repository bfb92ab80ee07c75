"""Exports the readings of `watch` to Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Gauge, start_http_server

from runner.model.addresses import listen_address
from runner.model.errors import TailwallError
from runner.model.observed import Reading
from runner.model.remarks import Say

_MIB = 2**20
_GAUGES = {
    "resident": ("resident_sandboxes", "Sandboxes on the host.", 1),
    "busy": ("busy_sandboxes", "The mean number of sandboxes that used or awaited a CPU.", 1),
    "cpus_used": ("used_cpus", "The number of CPUs that the sandboxes kept busy.", 1),
    "wait_share": ("wait_ratio", "The share of busy time spent waiting for a CPU.", 1),
    "throttled_share": ("throttled_ratio", "The share of busy time lost to a CPU limit.", 1),
    "slowdown": ("slowdown_ratio", "Time over CPU time, at the 95th percentile of sandboxes.", 1),
    "cpu_pressure": ("cpu_pressure_ratio", "The share of time that a task stalled for a CPU.", 1),
    "memory_pressure": ("memory_pressure_ratio", "The share of time stalled for memory.", 1),
    "io_pressure": ("io_pressure_ratio", "The share of time stalled for I/O.", 1),
    "memory_mib": ("memory_bytes", "Memory that the sandboxes hold.", _MIB),
    "available_mib": ("available_bytes", "Memory that the host has free.", _MIB),
    "pinned": ("pinned_sandboxes", "Sandboxes with one CPU for each vCPU.", 1),
    "confined": ("confined_sandboxes", "Sandboxes kept to some of the CPUs.", 1),
    "unpinned": ("unpinned_sandboxes", "Sandboxes that may run anywhere.", 1),
    "time": ("reading_timestamp_seconds", "When the latest reading was taken.", 1),
}


@contextmanager
def exporting(listen: str, say: Say) -> Iterator[Callable[[Reading], None]]:
    registry, (host, port) = CollectorRegistry(), listen_address(listen)
    gauges = {
        key: Gauge(f"tailwall_watch_{name}", help, registry=registry)
        for key, (name, help, _) in _GAUGES.items()
    }

    def export(reading: Reading | None) -> None:
        for key, gauge in gauges.items():
            value = getattr(reading, key, None)
            gauge.set(float("nan") if value is None else value * _GAUGES[key][2])

    export(None)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise TailwallError(
            f"Cannot listen on {listen}: {error}.", "Give another --listen."
        ) from None
    say(f"Metrics are at http://{host}:{server.server_port}/metrics")
    try:
        yield export
    finally:
        server.shutdown()
        server.server_close()
