"""Starts, finds and stops the rehearsal host. Stopping it deletes everything on it."""

import shutil
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from runner.images.cache import locked
from runner.images.guest import build_base
from runner.images.programs import require, run
from runner.model.errors import TailwallError
from runner.model.paths import cache_dir
from runner.model.remarks import Say, silent
from runner.remote.rehearsal.disk import build_system
from runner.remote.rehearsal.qemu import SERVICE_ADDRESS, qemu_command
from runner.remote.rehearsal.release import USER_DATA, stage_release
from runner.remote.rehearsal.seed import USER, make_state_disk, write_seed, write_ssh_files
from runner.remote.ssh.connection import Endpoint
from runner.remote.ssh.shell import ConnectionLost, Shell, Unreachable

MEMORY_MIB = 8192
BOOT_SECONDS = 900
RELEASE_PORT = 80
PROGRAMS = (
    *("qemu-system-x86_64", "qemu-img", "ssh-keygen"),
    *("mmdebstrap", "mke2fs", "fakeroot", "cpio", "zstd"),
)
SETUP_OUTCOME = """cd /var/lib/tailwall
if [ -e ready ]; then echo ready
elif [ -e failed ]; then cat failed
elif [ -e /run/cloud-init/result.json ]; then echo 'User-data left no marker.'
fi"""


@dataclass(frozen=True)
class Machine:
    folder: Path

    @property
    def port(self) -> int:
        return int((self.folder / "port").read_text())

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh_config"

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint("127.0.0.1", USER, self.port, config_file=self.ssh_config)

    def process(self) -> psutil.Process | None:
        """Returns its QEMU process, and never another that has since been given the same id."""
        pid_file = self.folder / "qemu.pid"
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int(pid_file.read_text()))
            if str(pid_file) in process.cmdline():
                return process
        return None

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + BOOT_SECONDS
        console = f"Its console is in {self.folder / 'console.log'}."
        with Shell(self.endpoint) as shell:
            while not (outcome := _setup_outcome(shell)):
                if self.process() is None:
                    raise TailwallError("The rehearsal host stopped while it booted.", console)
                if time.monotonic() > deadline:
                    raise TailwallError(
                        f"The rehearsal host was not ready after {BOOT_SECONDS} s.", console
                    )
                time.sleep(1)
            if outcome != "ready":
                log = shell.run("sudo tail -n 15 /var/log/cloud-init-output.log")
                raise TailwallError(
                    f"The rehearsal host's set-up failed: {outcome}",
                    f"Its log ends:\n{log.decode(errors='replace')}",
                )

    def stop(self) -> None:
        if process := self.process():
            with suppress(psutil.NoSuchProcess):
                process.kill()
            while self.process():
                time.sleep(0.05)
        shutil.rmtree(self.folder, ignore_errors=True)


def _setup_outcome(shell: Shell) -> str:
    try:
        return shell.run(SETUP_OUTCOME).decode(errors="replace").strip()
    except ConnectionLost:
        return ""


def _default_folder() -> Path:
    return cache_dir() / "rehearsal" / "host"


def running() -> Machine | None:
    machine = Machine(_default_folder())
    return machine if machine.process() else None


def endpoint() -> Endpoint:
    machine = Machine(_default_folder())
    if machine.process():
        return machine.endpoint
    fix = "Start it with `tailwall rehearse up`."
    if (console := machine.folder / "console.log").exists():
        raise Unreachable(f"The rehearsal host has stopped; its console is in {console}.", fix)
    raise Unreachable("The rehearsal host is not up.", fix)


def up(firecracker: Path | None, memory_mib: int, say: Say) -> Machine:
    """Starts the host unless it is running, and returns it once its set-up is done."""
    machine = running() or start(firecracker=firecracker, memory_mib=memory_mib, say=say)
    machine.wait_until_ready()
    return machine


def stop() -> bool:
    """Stops the host, and returns whether it was running."""
    was_up = running() is not None
    Machine(_default_folder()).stop()
    return was_up


def start(
    *,
    folder: Path | None = None,
    firecracker: Path | None = None,
    user_data: str | None = None,
    settings: Mapping[str, str] | None = None,
    services: Mapping[int, int] | None = None,
    instance_id: str = "i-rehearsal",
    authorized_keys: Sequence[str] = (),
    memory_mib: int = MEMORY_MIB,
    say: Say = silent,
) -> Machine:
    """Returns once QEMU runs. `services` maps ports of SERVICE_ADDRESS to loopback ports."""
    machine = Machine((folder or _default_folder()).absolute())
    with locked(cache_dir() / "rehearsal" / "lock"):
        if machine.process():
            raise TailwallError("The rehearsal host is up already.", "Run `rehearse down` first.")
        if folder is None:
            machine.stop()
        machine.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        release = machine.folder / "firecracker.tgz"
        all_settings = {
            "FIRECRACKER_URL": f"http://{SERVICE_ADDRESS}:{RELEASE_PORT}/{release.name}",
            **stage_release(firecracker, release, say),
            **(settings or {}),
        }
        require(PROGRAMS, "The rehearsal host")
        system = build_system(say)
        say("Building the guest image, unless it is cached.")
        images = [part.folder for part in build_base("amd64")]
        (machine.folder / "port").write_text(str(_free_port()))
        write_ssh_files(machine.folder, machine.port)
        script = USER_DATA.read_text() if user_data is None else user_data
        write_seed(machine.folder, script, all_settings, instance_id, authorized_keys)
        make_state_disk(machine.folder, images)
        overlay = ("-f", "qcow2", "-F", "raw", "-b", system / "disk.raw", "root.qcow2")
        run("qemu-img", "create", *overlay, cwd=machine.folder)
        say("Booting the rehearsal host.")
        reachable: dict[int, int | Path] = {RELEASE_PORT: release, **(services or {})}
        run(*qemu_command(machine.folder, system / "vmlinuz", machine.port, memory_mib, reachable))
    return machine


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
