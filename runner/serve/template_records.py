"""The records of the templates that were built on request. Each has a file of its own, which is
read when it is asked for, so that the start does not slow down with their number."""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self, TypeVar
from weakref import WeakValueDictionary

from pydantic import ValidationError

from runner.model.base import Record
from runner.model.errors import TailwallError
from runner.model.files import write_whole
from runner.model.paths import private_cache
from runner.model.profile import TEMPLATE_NAME
from runner.model.remarks import Say
from runner.serve.template_store import TemplateStore
from runner.serve.workers import SharedTasks

_KEPT_UNTAGGED = 8
_STORE_ANSWER_S = 5
_LEFT_ALONE_S = 10
"""After the store has failed, this host's own copies answer for this long."""

_T = TypeVar("_T")


class Step(Record):
    type: Literal["COPY", "ENV", "RUN", "USER", "WORKDIR"]
    args: tuple[str, ...]
    files: str = ""
    """The hash that names a COPY's upload."""


class Recipe(Record):
    """With neither base, it starts from nothing. A build pins its base when it begins."""

    base_image: str = ""
    base_template: str = ""
    steps: tuple[Step, ...] = ()
    needs_login: bool = False
    """True if the client gave a password for the base image. That is never kept."""

    @property
    def uploads(self) -> list[str]:
        return [step.files for step in self.steps if step.files]


class Build(Record):
    id: str
    name: str
    tags: tuple[str, ...]
    created_at: float
    vcpus: int | None = None
    mem_mib: int | None = None
    disk_mib: int | None = None
    """A size that is None is the host's."""
    recipe: Recipe = Recipe()
    start: str = ""
    ready: str = ""
    force: bool = False
    status: Literal["waiting", "building", "ready", "error"] = "waiting"
    reason: str = ""
    failed_step: str = ""
    content: str = ""
    """A hash of the pinned recipe. It is also the image's name, unless the build was forced."""
    image: str = ""

    @property
    def ref(self) -> str:
        return f"{self.name}:{self.id}"


class Tag(Record):
    build: str
    assigned_at: float


class BuiltTemplate(Record):
    """A name's finished builds, oldest first, and its tags. One with no builds was deleted."""

    builds: dict[str, Build] = {}
    tags: dict[str, Tag] = {}

    def find(self, tag: str) -> Build | None:
        """Returns the build that has this tag, or this id."""
        return self.builds.get(self.tags[tag].build if tag in self.tags else tag)

    def tagged(self, build: Build, tags: tuple[str, ...]) -> Self:
        all_tags = self.tags | dict.fromkeys(tags, Tag(build=build.id, assigned_at=time.time()))
        builds = self.builds | {build.id: build}
        kept = {*(tag.build for tag in all_tags.values()), *[*builds][-_KEPT_UNTAGGED:]}
        builds = {id_: each for id_, each in builds.items() if id_ in kept}
        return self.model_copy(update={"builds": builds, "tags": all_tags})

    def untagged(self, tags: tuple[str, ...]) -> Self:
        left = {name: tag for name, tag in self.tags.items() if name not in tags}
        return self.model_copy(update={"tags": left})


class Records:
    """Reads and changes the records. With a store, this host's files are copies for an outage."""

    def __init__(self, store: TemplateStore | None, say: Say) -> None:
        self.store, self._say, self._folder = store, say, private_cache("templates")
        self._threads = ThreadPoolExecutor(16, "store")
        self._reading = SharedTasks[BuiltTemplate]()
        self._changing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._outage: tuple[float, TailwallError] | None = None

    def local(self, name: str) -> BuiltTemplate:
        if re.fullmatch(TEMPLATE_NAME, name):
            with suppress(FileNotFoundError, ValidationError):
                return BuiltTemplate.model_validate_json(self._path(name).read_bytes())
        return BuiltTemplate()

    async def latest(self, name: str) -> BuiltTemplate:
        """Raises TailwallError if the store does not answer, and this host has no copy."""
        if not (self.store and re.fullmatch(TEMPLATE_NAME, name)):
            return self.local(name)
        if not self._outage or time.monotonic() > self._outage[0]:
            try:
                async with asyncio.timeout(_STORE_ANSWER_S):
                    return await self._reading.share(name, lambda: self._refresh(name))
            except (TailwallError, TimeoutError) as error:
                silence = f"The template store {self.store.address} does not answer."
                self._outage = (
                    time.monotonic() + _LEFT_ALONE_S,
                    TailwallError(str(error) or silence),
                )
                self._say(self._outage[1].problem)
        if (copy := self.local(name)).builds:
            return copy
        raise TailwallError(self._outage[1].problem)

    async def change(self, name: str, how: Callable[[BuiltTemplate], BuiltTemplate]) -> None:
        async with self._changing.setdefault(name, asyncio.Lock()):
            before = await self._stored(name) if self.store else self.local(name)
            content = how(before).model_dump_json().encode()
            if self.store:
                await self.in_thread(self.store.write, _key(name), content)
            await self.in_thread(write_whole, self._path(name), content)

    async def in_thread(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Makes a call that may wait long for the network, in a thread that nothing else needs."""
        return await asyncio.wrap_future(self._threads.submit(call, *arguments))

    async def close(self) -> None:
        await self._reading.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _refresh(self, name: str) -> BuiltTemplate:
        async with self._changing.setdefault(name, asyncio.Lock()):
            if (stored := await self._stored(name)) != self.local(name):
                await self.in_thread(
                    write_whole, self._path(name), stored.model_dump_json().encode()
                )
            return stored

    async def _stored(self, name: str) -> BuiltTemplate:
        assert self.store
        content = await self.in_thread(self.store.read, _key(name))
        try:
            return BuiltTemplate.model_validate_json(content or b"{}")
        except ValidationError:
            self._say(f"The store's record of {name} is damaged, so it must be built again.")
            return BuiltTemplate()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.json"


def _key(name: str) -> str:
    return f"template-{hashlib.sha256(name.encode()).hexdigest()[:32]}"
