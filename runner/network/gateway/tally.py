"""Counts what the sandboxes download, from nginx's log, and the requests that failed."""

import asyncio
import os
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

_MOST_NAMES = 1000
_MOST_TRACED = 100_000


class Tally:
    def __init__(self, log: Path) -> None:
        """Makes the log as a pipe, so that it takes no space."""
        os.mkfifo(log)
        self._log, self._partial = os.open(log, os.O_RDWR | os.O_NONBLOCK), b""
        asyncio.get_running_loop().add_reader(self._log, self._read)
        self._requests = self._size = self._missed = 0
        self._wait_s = 0.0
        self._missed_names, self._lock = Counter[str](), threading.Lock()
        self._busy_until: dict[str, float] = {}
        self._is_tracing = False
        self._traced: defaultdict[str, list[tuple[float, float, int]]] = defaultdict(list)
        self._traced_misses: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def trace(self, on: bool) -> None:
        self._is_tracing = on
        self._traced.clear()
        self._traced_misses.clear()

    def miss(self, address: str, name: str) -> None:
        with self._lock:
            self._missed += 1
            if name in self._missed_names or len(self._missed_names) < _MOST_NAMES:
                self._missed_names[name] += 1
            if self._is_tracing and len(self._traced_misses[address]) < _MOST_NAMES:
                self._traced_misses[address][name] = None

    def traffic(self, address: str) -> tuple[list[tuple[float, float, int]], list[str]]:
        self._read()
        with self._lock:
            return self._traced.pop(address, []), list(self._traced_misses.pop(address, ()))

    def totals(self) -> dict[str, object]:
        self._read()
        with self._lock:
            missed = {"missed": self._missed, "missed_names": dict(self._missed_names)}
        served = {"requests": self._requests, "size": self._size, "wait_s": self._wait_s}
        return served | missed | {"gateway_s": time.process_time()}

    def _read(self) -> None:
        with suppress(BlockingIOError):
            *lines, self._partial = (self._partial + os.read(self._log, 1 << 20)).split(b"\n")
            for line in lines:
                self._count(*line.decode().split(maxsplit=5))

    def _count(self, address: str, at: str, took: str, size: str, status: str, asked: str) -> None:
        ended, began = float(at), float(at) - float(took)
        if asked == "-" and status != "000":  # nginx refused it without asking the gateway.
            self.miss(address, "a connection that is not HTTP or HTTPS")
        self._requests += 1
        self._size += int(size)
        # A sandbox waits only once for requests that overlap.
        self._wait_s += max(0, ended - max(began, self._busy_until.get(address, 0)))
        self._busy_until[address] = ended
        if self._is_tracing and len(self._traced[address]) < _MOST_TRACED:
            self._traced[address].append((began, ended, int(size)))
