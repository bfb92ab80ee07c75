"""Sets up the hub, with its rules, its uplink and its gateway, and hands out links to it."""

import os
import socket
import ssl
import sys
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

import psutil

from runner.host.journal import Journal
from runner.host.scratch import scratch_folder
from runner.images.programs import require
from runner.model.errors import TailwallError
from runner.model.remarks import Say, silent
from runner.network import uplinks
from runner.network.addresses import GATEWAY
from runner.network.control import Gateway
from runner.network.daemons import Daemon
from runner.network.links import KeptLink, Link, LinkPool
from runner.network.namespaces import Namespace, NoNetwork
from runner.network.policy import Policy
from runner.network.proxy import RecordingProxy
from runner.network.recording import Recording
from runner.network.rules import hub_rules, policy_change

_SET_UP = f"""echo 1 >/proc/sys/net/ipv4/ip_forward
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
[ ! -e /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
nft -f -
ip link set lo up
ip address replace {GATEWAY}/32 dev lo"""


class Network:
    """The network of one run, or of one `serve`. Entering it raises NoNetwork with the cause and
    the fix."""

    def __init__(
        self,
        opened: Sequence[str] = (),
        recording: Recording | None = None,
        journal: Journal | None = None,
        kept: Sequence[KeptLink] = (),
        say: Say = silent,
    ) -> None:
        """`opened` holds the private ranges that may be reached. With a `recording`, sandboxes
        reach only its proxy. Otherwise a `journal` lets the host's own NAT carry their traffic."""
        self._opened, self._recording, self._kept, self._say = opened, recording, list(kept), say
        self._journal = None if recording else journal
        self._daemons: list[Daemon] = []
        self.proxy: RecordingProxy | None = None
        self.adopted: dict[int, Link] = {}
        """The links of the `kept` microVMs, by pid."""

    def __enter__(self) -> Self:
        self._check_installed()
        with ExitStack() as leave:
            try:
                self._open(leave)
            except OSError as error:
                raise NoNetwork(f"The sandboxes' network cannot be set up: {error}.") from None
            self._leave = leave.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._leave.close()

    def _check_installed(self) -> None:
        if sys.platform != "linux":
            raise NoNetwork("The sandboxes' network needs Linux.", "Use --ssh.")
        programs = ["ip", "nft", "nsenter", *["pasta"] * (not self._journal)]
        try:
            require([*programs, *["nginx"] * bool(self._recording)], "The sandboxes' network")
        except TailwallError as error:
            raise NoNetwork(error.problem, error.fix) from None

    def _open(self, leave: ExitStack) -> None:
        folder = leave.enter_context(scratch_folder())
        found = uplinks.kept_hub() if self._kept else None
        self._hub = leave.enter_context(closing(found or Namespace.first()))
        if self._hub.user:
            leave.callback(os.close, self._hub.user)
        policies = {each.number: each.policy for each in self._kept}
        recorded = bool(self._recording)
        self._hub.run(_SET_UP, hub_rules(self._opened, _own_addresses(), recorded, policies))
        if not self._journal:
            self._daemons.append(
                leave.enter_context(uplinks.pasta(self._hub, folder / "pasta.log"))
            )
        elif not found:
            uplinks.add_nat(self._hub, self._opened, self._journal)
        self._gateway = leave.enter_context(
            closing(Gateway(self._hub, folder, policies, self._recording))
        )
        self._daemons.append(self._gateway.daemon)
        if self._recording:
            self.proxy = RecordingProxy(self._hub, folder, self._gateway, self._recording)
            self._daemons.append(leave.enter_context(closing(self.proxy.nginx)))
        else:
            for daemon in self._daemons:
                daemon.keep_running(self._say)
        authority = self.proxy.authority if self.proxy else ""
        self.files = _files_for_processes(folder, authority)
        """What to mount in a process that uses a link, by the path that each should have."""
        for_guest = {"network": {"nameserver": GATEWAY, "authority": authority}}
        self.links = leave.enter_context(closing(LinkPool(self._hub, for_guest, self._change)))
        self.adopted = self.links.adopt(self._kept)

    def _change(self, number: int, old: Policy, new: Policy) -> None:
        self._gateway.set_policy(number, new)
        try:
            self._hub.run("nft -f -", policy_change(number, old, new))
        except NoNetwork:
            self._gateway.set_policy(number, old)
            raise

    def run_on(self, cpus: Collection[int]) -> None:
        """Moves the network's own programs to these CPUs."""
        for daemon in self._daemons:
            daemon.run_on(cpus)
        if self.proxy:
            self.proxy.cpus = len(cpus)


def _own_addresses() -> list[str]:
    interfaces = psutil.net_if_addrs().values()
    return [each.address for found in interfaces for each in found if each.family == socket.AF_INET]


def _files_for_processes(folder: Path, authority: str) -> dict[str, Path]:
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    trusted = Path(ssl.get_default_verify_paths().cafile or bundle)
    (folder / "resolv.conf").write_text(f"nameserver {GATEWAY}\n")
    public = trusted.read_bytes() if trusted.is_file() else b""
    (folder / "bundle.crt").write_bytes(public + b"\n" + authority.encode())
    return {"/etc/resolv.conf": folder / "resolv.conf", bundle: folder / "bundle.crt"}
