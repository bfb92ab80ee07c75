"""Runs the network's long-lived programs. Each ends with this process, even if that is killed."""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from runner.images.programs import last_lines
from runner.network.namespaces import NoNetwork, environment

# The shell ends the program once our end of its standard input closes.
_TETHERED = """exec {tether}<&0
"$@" </dev/null {tether}<&- & program=$!
(read -r _ <&$tether; kill $program) >/dev/null 2>&1 & watcher=$!
wait $program; kill $watcher 2>/dev/null"""
_START_S = 120
_RESTART_S = 1
_STOP_S = 10


class Daemon:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path,
        is_ready: Callable[[], bool],
        descriptors: Sequence[int] = (),
    ) -> None:
        """Returns once the program is ready. Raises NoNetwork if it ends first."""
        self.name, self._command, self._log = name, command, log
        self._is_ready, self._descriptors = is_ready, descriptors
        self._closed, self._starting = threading.Event(), threading.Lock()
        self._cpus: Collection[int] = ()
        self._start()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            self._shell = subprocess.Popen(
                ["bash", "-c", _TETHERED, self.name, *self._command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environment(),
                pass_fds=self._descriptors,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_S
        try:
            while not self._is_ready():
                self.check()
                if time.monotonic() > deadline:
                    raise NoNetwork(f"{self.name} did not start in {_START_S} s.")
                time.sleep(0.005)
        except BaseException:
            self._stop()
            raise

    def check(self) -> None:
        """Raises NoNetwork if the program has ended."""
        if self._shell.poll() is not None:
            # pasta says this before each line, on a machine that has no system log.
            lines = [each for each in self._log.read_bytes().splitlines() if b"syslog" not in each]
            said = last_lines(b"\n".join(lines))[-400:].rstrip(".") or "it gave no reason"
            raise NoNetwork(f"{self.name}, which the sandboxes' network needs, has ended: {said}.")

    def keep_running(self, say: Callable[[str], None]) -> None:
        """Starts the program again whenever it ends."""

        def watch() -> None:
            while self._shell.wait() is not None and not self._closed.wait(_RESTART_S):
                say(f"{self.name}, which the sandboxes' network needs, ended and is restarted.")
                with self._starting, suppress(NoNetwork, OSError):
                    if not self._closed.is_set():
                        self._stop()
                        self._start()
                        self.run_on(self._cpus)

        threading.Thread(target=watch, name=self.name, daemon=True).start()

    def run_on(self, cpus: Collection[int]) -> None:
        """Keeps the program on these CPUs, also after a restart. With none, it stays as it is."""
        self._cpus = cpus
        for process in self.processes() if cpus else ():
            with suppress(psutil.Error, OSError):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, cpus)

    def processes(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._shell.pid).children(recursive=True)
        return []

    def close(self) -> None:
        self._closed.set()
        with self._starting:
            self._stop()

    def _stop(self) -> None:
        assert self._shell.stdin
        self._shell.stdin.close()
        try:
            self._shell.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            os.killpg(self._shell.pid, 9)
            self._shell.wait()
