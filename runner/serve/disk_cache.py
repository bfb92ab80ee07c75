"""Holds the disk that templates take to a limit, by evicting what was used least recently.

An entry is an image with everything that was made from it, or an upload. It has a note, which lists
its files and their sizes. The note's time is its last use, and a lock on it means that it is in
use, by this agent or by another that shares the cache.
"""

import fcntl
import json
import os
import secrets
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from runner.guest.system.priority import NICENESS
from runner.model.paths import private_cache

UPLOAD_PREFIX = "upload-"
_DISK_SHARE = 0.5
_AWAITING_BUILD_S = 3600


class DiskCache:
    def __init__(self, most_bytes: int | None) -> None:
        """Without a limit, the cache may take half of the space that it could have."""
        self._most_bytes, self._notes = most_bytes, private_cache("template-use")
        self._changing = threading.Lock()

    def pin(self, entry: str) -> IO[bytes]:
        """Keeps the entry until the returned file is closed. The entry need not exist yet."""
        note = (self._notes / entry).open("ab")
        fcntl.flock(note, fcntl.LOCK_SH)
        self.touch(entry)
        return note

    def touch(self, entry: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._notes / entry)

    def add(self, entry: str, paths: Iterable[Path], unchanging: Path | None = None) -> None:
        """Counts these files and folders as the entry's. `unchanging` is measured only once."""
        with self.pin(entry):
            known = _read(note := self._notes / entry)
            wanted = (path for path in paths if path != unchanging or str(path) not in known)
            measured = {str(path): _bytes_in(path) for path in wanted}
            with self._changing:
                sizes = _read(note) | measured
                note.write_text(json.dumps({at: sizes[at] for at in sizes if Path(at).exists()}))

    def is_over(self) -> bool:
        return self._excess(self._sizes()) > 0

    def trim(self) -> None:
        """Evicts until the limit holds, or all that is left is in use. Uploads go last, since an
        evicted image can be built again from them."""
        with self._changing:
            sizes, bins = self._sizes(), set[Path]()
            excess = self._excess(sizes)
            for note in sorted(sizes, key=lambda n: (_is_upload(n), n.stat().st_mtime)):
                if excess <= 0:
                    break
                is_awaited = time.time() - note.stat().st_mtime < _AWAITING_BUILD_S
                if not (_is_upload(note) and is_awaited) and _evict(note, bins):
                    excess -= sizes[note]
        if bins:
            _gently("find", *bins, "-mindepth", "1", "-delete")

    def _sizes(self) -> dict[Path, int]:
        sizes = {note: sum(_read(note).values()) for note in self._notes.iterdir()}
        return {note: size for note, size in sizes.items() if size}

    def _excess(self, sizes: dict[Path, int]) -> float:
        held = sum(sizes.values())
        if self._most_bytes is not None:
            return held - self._most_bytes
        return held - (shutil.disk_usage(self._notes).free + held) * _DISK_SHARE


@contextmanager
def draft_folder() -> Iterator[Path]:
    """Yields an empty folder on the cache's disk, since /tmp may be in memory."""
    with tempfile.TemporaryDirectory(dir=private_cache("template-scratch")) as folder:
        yield Path(folder)


def _is_upload(note: Path) -> bool:
    return note.name.startswith(UPLOAD_PREFIX)


def _read(note: Path) -> dict[str, int]:
    with suppress(ValueError):  # It is empty until its entry is added, and once that is evicted.
        return dict(json.loads(note.read_bytes()))
    return {}


def _evict(note: Path, bins: set[Path]) -> bool:
    """Moves the entry's files into bins on their own file systems, so that each goes whole and at
    once. Returns False if the entry is in use."""
    with note.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        for path in map(Path, _read(note)):
            with suppress(FileNotFoundError):
                (evicted := path.parent.parent / "evicted").mkdir(0o700, exist_ok=True)
                bins.add(evicted)
                path.rename(evicted / secrets.token_hex(8))
        file.truncate(0)
    return True


def _bytes_in(path: Path) -> int:
    return int(_gently("du", "-sB1", path).partition(b"\t")[0] or 0)


def _gently(*command: str | Path) -> bytes:
    return subprocess.run(["nice", f"-n{NICENESS}", *command], capture_output=True).stdout
