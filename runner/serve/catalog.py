"""Finds the template that a client names, and keeps those in use ready to launch.

A template is one that the operator named, one that was built on request, or an image in a registry.
Each is loaded when it is asked for, and unloaded once it has been idle for a while.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, TypeVar

from runner.images.oci import registry
from runner.images.oci.prepare import image_layer, unpacked
from runner.images.tasks.content import latest_digest
from runner.model.errors import BadInput, TailwallError, unknown_name
from runner.model.profile import BASE_TEMPLATE, HostProfile, Template
from runner.model.remarks import Say
from runner.model.sandbox_spec import SHORT_HASH, SandboxSpec
from runner.protocol.options import WorkloadOptions
from runner.protocol.wire import Refusal
from runner.sandbox.interface import HostLauncher
from runner.serve import image_jobs
from runner.serve.admission import Need
from runner.serve.disk_cache import DiskCache
from runner.serve.pools import Pools
from runner.serve.sizes import Sizes
from runner.serve.template_names import DEFAULT_TAG, IMAGE_PREFIX, split_reference
from runner.serve.template_records import Build, Records
from runner.serve.templates import Prepared, ReadyTemplate, prepare, served_spec, task_names
from runner.serve.workers import SharedTasks, Workers, tell

IDLE_S = 600
_SUGGESTED = 32

_T = TypeVar("_T")


class StillPreparing(Exception):
    """A template was not ready in time. Its preparation goes on."""


@dataclass(eq=False)
class _Loaded:
    template: ReadyTemplate
    pin: IO[bytes] | None
    used_at: float
    users: int = 0
    is_counted: bool = False
    """Whether the disk cache knows all that its first launch made."""


class Catalog:
    restore: Callable[[Build], Awaitable[object]]
    """Puts a build's image into the cache. `Builds` supplies this and `can_restore`."""
    can_restore: Callable[[Build], bool]

    def __init__(
        self,
        named: Mapping[str, Template],
        held: HostProfile,
        sizes: Sizes,
        launcher: HostLauncher,
        pools: Pools,
        records: Records,
        cache: DiskCache,
        workers: Workers,
        say: Say,
    ) -> None:
        self.named, self.held, self.sizes = named, held, sizes
        (self.measured,) = held.spec().jobs()
        self.records, self.cache, self.workers = records, cache, workers
        self._launcher, self._pools, self._say = launcher, pools, say
        self._loaded: dict[str, _Loaded] = {}
        self._loading, self._counting = SharedTasks[_Loaded](), SharedTasks[None]()
        self._specs = Counter[SandboxSpec]()
        self._reading_tasks = SharedTasks[dict[str, list[str]]]()
        self._task_names: dict[str, list[str]] | None = None

    def keep(self, name: str, prepared: Prepared, warm: int, tried: bool = True) -> None:
        """Adds a template that the launcher was made with. It is never unloaded."""
        template, image = self._ready(name, name, prepared), prepared.spec.image
        self._specs[template.spec] += 1
        self._loaded[name] = _Loaded(template, self.cache.pin(image) if image else None, 0)
        if tried:
            self._pools.prove(template)
        self._pools.keep(template, warm, follows_demand=self.named[name].pool is None)

    def loaded(self, reference: str) -> ReadyTemplate | None:
        found = self._loaded.get(reference)
        return found.template if found else None

    def local_build(self, reference: str) -> Build | None:
        name, tag = split_reference(reference)
        return self.records.local(name).find(tag)

    def need_of(self, reference: str) -> Need | None:
        """Returns what a sandbox takes, by what this host knows now, or None if it cannot fit."""
        build = None if reference in self._loaded else self.local_build(reference)
        if build and build.ref not in self._loaded:
            with suppress(BadInput):
                return self.sizes.of(self.spec_of(build), build.name).need
            return None
        known = self._loaded.get(build.ref if build else reference)
        return (known or self._loaded[BASE_TEMPLATE]).template.size.need

    def spec_of(self, build: Build) -> SandboxSpec:
        options = WorkloadOptions(start=build.start, ready=build.ready)
        sizes = build.model_dump(include={"vcpus", "mem_mib", "disk_mib"})
        return served_spec(self.measured, build.image, options, **sizes)

    async def find(self, reference: str) -> str | Build:
        """Returns a build, or else the name of the operator's template or the image's reference.
        Raises Refusal."""
        if reference.startswith(IMAGE_PREFIX):
            return reference
        name, tag = split_reference(reference)
        if tag == DEFAULT_TAG and (own := await self.operators(name)):
            return own
        record = self.records.local(name)
        if tag not in record.builds:  # A build's id never moves to another, as a tag may.
            record = await refusing(self.records.latest(name))
        if (build := record.find(tag)) and self.can_restore(build):
            return build
        if build:
            problem = f"The template {name} does not exist any more: it was evicted from the cache."
            raise Refusal("not_found", f"{problem} Build it again.")
        if record.builds:  # Harbor looks for the words "does not exist".
            raise Refusal(
                "not_found", f"The tag {tag[:80]!r} does not exist for template {name!r}."
            )
        raise Refusal(
            "not_found", str(unknown_name("template", name, islice(self.named, _SUGGESTED)))
        )

    @asynccontextmanager
    async def using(
        self, wanted: str | Build, wait_s: float | None = None
    ) -> AsyncIterator[ReadyTemplate]:
        """Yields what `find` returned, ready to launch. Raises Refusal or StillPreparing."""
        ref = wanted if isinstance(wanted, str) else wanted.ref
        while not (loaded := self._loaded.get(ref)):
            task = self._loading.start(ref, lambda: self._load(wanted))
            if not (await asyncio.wait([task], timeout=wait_s))[0]:
                raise StillPreparing
            await refusing(task)
        loaded.users += 1
        try:
            yield loaded.template
        finally:
            loaded.users, loaded.used_at = loaded.users - 1, time.monotonic()
            if loaded.pin:
                self.cache.touch(loaded.template.spec.image)
                if not loaded.is_counted:
                    loaded.is_counted = True
                    self._count(loaded.template.spec)

    @asynccontextmanager
    async def for_build(self, name: str, prepared: Prepared) -> AsyncIterator[ReadyTemplate]:
        """Yields a template for one sandbox, which boots cold. The caller has pinned its image."""
        template = self._ready(name, "", prepared)
        await self._add(template.spec, cold=True)
        try:
            yield template
        finally:
            if template.spec.image:
                self._count(template.spec)
            self._remove(template.spec)

    def unload_idle(self, idle_s: float = IDLE_S) -> None:
        for ref, loaded in [*self._loaded.items()]:
            is_used = loaded.users or self._pools.holds(loaded.template)
            if not is_used and time.monotonic() - loaded.used_at >= idle_s:
                self._remove(self._loaded.pop(ref).template.spec)
                if loaded.pin:
                    loaded.pin.close()

    async def make_room(self) -> None:
        if await self.records.in_thread(self.cache.is_over):
            self.unload_idle(1)  # One that has just been loaded may not have its user yet.
            await self.records.in_thread(self.cache.trim)

    async def close(self) -> None:
        for tasks in (self._loading, self._counting, self._reading_tasks):
            await tasks.cancel()
        await self.records.close()
        for loaded in self._loaded.values():
            if loaded.pin:
                loaded.pin.close()

    async def operators(self, name: str) -> str | None:
        """Returns the operator's template that has this name, or whose task has this name."""
        if name in self.named:
            return name
        if self._task_names is None:
            self._task_names = await self._reading_tasks.share(
                "", lambda: self.records.in_thread(task_names, self.named)
            )
        if len(found := self._task_names.get(name, [])) > 1:
            both = " and ".join(found[:2])
            raise Refusal("invalid_argument", f"The templates {both} are both the task {name!r}.")
        return found[0] if found else None

    async def _load(self, wanted: str | Build) -> _Loaded:
        name, ref = (wanted, wanted) if isinstance(wanted, str) else (wanted.name, wanted.ref)
        while True:
            prepared = await self._prepare(wanted)
            template, image = self._ready(name, ref, prepared), prepared.spec.image
            pin = self.cache.pin(image) if image else None
            if not pin or unpacked(image).exists():
                break
            pin.close()  # It was evicted in the meantime.
        try:
            await self._add(template.spec)
        except BaseException:
            if pin:
                pin.close()
            raise
        self._loaded[ref] = _Loaded(template, pin, time.monotonic())
        if pin:
            self._count(template.spec, trims=False)
        return self._loaded[ref]

    async def _prepare(self, wanted: str | Build) -> Prepared:
        if isinstance(wanted, Build):
            self.sizes.of(spec := self.spec_of(wanted), wanted.name)
            await self.restore(wanted)
            return Prepared(spec)
        if wanted in self.named:
            return await self.workers.run(
                prepare, self.named[wanted], self.held, tell, say=self._say
            )
        reference = wanted.removeprefix(IMAGE_PREFIX)
        registry.host_of(reference)  # A client may name no file of this host.
        try:
            image = await self.records.in_thread(latest_digest, reference, self._say)
        except TailwallError as error:
            raise BadInput(error.problem) from None
        if not unpacked(image).exists():
            await self.workers.run(image_jobs.pull, reference, image, None, say=self._say)
        return Prepared(served_spec(self.measured, image[:SHORT_HASH], WorkloadOptions()))

    def _ready(self, name: str, ref: str, prepared: Prepared) -> ReadyTemplate:
        spec, sizes = prepared.spec, self.sizes
        return ReadyTemplate(
            name, ref, spec, sizes.of(spec, name), sizes.width(spec), prepared.environment
        )

    async def _add(self, spec: SandboxSpec, cold: bool = False) -> None:
        if spec.image and self.sizes.in_microvms and not self._specs[spec]:
            await self.workers.run(image_layer, spec.image)
        self._specs[spec] += 1
        try:
            await self.records.in_thread(self._launcher.add, spec, cold)
        except BaseException:
            self._specs[spec] -= 1
            raise

    def _remove(self, spec: SandboxSpec) -> None:
        self._specs[spec] -= 1
        if not self._specs[spec]:
            del self._specs[spec]
            self._launcher.remove(spec)

    def _count(self, spec: SandboxSpec, trims: bool = True) -> None:
        """Tells the disk cache, in the background, what has been made from the spec's image."""
        tree, made = unpacked(spec.image).parent, self._launcher.files_of(spec)

        async def count() -> None:
            try:
                await self.records.in_thread(self.cache.add, spec.image, [tree, *made], tree)
                if trims:
                    await self.make_room()
            except OSError as error:
                self._say(f"Cannot hold the templates' cache to its limit: {error}.")

        self._counting.start(f"{spec.image} {time.monotonic_ns()}", count)


async def refusing(step: Awaitable[_T]) -> _T:
    """Awaits the step, and turns its error into one for a client."""
    try:
        return await step
    except BadInput as error:
        raise Refusal("invalid_argument", error.problem) from None
    except (TailwallError, OSError) as error:
        raise Refusal("unavailable", str(error)) from None
