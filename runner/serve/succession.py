"""Starts this agent's stand-in, and takes the address over from the previous agent's stand-in."""

import json
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from runner.host.python import module_command
from runner.serve.stand_in import HANDOVER_SOCKET, OTHER_ADDRESS, SAME_ADDRESS

_ANSWER_S = 30


class StandIn:
    """The process of `stand_in.py`. It does nothing until it is armed and its input closes."""

    def __init__(
        self, bound: socket.socket, wait_s: float, most: int, certificate: Sequence[Path] | None
    ) -> None:
        arguments = json.dumps([bound.fileno(), wait_s, most, [*map(str, certificate or ())]])
        self._process = subprocess.Popen(
            module_command("runner.serve.stand_in", arguments),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[bound.fileno()],
            start_new_session=True,
        )

    def arm(self) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def begin(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.begin()


class Predecessor:
    """The previous agent's stand-in, if there is one. It keeps running until `relieve`."""

    def __init__(self) -> None:
        self._link, self._news = socket.socket(socket.AF_UNIX), OTHER_ADDRESS
        self._offered: list[socket.socket] = []
        self._link.settimeout(_ANSWER_S)
        with suppress(OSError):
            self._link.connect(str(HANDOVER_SOCKET))
            self._offered = [socket.socket(fileno=n) for n in socket.recv_fds(self._link, 1, 1)[1]]

    def socket_at(self, address: str, port: int) -> socket.socket | None:
        """Returns its listening socket, if that has this address. Port 0 matches any."""
        while self._offered:
            offered = self._offered.pop()
            its_address, its_port = offered.getsockname()[:2]
            if address == its_address and port in (0, its_port):
                self._news = SAME_ADDRESS
                return offered
            offered.close()
        return None

    def relieve(self) -> None:
        with suppress(OSError):
            self._link.send(self._news)

    def close(self) -> None:
        for each in (self._link, *self._offered):
            each.close()
