"""Network namespaces are held by descriptor, so they need no mount and end with this process."""

import ctypes
import fcntl
import os
import shutil
import socket
import struct
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from runner.images.programs import last_lines, search_path
from runner.model.errors import TailwallError

_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _TUNSETOWNER, _PLAIN_TAP = 0x400454CA, 0x400454CC, 0x1002
_NETLINK_NETFILTER, _DELETE_CONNECTIONS, _REQUEST_WITH_ACK, _MARK = 12, 0x0102, 5, 8


class NoNetwork(TailwallError):
    """The sandboxes' network cannot be set up, or a part of it has failed."""


def environment() -> dict[str, str]:
    return os.environ | {"PATH": search_path()}


def run(command: Sequence[str], stdin: str = "", descriptors: Sequence[int] = ()) -> str:
    """Returns the command's output. Raises NoNetwork."""
    try:
        done = subprocess.run(
            command,
            input=stdin.encode(),
            capture_output=True,
            env=environment(),
            pass_fds=descriptors,
            start_new_session=True,
        )
    except OSError as error:
        raise failure(str(error).encode()) from None
    if done.returncode:
        raise failure(done.stderr)
    return done.stdout.decode()


def failure(said: bytes) -> NoNetwork:
    return NoNetwork(
        f"The sandboxes' network cannot be set up: {last_lines(said)[-400:].rstrip('.')}.",
        "It needs a kernel with veth, tun and nftables, and root or user namespaces.",
    )


@contextmanager
def held_process(
    prefix: Sequence[str], script: str = "", descriptors: Sequence[int] = ()
) -> Iterator[int]:
    """Runs a shell script under `prefix`, and yields the shell's pid once the script is done."""
    try:
        process = subprocess.Popen(
            [*prefix, "sh", "-ec", f"{script}\necho; read -r _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment(),
            pass_fds=descriptors,
            start_new_session=True,
        )
    except OSError as error:
        raise failure(str(error).encode()) from None
    with process:
        assert process.stdout
        assert process.stderr
        if not process.stdout.readline():
            raise failure(process.stderr.read())
        try:
            yield process.pid
        finally:
            process.kill()


class Namespace:
    """A network namespace. Without root, it belongs to a user namespace in which we are root."""

    def __init__(self, path: Path, user: int | None = None) -> None:
        self.descriptor, self.user = os.open(path, os.O_RDONLY), user

    @classmethod
    def first(cls) -> "Namespace":
        """Makes a namespace, with a user namespace if we need one. Close `user` after it."""
        as_root = ["--map-root-user"] * bool(os.geteuid())
        with held_process(["unshare", *as_root, "--net"]) as pid:
            user = os.open(f"/proc/{pid}/ns/user", os.O_RDONLY) if as_root else None
            return cls(Path(f"/proc/{pid}/ns/net"), user)

    def sibling(self, script: str) -> "Namespace":
        """Makes another namespace, and runs a script in it that can name this one as `own_path`."""
        prefix = [*self._nsenter(), "unshare"] if self.user else ["unshare"]
        with held_process([*prefix, "--net"], script, [self.descriptor]) as pid:
            return Namespace(Path(f"/proc/{pid}/ns/net"), self.user)

    @property
    def own_path(self) -> str:
        """Its path in any process that has inherited its descriptor."""
        return f"/proc/self/fd/{self.descriptor}"

    @property
    def enter(self) -> list[str]:
        """The words that run a command in this namespace."""
        return [*self._nsenter(), f"--net=/proc/{os.getpid()}/fd/{self.descriptor}"]

    def _nsenter(self) -> list[str]:
        as_root = ["--preserve-credentials", f"--user=/proc/{os.getpid()}/fd/{self.user}"]
        return [
            shutil.which("nsenter", path=search_path()) or "nsenter",
            *(as_root if self.user else ()),
        ]

    def run(self, script: str, stdin: str = "", descriptors: Sequence[int] = ()) -> str:
        return run([*self.enter, "sh", "-ec", script], stdin, descriptors)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread in, so that its new sockets and children are there. It needs root."""
        with Path("/proc/thread-self/ns/net").open("rb") as outside:
            _join(self.descriptor)
            try:
                yield
            finally:
                _join(outside.fileno())

    def give_tap(self, name: str, uid: int) -> None:
        """Lets that user alone open the tap. It needs root."""
        with self.entered(), Path("/dev/net/tun").open("r+b", buffering=0) as device:
            fcntl.ioctl(device, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _PLAIN_TAP))
            fcntl.ioctl(device, _TUNSETOWNER, uid)

    def forget_connections(self, mark: int | None = None) -> None:
        """Clears the tracked connections, or only those with that mark. It needs root."""
        body = bytes(4) + (b"" if mark is None else struct.pack("HH", 8, _MARK) + mark.to_bytes(4))
        head = struct.pack("IHHII", 16 + len(body), _DELETE_CONNECTIONS, _REQUEST_WITH_ACK, 0, 0)
        with self.entered():
            kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        with kernel:
            kernel.send(head + body)
            if code := -struct.unpack_from("i", kernel.recv(4096), 16)[0]:
                raise OSError(code, f"cannot clear tracked connections: {os.strerror(code)}")

    def close(self) -> None:
        os.close(self.descriptor)


def _join(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
        raise OSError(code := ctypes.get_errno(), f"cannot join a namespace: {os.strerror(code)}")
