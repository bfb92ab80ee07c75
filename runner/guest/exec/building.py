"""Answers the requests of a sandbox in which a template is built. They run no programs, since
the image may have none."""

import gzip
import os
import posixpath
import shutil
import signal
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath

from runner.guest.exec.files import Answer, make_folders
from runner.guest.system.priority import give_way
from runner.guest.system.users import User, account_rows
from runner.guest.system.workspace import CHANGES, OwnRoot
from runner.protocol.wire import CHUNK_BYTES, Message, Refusal

_FIRST_ID = 1000
# Each sandbox is given these anew, as a container is.
_NOT_KEPT = ("etc/hosts", "etc/hostname", "etc/resolv.conf")
_OPAQUE_MARKS = ("trusted.overlay.opaque", "user.overlay.opaque")


class Building:
    def __init__(self, workspace: OwnRoot) -> None:
        self._workspace = workspace
        self._layer = _layer()
        give_way()  # A process sandbox shares the host's scheduler.
        self.operations = {
            "settings": self._settings,
            "add_user": self._add_user,
            "unpack": self._unpack,
            "end_processes": self._end_processes,
            "changes": self._changes,
        }

    def _settings(self, _request: Message, _: bytes) -> Answer:
        return {"settings": self._workspace.settings()}, b""

    def _add_user(self, request: Message, _: bytes) -> Answer:
        """Adds an account with a home, unless the image has one of that name."""
        name = request["name"]
        users, groups = account_rows("/etc/passwd", 3), account_rows("/etc/group", 3)
        if name not in (row[0] for row in users):
            taken = {int(row[2]) for row in (*users, *groups)}
            uid = next(each for each in count(_FIRST_ID) if each not in taken)
            gid = next((int(row[2]) for row in groups if row[0] == name), uid)
            _append("/etc/passwd", f"{name}:x:{uid}:{gid}::/home/{name}:{self._workspace.shell}")
            if gid == uid:
                _append("/etc/group", f"{name}:x:{gid}:")
            Path("/home").mkdir(exist_ok=True)
            make_folders(Path("/home", name), self._workspace.user(name))
        return {}, b""

    def _unpack(self, request: Message, _: bytes) -> Answer:
        """Does a COPY from an uploaded archive, which it removes."""
        archive, owner = Path(request["archive"]), self._workspace.user(request["user"] or "root")
        with archive.open("rb") as file:
            archive.unlink()
            # Left to guess, tarfile would import other codecs, from the image's own folders.
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            try:
                with tarfile.open(fileobj=source, mode="r:") as tar:
                    for member, path in _placed(tar, request["source"], request["target"]):
                        _extract(tar, member, path, owner, request["mode"])
            except (tarfile.TarError, EOFError) as error:
                problem = f"The upload is not a whole tar archive ({error})."
                raise Refusal("invalid_argument", problem) from None
        return {}, b""

    def _end_processes(self, _request: Message, _: bytes) -> Answer:
        if os.getpid() == 1:  # Anywhere else, this would reach past the sandbox.
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)
        return {}, b""

    def _changes(self, _request: Message, _: bytes) -> Answer:
        """Returns the next part of the layer, and no bytes after its end."""
        part = bytearray()
        while len(part) < CHUNK_BYTES and (piece := next(self._layer, None)) is not None:
            part += piece
        return {}, bytes(part)


def _append(name: str, line: str) -> None:
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    held = path.read_bytes().rstrip(b"\n") if path.is_file() else b""
    path.write_bytes(held + b"\n" * bool(held) + f"{line}\n".encode())


def _placed(
    tar: tarfile.TarFile, source: str, target: str
) -> Iterator[tuple[tarfile.TarInfo, Path]]:
    """Yields where each entry goes, by Docker's rules. The archive holds what the pattern `source`
    matched, under the names that those files had."""
    pattern = PurePosixPath(posixpath.normpath(source)).parts
    depth = next((at for at, part in enumerate(pattern) if "**" in part), len(pattern))
    named = [(member, PurePosixPath(member.name).parts) for member in tar]
    matches = {parts[:depth] for _, parts in named if len(parts) >= depth}
    if not matches:
        raise Refusal("invalid_argument", f"The upload holds nothing that matches {source}.")
    is_folder = target.endswith(("/", "/.")) or Path(target).is_dir() or len(matches) > 1
    for member, parts in named:
        if ".." in parts or member.name.startswith("/"):
            raise Refusal("invalid_argument", f"{member.name!r} points outside the upload.")
        if len(parts) > depth or (len(parts) == depth and member.isdir()):
            yield member, Path(target, *parts[depth:])
        elif len(parts) == depth:
            yield member, Path(target, *parts[-1:] * is_folder)


def _extract(
    tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path, owner: User, mode: int | None
) -> None:
    if member.isdir() and path.is_dir():
        return
    make_folders(path.parent, owner)
    path.unlink(missing_ok=True)
    if member.isdir():
        path.mkdir()
    elif member.issym():
        path.symlink_to(member.linkname)
    elif content := tar.extractfile(member):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        os.utime(path, (member.mtime, member.mtime))
    else:
        return
    os.lchown(path, owner.uid, owner.gid)
    if not member.issym():
        path.chmod(member.mode if mode is None else mode)


def _layer() -> Iterator[bytes]:
    """Yields the root's changes as an OCI layer. Devices, pipes and sockets are left out."""
    first_names: dict[int, str] = {}
    waiting = sorted(CHANGES.iterdir(), reverse=True)
    while waiting:
        path = waiting.pop()
        name, about = str(path.relative_to(CHANGES)), path.lstat()
        entry = tarfile.TarInfo(name)
        entry.mode, entry.mtime = stat.S_IMODE(about.st_mode), about.st_mtime
        entry.uid, entry.gid = about.st_uid, about.st_gid
        if name in _NOT_KEPT:
            continue
        if stat.S_ISCHR(about.st_mode) and not about.st_rdev:  # An overlay marks a removal so.
            yield _header(tarfile.TarInfo(str(PurePosixPath(name).with_name(f".wh.{path.name}"))))
        elif stat.S_ISDIR(about.st_mode):
            yield _header(entry, tarfile.DIRTYPE)
            if any(mark in os.listxattr(path) for mark in _OPAQUE_MARKS):
                yield _header(tarfile.TarInfo(f"{name}/.wh..wh..opq"))
            waiting += sorted(path.iterdir(), reverse=True)
        elif stat.S_ISLNK(about.st_mode):
            yield _header(entry, tarfile.SYMTYPE, os.readlink(path))  # noqa: PTH115 (keeps "./")
        elif not stat.S_ISREG(about.st_mode):
            continue
        elif about.st_nlink > 1 and (first := first_names.setdefault(about.st_ino, name)) != name:
            yield _header(entry, tarfile.LNKTYPE, first)
        else:
            entry.size = about.st_size
            yield _header(entry)
            yield from _content(path, entry.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _header(entry: tarfile.TarInfo, kind: bytes = tarfile.REGTYPE, link: str = "") -> bytes:
    entry.type, entry.linkname = kind, link
    return entry.tobuf()


def _content(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        for offset in range(0, size, CHUNK_BYTES):
            wanted = min(CHUNK_BYTES, size - offset)
            yield file.read(wanted).ljust(wanted, b"\0")
    yield bytes(-size % tarfile.BLOCKSIZE)
