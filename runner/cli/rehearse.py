from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from runner.cli.options import AsJson
from runner.cli.output import print_json, say
from runner.model.remarks import silent

if TYPE_CHECKING:
    from runner.remote.rehearsal.machine import Machine

SMALL_SWEEP = {
    "backend": "firecracker",
    "configs": "A,B",
    "densities": "2",
    "repeats": "1",
    "rounds": "2",
}


class Action(StrEnum):
    up = "up"
    down = "down"


def rehearse(
    action: Annotated[
        Action | None,
        typer.Argument(
            case_sensitive=False, help="Only start the host (up), or only stop it (down)."
        ),
    ] = None,
    spec: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.toml", help="Run the sweep in this spec file. Default: a small one."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Store the run in this directory.")
    ] = None,
    firecracker: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Use this Firecracker release archive, or folder of binaries."
        ),
    ] = None,
    host_mem_mib: Annotated[
        int, typer.Option(min=2048, max=1 << 20, help="Give the emulated host this much memory.")
    ] = 8192,
    as_json: AsJson = False,
) -> None:
    """Try Firecracker on an emulated host: start it, sweep, and stop it.

    `up` leaves it running for `--ssh rehearsal`, and `down` stops it.
    """
    from runner.model.errors import BadInput
    from runner.remote.rehearsal import machine

    if action and (spec or out):
        raise BadInput(
            f"`rehearse {action}` runs no sweep.", f"Leave out `{action}`, or --spec and --out."
        )
    at_boot = "--firecracker" * bool(firecracker) or "--host-mem-mib" * (host_mem_mib != 8192)
    if at_boot and action == Action.down:
        raise BadInput(f"{at_boot} is for booting a host.", "Leave it out of `rehearse down`.")
    if at_boot and machine.running():
        say(f"{at_boot} is not used, since the host is up. `rehearse down` first, to apply it.")
    if action == Action.down:
        say("The rehearsal host is down." if machine.stop() else "The rehearsal host was not up.")
        if as_json:
            print_json({"up": False})
    elif action == Action.up:
        _describe(machine.up(firecracker, host_mem_mib, say), as_json)
    else:
        given = {"ssh": "rehearsal", "spec": spec, "out": out, "as_json": as_json}
        _sweep(given | ({} if spec else SMALL_SWEEP), firecracker, host_mem_mib)


def _describe(host: "Machine", as_json: bool) -> None:
    import shlex

    if as_json:
        print_json({"up": True, "ssh": str(host.endpoint), "ssh_config": str(host.ssh_config)})
    else:
        print(
            f"The rehearsal host is up, at {host.endpoint}.\n"
            "  Measure: tailwall sweep --ssh rehearsal --densities 2,4 --repeats 1\n"
            f"  Log in:  ssh -F {shlex.quote(str(host.ssh_config))} rehearsal\n"
            "  Stop:    tailwall rehearse down"
        )


def _sweep(given: dict[str, Any], firecracker: Path | None, memory_mib: int) -> None:
    from runner.app.request import read_request
    from runner.cli.measuring import run_measuring_command
    from runner.remote.rehearsal import machine

    read_request("sweep", given, silent)  # This refuses a bad spec before the slow boot.
    was_up = machine.running() is not None
    try:
        machine.up(firecracker, memory_mib, say)
        run_measuring_command("sweep", given)
    finally:
        if not was_up and machine.stop():
            say("The rehearsal host is down again, and nothing is left measuring.")
