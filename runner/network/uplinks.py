"""The two ways from the hub to the host's routes.

pasta turns the hub's packets into ordinary sockets, so it needs no root and changes nothing on the
host. It is one thread, so the live traffic of microVMs goes through the kernel's NAT instead.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from runner.guest.system import privileges
from runner.host.journal import RUNTIME, Journal
from runner.network.addresses import HOST_END, HUB_END, UPLINK
from runner.network.daemons import Daemon
from runner.network.namespaces import Namespace, NoNetwork, held_process, run
from runner.network.rules import REMOVE_TABLE, host_rules

KEPT_HUB = RUNTIME / "network"
"""The microVMs' hub is mounted here, so that their connections outlast a restart of `serve`. The
file is made before anything else on the host, and removed last."""
_FORWARDING = Path("/proc/sys/net/ipv4/ip_forward")
_TUN = Path("/dev/net/tun")
_BIND = 4096


@contextmanager
def pasta(hub: Namespace, log: Path) -> Iterator[Daemon]:
    if not os.access(_TUN, os.R_OK | os.W_OK):
        raise NoNetwork(
            f"The sandboxes' network needs {_TUN}, which this user cannot open.",
            f"Run `sudo modprobe tun` and `sudo chmod 666 {_TUN}`.",
        )
    # pasta may only look into a process that has no more capabilities than it keeps itself.
    with held_process([*hub.enter, "setpriv", "--bounding-set=-all", "--inh-caps=-all"]) as pid:
        owner = ["--userns", f"/proc/{pid}/ns/user"] if hub.user else ["--netns-only", "--runas=0"]
        command = [
            *("pasta", "--foreground", "--quiet", "--ipv4-only", "--config-net", "--no-dhcp"),
            *(*owner, "--netns", f"/proc/{pid}/ns/net", "--no-netns-quit", "--ns-ifname", UPLINK),
            *("--address", HUB_END, "--netmask", "30", "--gateway", HOST_END, "--mtu", "65520"),
            # It copies nothing from this interface, and so also starts on a host that is offline.
            *("--interface", "lo", "--mac-addr", "02:00:00:00:00:09"),
            # By default it would join the host's loopback and the namespace's.
            *("--no-map-gw", "-t", "none", "-u", "none", "-T", "none", "-U", "none"),
        ]

        def has_route() -> bool:
            return f"{UPLINK}\t00000000" in Path(f"/proc/{pid}/net/route").read_text()

        with closing(Daemon("pasta", command, log, has_route)) as daemon:
            yield daemon


def kept_hub() -> Namespace | None:
    """Returns the hub that an earlier process has left mounted."""
    is_mounted = KEPT_HUB.exists() and KEPT_HUB.stat().st_dev != RUNTIME.stat().st_dev
    return Namespace(KEPT_HUB) if is_mounted else None


def add_nat(hub: Namespace, opened: Sequence[str], journal: Journal) -> None:
    """Joins a new hub to the host. `remove_nat` undoes it."""
    remove_nat(journal)
    check_host_forwards()
    KEPT_HUB.touch()
    privileges.mount("", KEPT_HUB, flags=_BIND, source=hub.own_path)
    was_forwarding = _FORWARDING.read_text().strip() != "0"
    run(["nft", "-f", "-"], host_rules(opened, was_forwarding))
    ends = f"""link add {UPLINK} type veth peer name {UPLINK} netns {hub.own_path}
        address add {HOST_END}/30 dev {UPLINK}
        link set {UPLINK} up"""
    run(["ip", "-batch", "-"], ends, [hub.descriptor])
    route = f"""address add {HUB_END}/30 dev {UPLINK}
        link set {UPLINK} up
        route add default via {HOST_END}"""
    hub.run("ip -batch -", route)
    if not was_forwarding:
        journal.change(_FORWARDING, "1", undo="0")


def remove_nat(journal: Journal) -> list[str]:
    """Takes the microVMs' network off the host, and returns a line if there was one."""
    if not KEPT_HUB.exists():
        return []
    journal.put_back(_FORWARDING)
    with suppress(NoNetwork):  # It was never made, or went with a container's own namespace.
        run(["ip", "link", "delete", UPLINK])
    run(["nft", "-f", "-"], f"{REMOVE_TABLE}\n")
    with suppress(OSError):
        privileges.unmount(KEPT_HUB)
    KEPT_HUB.unlink()
    return [f"removed the link {UPLINK}, its namespace and its rules"]


def check_host_forwards() -> None:
    """No rule of ours can overrule another firewall that drops forwarded packets, as Docker's
    does."""
    listed = run(["nft", "--json", "list", "ruleset"])
    for chain in (each["chain"] for each in json.loads(listed)["nftables"] if "chain" in each):
        if (chain.get("hook"), chain.get("policy")) == ("forward", "drop") and UPLINK not in listed:
            name = f"{chain['family']} {chain['table']} {chain['name']}"
            if chain["family"] in ("ip", "inet"):
                raise NoNetwork(
                    f"The firewall's chain `{name}` would drop the microVMs' traffic.",
                    f"Make it accept packets from and to the interface {UPLINK}.",
                )
