"""Measures a run on several hosts at once. One host's failure does not stop the others."""

import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from runner.model.errors import BadInput, TailwallError
from runner.remote.driver import Driver
from runner.remote.remote_host import RemoteHost
from runner.store.directory import RunDirectory

REFRESH_SECONDS = 0.25


def drive(
    run_path: Path,
    hosts: Sequence[RemoteHost],
    stop: bool = False,
    watch: Callable[[Sequence[Driver]], None] = lambda _: None,
) -> dict[str, TailwallError | None]:
    """Returns each host's error, or None. With `stop`, ends the measuring and collects the results.

    Ctrl-C leaves the hosts measuring, and the `KeyboardInterrupt` has a message that says so.
    `watch` is called a few times a second, to show progress.
    """
    run = RunDirectory.open(run_path)
    drivers = [Driver(run, host, stopping=stop) for host in hosts]
    crashes: list[Exception] = []

    def work(driver: Driver) -> None:
        try:
            driver.drive()
        except Exception as error:
            crashes.append(error)
            driver.error = TailwallError(f"{type(error).__name__}: {error}")

    # Daemons, since Ctrl-C must not wait for a blocked connection.
    threads = [threading.Thread(target=work, args=(driver,), daemon=True) for driver in drivers]
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            watch(drivers)
            time.sleep(REFRESH_SECONDS)
        watch(drivers)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(_interrupted_message(run, drivers)) from None
    if len(crashes) == len(drivers) > 0:
        raise crashes[0]
    return {driver.host.name: driver.error for driver in drivers}


def raise_failures(errors: Mapping[str, TailwallError | None]) -> None:
    """Makes one error of what `drive` returned, if any host failed."""
    failed = {name: error for name, error in errors.items() if error}
    lines = [f"{name}: {error}" for name, error in failed.items()]
    if failed:
        heading = [f"{len(failed)} of {len(errors)} hosts failed."] if len(errors) > 1 else []
        bad_input = all(isinstance(error, BadInput) for error in errors.values())
        raise (BadInput if bad_input else TailwallError)("\n".join(heading + lines))


def _interrupted_message(run: RunDirectory, drivers: list[Driver]) -> str:
    resume = resume_command(run)
    measuring = [driver.host.name for driver in drivers if driver.started and not driver.finished]
    if not measuring:
        return f"Interrupted before any host was seen measuring. Go on with: {resume}"
    return (
        f"Still measuring: {', '.join(measuring)}. Ctrl-C only ended the watching.\n"
        f"  To watch again and collect: {resume}\n"
        f"  To stop it and collect:     {resume} --stop"
    )


def resume_command(run: RunDirectory) -> str:
    return f"tailwall {run.manifest.kind} --resume {shlex.quote(str(run.path))}"
