"""Keeps the archives that clients send for a build's COPY steps."""

import asyncio
import hmac
import os
import time
from pathlib import Path

from aiohttp import web

from runner.model.paths import private_cache
from runner.protocol.wire import Refusal
from runner.serve.disk_cache import UPLOAD_PREFIX, DiskCache, draft_folder
from runner.serve.protocol import received

MAX_UPLOAD_BYTES = 16 << 30
_LINK_S = 3600
_PIECE_BYTES = 1 << 20


class Uploads:
    def __init__(self, key: str, cache: DiskCache) -> None:
        self._key, self._cache = key.encode(), cache
        self._folder = private_cache("template-uploads")

    def path(self, files_hash: str) -> Path:
        """Returns where the archive is kept. The file's name is its entry in the disk cache."""
        return self._folder / f"{UPLOAD_PREFIX}{files_hash}"

    def link(self, request: web.BaseRequest) -> str:
        """Returns the address to PUT to. The SDK sends no key there, so the address is signed. It
        is the one by which the client reached this agent, so it also holds behind a proxy."""
        forwarded = request.headers.get("X-Forwarded-Proto", "").partition(",")[0].strip().lower()
        scheme = forwarded if forwarded in ("http", "https") else request.scheme
        expires = str(int(time.time()) + _LINK_S)
        query = f"expires={expires}&signature={self._signature(request.path, expires)}"
        return f"{scheme}://{request.host}{request.rel_url.raw_path}?{query}"

    def is_signed(self, request: web.BaseRequest) -> bool:
        """Returns whether this is a PUT to a link that an agent with this key gave out."""
        expires, shown = request.query.get("expires", ""), request.query.get("signature", "")
        return (
            request.method == "PUT"
            and shown.isascii()
            and hmac.compare_digest(shown, self._signature(request.path, expires))
            and time.time() < int(expires)
        )

    async def receive(self, request: web.BaseRequest, files_hash: str) -> None:
        with draft_folder() as folder:
            with (folder / "draft").open("wb") as draft:
                while max(request.content_length or 0, draft.tell()) <= MAX_UPLOAD_BYTES:
                    if not (piece := await received(request, request.content.read(_PIECE_BYTES))):
                        break
                    await asyncio.to_thread(draft.write, piece)
                else:
                    raise Refusal(
                        "out_of_range", f"An upload may be at most {MAX_UPLOAD_BYTES >> 30} GiB."
                    )
            await asyncio.to_thread(self.keep, folder / "draft", files_hash)

    def keep(self, draft: Path, files_hash: str) -> None:
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        path = draft.replace(self.path(files_hash))
        self._cache.add(path.name, [path])

    def _signature(self, path: str, expires: str) -> str:
        signed = f"upload {path} {expires}".encode(errors="replace")
        return hmac.new(self._key, signed, "sha256").hexdigest()
