"""Defines what /metrics shows. The alert rules in assets/service/alerts.yaml read these."""

import math
import time

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)

from runner.host.pressure import recent_cpu_pressure

_LATELY_S = 60
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.setting = Info(
            "tailwall_setting",
            "The version, backend, placement and profile in use.",
            registry=self.registry,
        )
        self.resident = self._gauge(
            "sandboxes_resident", "Sandboxes that are admitted, running or starting."
        )
        self.resident_limit = self._gauge(
            "sandboxes_resident_limit", "The most sandboxes that may be resident."
        )
        self.busy = self._gauge("sandboxes_busy", "Sandboxes that are running something.")
        self.busy_limit = self._gauge(
            "sandboxes_busy_limit", "The most sandboxes that may be busy at once."
        )
        self.queued = self._gauge(
            "queued", "Requests that are waiting for the resident or the busy limit.", "limit"
        )
        self.pool_ready = self._gauge("pool_ready", "Warm sandboxes.", "template")
        self.pool_target = self._gauge(
            "pool_target", "The number of sandboxes to keep warm.", "template"
        )
        self.draining = self._gauge("draining", "1 if the agent is draining, and otherwise 0.")
        self.seats_wanted = self._gauge("seats_wanted", "Seats that are taken or queued for.")
        self.promised_slowdown = self._gauge(
            "promised_slowdown", "The slowdown that the profile predicts."
        )
        self._slowdown = self._gauge(
            "slowdown", "Sandboxes' recent CPU time plus CPU wait, divided by their CPU time."
        )
        self._used_s = self._waited_s = self._counted_at = 0.0
        self.pressure = self._gauge(
            "host_cpu_pressure_ratio", "Share of the last 10 s in which a task waited for a CPU."
        )
        self.refused = self._counter(
            "refused", "Requests and connections that were refused.", "reason"
        )
        self.ended = self._counter("sandboxes_ended", "Sandboxes that have ended.", "reason")
        self.launch_failures = self._counter("launch_failures", "Sandboxes that did not start.")
        self.placement_faults = self._counter(
            "placement_faults", "Checks that found a sandbox placed otherwise than planned."
        )
        self._cpu = self._counter("sandbox_cpu_seconds", "Time that sandboxes ran on a CPU.")
        self._wait = self._counter(
            "run_queue_wait_seconds", "Time that sandboxes were ready to run and had no CPU."
        )
        creates = self._histogram(
            "create_seconds", "The time that a create took, including its wait for room.", "source"
        )
        self.create_seconds = {source: creates.labels(source) for source in ("pool", "launch")}
        self.launch_seconds = self._histogram(
            "launch_seconds", "The time that one sandbox took to start."
        )
        self.command_seconds = self._histogram(
            "command_seconds", "The time that a command ran for."
        )
        self.command_wait_seconds = self._histogram(
            "command_wait_seconds", "The time that a command waited for the busy limit."
        )
        # Prometheus sees no increase in a series that first appears with the value 1.
        for reason in ("resident", "busy", "draining", "connections"):
            self.refused.labels(reason)
        for reason in ("killed", "expired", "died", "drained"):
            self.ended.labels(reason)
        self._slowdown.set_function(lambda: 1 + self._waited_s / (self._used_s or math.inf))
        self.pressure.set_function(recent_cpu_pressure)

    def count_use(self, cpu_ns: int, wait_ns: int) -> None:
        self._cpu.inc(cpu_ns / 1e9)
        self._wait.inc(wait_ns / 1e9)
        kept = math.exp((self._counted_at - (now := time.monotonic())) / _LATELY_S)
        self._used_s = self._used_s * kept + cpu_ns / 1e9
        self._waited_s, self._counted_at = self._waited_s * kept + wait_ns / 1e9, now

    def _gauge(self, name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"tailwall_{name}", help, labels, registry=self.registry)

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(f"tailwall_{name}", help, labels, registry=self.registry)

    def _histogram(self, name: str, help: str, *labels: str) -> Histogram:
        return Histogram(f"tailwall_{name}", help, labels, registry=self.registry, buckets=_BUCKETS)
