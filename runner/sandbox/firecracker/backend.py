"""The `firecracker` backend."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

from runner.host import hugepages
from runner.host.cgroups import ROOT_CGROUP
from runner.host.journal import HostBusy, Journal
from runner.host.scratch import remove_abandoned_folders
from runner.host.smt import Smt
from runner.host.tuning import host_settings, tune, writes_back_soon
from runner.images.guest import GuestImage, build_guest
from runner.images.job_layers import layers_for
from runner.images.layer import LAYER
from runner.model.backends import AUTO
from runner.model.cpulist import MAX_ID
from runner.model.errors import TailwallError
from runner.model.job import Job
from runner.model.plan import Plan
from runner.model.remarks import Say
from runner.model.sandbox_spec import SandboxSpec
from runner.model.spec import Spec
from runner.placement.configs import DoesNotApply
from runner.sandbox.firecracker import disks, requirements
from runner.sandbox.firecracker.guest_config import FREE_PAGE_REPORTING_SINCE
from runner.sandbox.firecracker.jails import jails_dir, linkable
from runner.sandbox.firecracker.launcher import (
    adopting_launcher,
    launches_at_once,
    microvm_launcher,
)
from runner.sandbox.firecracker.leftovers import clear_around, clear_up
from runner.sandbox.firecracker.limits import controllers_for
from runner.sandbox.firecracker.probe import Proof, check_settings, latest_proof, probe
from runner.sandbox.firecracker.vmm import VmmSetup
from runner.sandbox.interface import Backend, Launcher
from runner.sandbox.kept import living
from runner.sandbox.machine import VMM_MIB

_PROBE_SECONDS = 300
_LEAST_TIMEOUT_S = 60
_TIMEOUT_IN_BOOTS = 15


def open_firecracker(spec: Spec, say: Say, probe: bool) -> Backend:
    kernel = Path(spec.kernel).expanduser() if spec.kernel else None
    backend = FirecrackerBackend(
        say,
        boot=spec.boot_mode,
        kernel=kernel,
        keep_host=bool(spec.keep_host),
        jobs=spec.jobs(),
    )
    if probe:
        with backend:
            check_settings(backend.setup, spec.jobs())
    elif spec.backend == AUTO:
        requirements.check_all()
    return backend


class FirecrackerBackend(Backend):
    name = "firecracker"
    proof: Proof
    _journal: Journal

    def __init__(
        self,
        say: Say,
        *,
        boot: str = "snapshot",
        kernel: Path | None = None,
        probe_again: bool = False,
        keep_host: bool = False,
        jobs: Sequence[Job] = (),
    ) -> None:
        self._say, self._boot, self._kernel, self._probe_again = say, boot, kernel, probe_again
        self._smt, self._keep_host, self._jobs = Smt(), keep_host, jobs
        self._setup: VmmSetup | None = None

    @property
    def setup(self) -> VmmSetup:
        assert self._setup, "the backend has not been entered"
        return self._setup

    def __enter__(self) -> Self:
        """Raises TailwallError unless a microVM really boots here."""
        requirements.check_all()
        with ExitStack() as leave:
            self._journal = leave.enter_context(Journal())
            self.kept = living()
            if self.kept and not self.adopts:
                raise HostBusy(
                    f"`serve` has left {len(self.kept)} microVMs running, for its next start.",
                    "Start it again, or end them with `tailwall cleanup`.",
                )
            if self.kept:
                clear_around(self.kept)
            elif clear_up(self._journal):
                self._say("Cleared up what an earlier run had left.")
            remove_abandoned_folders()
            leave.callback(self._put_back)
            own_cpus = os.sched_getaffinity(0)
            unconfined = own_cpus == set(self._smt.online_cpus())
            self._own_cpus = set(range(MAX_ID + 1)) if unconfined else own_cpus
            self._make_ready()
            self._leave = leave.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._leave.close()

    def _put_back(self) -> None:
        """Restores the host. MicroVMs that an agent failed to adopt are left for the next one."""
        if self.kept and (kept := living()):
            clear_around(kept)
        else:
            clear_up(self._journal)

    def _make_ready(self) -> None:
        image = build_guest(kernel=self._kernel, say=self._say)
        try:
            self._journal.make_folder(jails_dir())
            self._enable_controllers(())
            if not self._keep_host:
                tune(self._journal, any(job.disk_mib for job in self._jobs))
            programs = requirements.program("firecracker"), requirements.program("jailer")
            setup = VmmSetup(*programs, image, _jail_files(image), _PROBE_SECONDS)
            self.proof = latest_proof() if self.kept else probe(setup, self._probe_again)
        except OSError as error:
            raise TailwallError(
                f"Cannot make this host ready for microVMs: {error}.", "Run `tailwall doctor`."
            ) from error
        timeout_s = max(_LEAST_TIMEOUT_S, _TIMEOUT_IN_BOOTS * self.proof.seconds)
        version = tuple(map(int, requirements.version("firecracker").split(".")))
        self._setup = replace(
            setup, timeout_s=timeout_s, version=version, flushes=writes_back_soon()
        )

    def _enable_controllers(self, specs: Sequence[SandboxSpec]) -> None:
        """Runs before every launcher, since systemd may have turned a controller off again."""
        control = "cgroup.subtree_control"
        for controller in controllers_for(specs):
            if controller not in ROOT_CGROUP.read(control).split():
                self._journal.enable_controller(ROOT_CGROUP.path / control, controller)

    def describe(self) -> dict[str, str]:
        image, mounts = self.setup.image, Path("/proc/self/mounts").read_text().splitlines()
        at_once = [job.launches for job in self._jobs if job.launches]
        return {
            "isolation": "microvm",
            "firecracker": ".".join(map(str, self.setup.version)),
            "boot": self._boot,
            "guest_kernel": self.proof.guest_kernel,
            "guest_image": " ".join(part.folder.name for part in image.parts),
            "guest_root_sha256": image.layers[0].sha256,
            "guest_packages": " ".join(f"{name}={is_}" for name, is_ in image.packages.items()),
            "launches_at_once": ", ".join(map(str, dict.fromkeys(at_once)))
            or str(launches_at_once()),
            "mounts": str(len(mounts)),  # Each mount slows the jailer down.
            **host_settings(),
        }

    def sandbox_mib(self, spec: SandboxSpec) -> int:
        return (spec.mem_mib or spec.default_mem_mib) + VMM_MIB

    def room_for_disks_mib(self) -> int | None:
        return disks.room_for_disks_mib()

    def check_plan(self, plan: Plan, job: Job) -> list[str]:
        if plan.isolated and requirements.kernel_version() < requirements.KERNEL_FOR_PARTITIONS:
            raise DoesNotApply("isolated partitions need Linux 6.2 or later")
        if job.overcommit and self._setup and self._setup.version < FREE_PAGE_REPORTING_SINCE:
            return [
                "Firecracker before 1.14 has no free-page reporting, so guests give nothing back"
            ]
        return []

    @contextmanager
    def launcher(
        self, plan: Plan, specs: Sequence[SandboxSpec], cold: bool = False
    ) -> Iterator[Launcher]:
        cold = cold or self._boot != "snapshot"
        self._enable_controllers(specs)
        self._ready_network(plan)
        if self.kept:  # The huge pages and the limit on memory are still in place.
            with adopting_launcher(plan, specs, self._setup_for, cold) as adopting:
                yield adopting
            return
        huge_mib = max((spec.mem_mib or 0 for spec in specs if spec.hugepages), default=0)
        nodes = [seat.mems for seat in plan.seats if huge_mib]
        with (
            hugepages.reserved(hugepages.pages_by_node(nodes, huge_mib), self._journal),
            microvm_launcher(plan, specs, self._setup_for, cold) as launcher,
        ):
            yield launcher

    def _setup_for(self, spec: SandboxSpec, in_use: Collection[Path]) -> VmmSetup:
        links = self.network.links if spec.network and self.network else None
        setup = replace(self.setup, links=links)
        if not (added := [part.file(LAYER) for part in layers_for(spec, self._say)]):
            return setup
        image = replace(setup.image, layers=(*setup.image.layers, *added))
        return replace(setup, image=image, files=_jail_files(image, in_use))

    def _check_can_network(self) -> None:
        """Raises nothing, since a microVM can always have a network."""

    def cannot_switch_smt(self) -> str | None:
        return self._smt.cannot_switch()

    def switch_smt(self, on: bool | None) -> None:
        self._smt.switch(on, self._journal)
        # A mask that was set while siblings were offline would hide them for good.
        os.sched_setaffinity(0, self._own_cpus)


def _jail_files(image: GuestImage, in_use: Collection[Path] = ()) -> dict[str, Path]:
    linked = linkable(image.files, in_use)
    files = {"kernel": linked[image.kernel], "initramfs": linked[image.initramfs]}
    return files | {f"layer{number}": linked[file] for number, file in enumerate(image.layers)}
