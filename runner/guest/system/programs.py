"""Runs a workload's programs, keeps the end of their output, and counts their CPU use.

This runs one program to its end inside a timed sample, so it sets up as little as it can. A replay
also needs deadlines and the output of background servers, and uses `events.py` for those. A served
command's output must be streamed whole, which `exec/command.py` does.
"""

import os
import select
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.guest.failures import SampleFailed
from runner.guest.system.memory import MEMORY
from runner.guest.system.meter import LIBC, METER

KEPT_OUTPUT_BYTES = 64 * 1024
_QUOTED_CHARS = 400
_PIDFD_OPEN = 434  # This is the system call's number on every architecture, from Linux 5.3.
_POLL_S = 0.005


class Finished(NamedTuple):
    status: int
    output: str
    """The end of standard output and standard error together."""


def run(arguments: Sequence[str | Path], cwd: Path | None = None) -> Finished:
    child = subprocess.Popen(
        arguments,
        cwd=cwd,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return finish(child)


def finish(child: "subprocess.Popen[bytes]") -> Finished:
    """Waits for a program that prints to a pipe."""
    with child:
        assert child.stdout
        output = _read_until_exit(child.stdout.fileno(), child)
        METER.count_child(child.pid)
        MEMORY.reap(child)
    return Finished(child.returncode, output.decode(errors="replace"))


def run_checked(arguments: Sequence[str | Path], cwd: Path | None = None) -> str:
    return checked(run(arguments, cwd))


def checked(finished: Finished, context: str = "") -> str:
    if finished.status:
        raise SampleFailed(context + describe(finished), "exit-status", finished.status)
    return finished.output


def describe(finished: Finished) -> str:
    status, output = finished
    ending = f"exit status {status}" if status >= 0 else f"killed by signal {-status}"
    last_words = output.strip()[-_QUOTED_CHARS:]
    return f"{ending}: {last_words}" if last_words else ending


def version_of(program: str) -> str:
    return run_checked([program, "--version"]).partition("\n")[0]


def exit_descriptor(pid: int) -> int:
    """Returns a descriptor that is readable once the process ends, or -1 if the system has none."""
    # It is called by number, since conda's builds of Python lack os.pidfd_open.
    return int(LIBC.syscall(_PIDFD_OPEN, pid, 0)) if sys.platform == "linux" else -1


def _read_until_exit(pipe: int, child: "subprocess.Popen[bytes]") -> bytes:
    """Reads until the child exits, since a background process may keep the pipe open for ever."""
    exited = exit_descriptor(child.pid)
    watched, interval = ([pipe, exited], None) if exited >= 0 else ([pipe], _POLL_S)
    tail = b""
    try:
        while watched:
            polled_dead = exited < 0 and child.poll() is not None
            ready = select.select(watched, [], [], interval)[0]
            if pipe in ready:
                chunk = os.read(pipe, KEPT_OUTPUT_BYTES)
                tail = (tail + chunk)[-KEPT_OUTPUT_BYTES:]
                if not chunk:
                    watched.remove(pipe)
            if polled_dead or exited in ready:
                break
        return tail
    finally:
        if exited >= 0:
            os.close(exited)
