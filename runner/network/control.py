"""Starts the gateway in the hub, and sends it requests."""

import json
import os
import re
import socket
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from runner.host.python import module_command
from runner.model.files import write_whole
from runner.network.addresses import link_address
from runner.network.daemons import Daemon
from runner.network.gateway import CONTROL_SOCKET, POLICIES, RECORDED
from runner.network.namespaces import Namespace, NoNetwork
from runner.network.policy import OPEN, Policy
from runner.network.recording import Recording

_TIMEOUT_S = 120


class Gateway:
    def __init__(
        self, hub: Namespace, folder: Path, policies: dict[int, Policy], recording: Recording | None
    ) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._policies = {link_address(n): each for n, each in policies.items() if each != OPEN}
        self._store_policies()
        if recording:
            (folder / RECORDED).write_text(json.dumps([str(recording.folder), recording.responses]))
        with ExitStack() as leave:
            # A socket's path may be only 107 bytes long.
            leave.callback(os.close, held := os.open(folder, os.O_RDONLY))
            self._address = f"/proc/self/fd/{held}/{CONTROL_SOCKET}"
            # The host's resolver may be on its loopback, which only a socket made out here reaches.
            servers = _nameservers()
            family = socket.AF_INET6 if ":" in servers[0] else socket.AF_INET
            outside = leave.enter_context(socket.socket(family, socket.SOCK_DGRAM))
            usable = ",".join(each for each in servers if (":" in each) == (":" in servers[0]))
            arguments = str(folder), str(outside.fileno()), usable
            command = [*hub.enter, *module_command("runner.network.gateway.main", *arguments)]
            log, passed = folder / "gateway.log", [outside.fileno()]
            self.daemon = Daemon("The gateway", command, log, self._answers, passed)
            leave.enter_context(closing(self.daemon))
            self._leave = leave.pop_all()

    def ask(self, op: str, **fields: object) -> Any:
        """Raises NoNetwork if the gateway has ended."""
        try:
            return self._exchange({"op": op, **fields})
        except (OSError, ValueError) as error:
            self.daemon.check()
            raise NoNetwork(f"The gateway of the sandboxes' network failed: {error}.") from None

    def set_policy(self, number: int, policy: Policy) -> None:
        with self._lock:
            self._policies[address := link_address(number)] = policy
            if policy == OPEN:
                del self._policies[address]
            self._store_policies()
        self.ask("policy", address=address, policy=policy)

    def _store_policies(self) -> None:
        """Writes the policies to a file, which a restarted gateway reads before it answers."""
        write_whole(self._folder / POLICIES, json.dumps(self._policies).encode(), durable=False)

    def _answers(self) -> bool:
        with suppress(OSError, ValueError):
            return bool(self._exchange({"op": "ping"}))
        return False

    def _exchange(self, request: dict[str, object]) -> Any:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_S)
            connection.connect(self._address)
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as reply:
                return json.loads(reply.readline())

    def close(self) -> None:
        self._leave.close()


def _nameservers() -> list[str]:
    settings = ""
    with suppress(OSError):
        settings = Path("/etc/resolv.conf").read_text(errors="replace")
    return re.findall(r"^nameserver\s+([0-9a-fA-F.:]+)", settings, re.M) or ["127.0.0.1"]
