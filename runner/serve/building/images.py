"""Puts a build's image into the cache: from the store if it is there, or else by building."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from pathlib import Path

from runner.images.oci import registry
from runner.images.oci.derived import derive_image
from runner.images.oci.prepare import unpacked
from runner.images.tasks.content import latest_digest
from runner.model.errors import TailwallError
from runner.model.sandbox_spec import SHORT_HASH
from runner.protocol.options import WorkloadOptions
from runner.protocol.wire import Refusal
from runner.serve import image_jobs
from runner.serve.building.log import BuildFailed, Log
from runner.serve.building.steps import BUILD_S, Steps
from runner.serve.building.uploads import Uploads
from runner.serve.catalog import Catalog
from runner.serve.disk_cache import draft_folder
from runner.serve.sandbox import ServedSandbox
from runner.serve.template_records import Build
from runner.serve.templates import Prepared, ReadyTemplate
from runner.serve.workers import SharedTasks

OpenSandbox = Callable[[ReadyTemplate], AbstractAsyncContextManager[ServedSandbox]]

_EMPTY_IMAGE = hashlib.sha256(b"scratch").hexdigest()[:SHORT_HASH]
_DISK_MIB = 32 * 1024
_DISK_SHARE = 0.25
_PINNED = "@sha256:"


class Images:
    def __init__(
        self, catalog: Catalog, uploads: Uploads, open_sandbox: OpenSandbox, at_once: int
    ) -> None:
        self._catalog, self._uploads, self._open_sandbox = catalog, uploads, open_sandbox
        self._records, self._workers = catalog.records, catalog.workers
        self._turns = asyncio.Semaphore(at_once)
        self._making = SharedTasks[None]()
        self._logs: dict[str, Log] = {}

    async def pinned(self, build: Build, login: Path | None, log: Log) -> Build:
        """Returns the build with its base fixed, and with its image named by its content."""
        recipe, changes = build.recipe, dict[str, object]()
        base: object = ""
        if recipe.base_template:
            async with self._catalog.using(
                await self._catalog.find(recipe.base_template)
            ) as parent:
                options = parent.spec.options
                base = [parent.spec.image, options.setup, options.workdir, dict(parent.environment)]
                recipe = recipe.model_copy(update={"base_template": parent.ref})
                if not (build.start or build.ready):
                    changes = {"start": options.start, "ready": options.ready}
        elif reference := recipe.base_image:
            if login:
                base = await self._records.in_thread(registry.digest_of, reference, login)
            else:
                base = await self._records.in_thread(latest_digest, reference, _from_thread(log))
            exact = f"{reference.partition('@')[0]}{_PINNED}{base}"
            recipe = recipe.model_copy(update={"base_image": exact})
        steps = [step.model_dump() for step in recipe.steps]
        # Process sandboxes have one user, so they make other images than microVMs do.
        content = _hash(self._catalog.sizes.in_microvms, base, steps)
        if recipe.base_image and not steps:
            image = str(base)[:SHORT_HASH]
        elif build.force:
            image = _hash(content, build.id)
        else:
            earlier = (await self._records.latest(build.name)).builds.values()
            image = [content, *(each.image for each in earlier if each.content == content)][-1]
        changes |= {"recipe": recipe, "content": content, "image": image}
        return build.model_copy(update=changes)

    def can_restore(self, build: Build) -> bool:
        """Returns whether the image is here, or can be had again without its client."""
        if self._records.store or unpacked(build.image).exists():
            return True
        has_files = all(self._uploads.path(each).exists() for each in build.recipe.uploads)
        return has_files and not build.recipe.needs_login

    async def ensure(self, build: Build, log: Log, login: Path | None = None) -> bool:
        """Caches a pinned build's image, and returns False if it was there. One that is built is
        also shared. Requests for one image share the work and its log."""
        image = build.image
        if image not in self._making.running:
            if unpacked(image).exists():
                log("The image is in the cache.")
                return False
            self._logs[image] = Log()
            task = self._making.start(image, lambda: self._make(build, self._logs[image], login))
            task.add_done_callback(lambda _: self._logs.pop(image))
        log.follow(self._logs[image])
        await asyncio.shield(self._making.running[image])
        return True

    async def share(self, build: Build, log: Log) -> None:
        if store := self._records.store:
            uploads = [self._uploads.path(each) for each in build.recipe.uploads]
            await self._making.share(
                f"sharing {build.image}",
                lambda: self._workers.run(image_jobs.share, store, build.image, uploads, say=log),
            )

    async def close(self) -> None:
        await self._making.cancel()

    async def _make(self, build: Build, log: Log, login: Path | None) -> None:
        store, recipe, cache = self._records.store, build.recipe, self._catalog.cache
        with ExitStack() as pins:
            pins.enter_context(cache.pin(build.image))
            if store:
                await self._workers.run(image_jobs.fetch, store, build.image, say=log)
            if unpacked(build.image).exists():
                return
            for files in recipe.uploads:
                pins.enter_context(cache.pin(self._uploads.path(files).name))
                await self._find_upload(files)
            async with self._base_of(build, log, login) as base:
                if base.spec.image != build.image:
                    await self._run_steps(build, base, log)
            await self.share(build, log)

    async def _find_upload(self, files: str) -> None:
        path, store = self._uploads.path(files), self._records.store
        if store and not path.exists():
            with draft_folder() as folder:
                if await self._records.in_thread(store.get, path.name, folder / "draft"):
                    await self._records.in_thread(self._uploads.keep, folder / "draft", files)
        if not path.exists():
            raise TailwallError(f"The files {files} of a COPY step have not been uploaded.")

    @asynccontextmanager
    async def _base_of(self, build: Build, log: Log, login: Path | None) -> AsyncIterator[Prepared]:
        """Yields the sandbox that the steps start from, with its image cached and kept."""
        catalog, recipe = self._catalog, build.recipe
        spec = catalog.spec_of(build)
        if catalog.sizes.in_microvms:  # Without a disk, what the steps write would take memory.
            disk_mib = int(min(_DISK_MIB, catalog.sizes.most_disk_mib * _DISK_SHARE))
            spec = spec.model_copy(update={"disk_mib": max(disk_mib, spec.disk_mib)})
        if recipe.base_template:
            async with catalog.using(await catalog.find(recipe.base_template)) as parent:
                options = parent.spec.options._replace(start="", ready="", builds=True)
                changes = {"image": parent.spec.image, "options": options}
                yield Prepared(spec.model_copy(update=changes), parent.environment)
            return
        sha256 = recipe.base_image.partition(_PINNED)[2] or _EMPTY_IMAGE
        with catalog.cache.pin(image := sha256[:SHORT_HASH]):
            if not unpacked(image).exists() and recipe.base_image:
                await self._workers.run(image_jobs.pull, recipe.base_image, sha256, login, say=log)
            elif not unpacked(image).exists():
                await self._workers.run(derive_image, image, "", None, {"directory": "/"})
            options = WorkloadOptions(builds=True)
            yield Prepared(spec.model_copy(update={"image": image, "options": options}))

    async def _run_steps(self, build: Build, base: Prepared, log: Log) -> None:
        with draft_folder() as folder:
            log("Waiting for a sandbox to build in.")
            async with (
                self._turns,
                self._catalog.for_build(build.name, base) as template,
                self._open_sandbox(template) as sandbox,
            ):
                try:
                    async with asyncio.timeout(BUILD_S):
                        steps = Steps(sandbox, self._uploads.path, log)
                        settings = await steps.run(build.recipe.steps, folder / "layer")
                except TimeoutError:
                    raise BuildFailed(f"The steps took more than {BUILD_S} s.", "") from None
                except Refusal as refusal:
                    raise BuildFailed(f"Its files cannot be saved: {refusal}", "finalize") from None
            log("Saving the image.")
            image = build.image, base.spec.image, folder / "layer", settings
            await self._workers.run(derive_image, *image)


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:SHORT_HASH]


def _from_thread(log: Log) -> Callable[[str], None]:
    loop = asyncio.get_running_loop()

    def say(line: str) -> None:
        loop.call_soon_threadsafe(log, line)

    return say
