"""The store through which a fleet shares its templates: an S3 bucket, or a registry's repository.

Each holds files under short keys. These calls wait for the network, so the event loop makes none.
"""

import hashlib
import json
import re
import subprocess
from abc import ABC, abstractmethod
from functools import cache
from pathlib import Path
from typing import Any

from runner.images.cache import file_sha256
from runner.images.oci.registry import plain_http
from runner.images.programs import last_lines, require
from runner.model.errors import BadInput, TailwallError
from runner.serve.disk_cache import draft_folder

_BUCKET = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/([\w./-]*))?", re.ASCII)
_REPOSITORY = re.compile(
    r"(?:localhost|[\w-]+(?:\.[\w-]+)+|[\w-]+(?=:))(?::\d+)?(?:/[a-z0-9][a-z0-9._-]*)+", re.ASCII
)
_ABSENT = re.compile(rb"manifest unknown|name unknown|(artifact|repository) \S+ not found")
_CONNECT_S, _SILENCE_S = 5, 60


class TemplateStore(ABC):
    """Every method raises TailwallError if the store cannot be reached, or refuses."""

    def __init__(self, address: str) -> None:
        self.address = address

    @abstractmethod
    def get(self, key: str, path: Path) -> bool:
        """Fetches a file to a path within the cache. Returns False if the store has none."""

    @abstractmethod
    def put(self, key: str, path: Path) -> None: ...

    def read(self, key: str) -> bytes | None:
        with draft_folder() as folder:
            return (folder / key).read_bytes() if self.get(key, folder / key) else None

    def write(self, key: str, content: bytes) -> None:
        with draft_folder() as folder:
            (folder / key).write_bytes(content)
            self.put(key, folder / key)

    def _failure(self, cause: object) -> TailwallError:
        return TailwallError(f"The template store {self.address} failed: {str(cause)[-400:]}")


def open_store(address: str) -> TemplateStore:
    if _BUCKET.fullmatch(address):
        return _Bucket(address)
    if _REPOSITORY.fullmatch(repository := address.removeprefix("docker://").rstrip("/")):
        require(["skopeo"], "A template store in a registry")
        return _Repository(repository)
    raise BadInput(
        f"--template-store cannot be {address[:200]!r}.",
        "Give s3://BUCKET/PREFIX, or REGISTRY/REPOSITORY with no tag.",
    )


class _Bucket(TemplateStore):
    def get(self, key: str, path: Path) -> bool:
        try:
            _s3().download_file(*self._place(key), str(path))
        except Exception as error:  # boto3's errors have no common base.
            if getattr(error, "response", None) and error.response["Error"]["Code"] == "404":  # type: ignore[attr-defined]
                return False
            raise self._failure(error) from None
        return True

    def put(self, key: str, path: Path) -> None:
        try:
            _s3().upload_file(str(path), *self._place(key))
        except Exception as error:
            raise self._failure(error) from None

    def _place(self, key: str) -> tuple[str, str]:
        bucket, _, prefix = self.address.removeprefix("s3://").partition("/")
        return bucket, f"{prefix.strip('/')}/{key}".lstrip("/")


@cache
def _s3() -> Any:
    import boto3  # An agent with no bucket starts sooner without it.
    from botocore.config import Config

    tries: Any = {"mode": "standard", "total_max_attempts": 3}
    config = Config(connect_timeout=_CONNECT_S, read_timeout=_SILENCE_S, retries=tries)
    return boto3.Session().client("s3", config=config)


class _Repository(TemplateStore):
    """Keeps each file as an OCI artifact of one blob, with its key as the tag."""

    def get(self, key: str, path: Path) -> bool:
        with draft_folder() as folder:
            result = self._copy("--src-", f"docker://{self.address}:{key}", f"dir:{folder}")
            if result.returncode and _ABSENT.search(result.stderr):
                return False
            if result.returncode:
                raise self._failure(last_lines(result.stderr))
            (blob,) = json.loads((folder / "manifest.json").read_bytes())["layers"]
            (folder / Path(blob["digest"].removeprefix("sha256:")).name).rename(path)
        return True

    def put(self, key: str, path: Path) -> None:
        def described(kind: str, sha256: str, size: int) -> dict[str, object]:
            media_type = f"application/vnd.tailwall.template.{kind}"
            return {"mediaType": media_type, "digest": f"sha256:{sha256}", "size": size}

        with draft_folder() as folder:
            (folder / (empty := hashlib.sha256(b"{}").hexdigest())).write_bytes(b"{}")
            (folder / (sha256 := file_sha256(path))).hardlink_to(path)
            manifest = {
                "schemaVersion": 2,
                "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "config": described("config.v1+json", empty, 2),
                "layers": [described("file.v1", sha256, path.stat().st_size)],
            }
            (folder / "manifest.json").write_text(json.dumps(manifest))
            result = self._copy("--dest-", f"dir:{folder}", f"docker://{self.address}:{key}")
        if result.returncode:
            raise self._failure(last_lines(result.stderr))

    def _copy(self, side: str, source: str, target: str) -> "subprocess.CompletedProcess[bytes]":
        options = "--quiet", "--preserve-digests", *plain_http(self.address, side)
        command = ["skopeo", "copy", *options, source, target]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
