"""Takes each build from its request to its end. A build is written down as it goes, so that one
which a restart cuts off is taken up again when its client next asks about it."""

import asyncio
import json
import re
import time
import traceback
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from runner.images.layer import remove
from runner.model.errors import TailwallError
from runner.model.files import write_whole
from runner.model.paths import private_cache
from runner.model.remarks import Say
from runner.protocol.wire import Refusal
from runner.serve.building.images import Images, OpenSandbox
from runner.serve.building.log import BuildFailed, Line, Log
from runner.serve.building.logins import Login, write_login
from runner.serve.building.uploads import Uploads
from runner.serve.catalog import Catalog, refusing
from runner.serve.disk_cache import draft_folder
from runner.serve.template_records import Build
from runner.serve.workers import SharedTasks

MAX_UNFINISHED = 1000
_KEPT_S, _SCRATCH_S = 7 * 86_400, 86_400
_BUILD_ID = re.compile(r"[0-9a-f-]{36}")


class Builds:
    def __init__(
        self, catalog: Catalog, open_sandbox: OpenSandbox, key: str, at_once: int, say: Say
    ) -> None:
        self.uploads = Uploads(key, catalog.cache)
        self._catalog, self._open_sandbox, self._say = catalog, open_sandbox, say
        self._images = Images(catalog, self.uploads, open_sandbox, at_once)
        self._folder = private_cache("template-builds")
        self._running = SharedTasks[None]()
        self.asked_for: set[str] = set()
        """The names of the templates that this agent has been asked to build."""
        self._unfinished: dict[str, tuple[Build, Log]] = {}
        catalog.restore = lambda build: self._images.ensure(build, Log())
        catalog.can_restore = self._images.can_restore

    @property
    def unfinished(self) -> int:
        return len(self._running.running)

    async def request(self, build: Build) -> None:
        self.asked_for.add(build.name)
        if len(self._unfinished) >= MAX_UNFINISHED:
            # Harbor waits for its turn only if it finds the words "maximum number of concurrent".
            problem = f"This host has its maximum number of concurrent builds, {MAX_UNFINISHED}."
            raise Refusal("resource_exhausted", problem)
        await refusing(self._save(build))

    def start(self, build: Build, login: Login | None) -> None:
        """Starts a build that now has its recipe. Asking twice starts it once."""
        if build.id not in self._unfinished:
            build, log = build.model_copy(update={"status": "building"}), Log()
            self._unfinished[build.id] = build, log
            self._running.start(build.id, lambda: self._run(build, login, log))

    async def find(self, name: str, build_id: str) -> tuple[Build, list[Line]]:
        """Returns a build with its log. Raises Refusal."""
        if build_id not in self._unfinished:
            build, lines = await self._saved(build_id)
            build = build or (await refusing(self._catalog.records.latest(name))).builds.get(
                build_id
            )
            if not build or build.name != name:
                # At the words "not found", Harbor would go on asking until its trial timed out.
                raise Refusal(
                    "not_found", f"The template {name[:80]} has no build {build_id[:40]}."
                )
            if build.status != "building":
                return build, lines
            self.start(build, None)
        build, log = self._unfinished[build_id]
        return build, log.lines

    def remove_old_files(self) -> None:
        """Removes old logs, and the scratch folders that a killed agent left."""
        for path in (*self._folder.iterdir(), *private_cache("template-scratch").iterdir()):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > (_SCRATCH_S if path.is_dir() else _KEPT_S):
                    remove(path)

    async def close(self) -> None:
        await self._running.cancel()
        await self._images.close()

    async def _run(self, build: Build, login: Login | None, log: Log) -> None:
        try:
            await self._save(build)
            build = await self._built(build, login, log)
        except Exception as error:
            if not isinstance(error, TailwallError | Refusal | OSError):
                self._say(f"A build failed with {''.join(traceback.format_exception(error))}")
            log(str(error).partition("\n")[0], "error")
            step = error.step if isinstance(error, BuildFailed) else "base"
            failure = {"status": "error", "reason": str(error), "failed_step": step}
            build = build.model_copy(update=failure)
        self._say(f"The build {build.ref} {'failed' if build.reason else 'is ready'}.")
        self._unfinished[build.id] = build, log
        await self._save(build, log.lines)
        del self._unfinished[build.id]

    async def _built(self, build: Build, login: Login | None, log: Log) -> Build:
        records, login_file = self._catalog.records, None
        with draft_folder() as folder:
            if login:
                reference = build.recipe.base_image
                login_file = await records.in_thread(write_login, login, reference, folder)
            build = await self._images.pinned(build, login_file, log)
            with self._catalog.cache.pin(build.image):
                if not await self._images.ensure(build, log, login_file):
                    await self._images.share(build, log)
                await self._try(build, log)
        build = build.model_copy(update={"status": "ready"})
        await records.change(build.name, lambda before: before.tagged(build, build.tags))
        log("The template is ready.")
        return build

    async def _try(self, build: Build, log: Log) -> None:
        """Starts one sandbox, which shows that the template works, and takes its snapshot."""
        log("Trying the template.")
        try:
            async with self._catalog.using(build) as template, self._open_sandbox(template):
                pass
        except Refusal as refusal:
            raise BuildFailed(str(refusal), "finalize") from None

    async def _save(self, build: Build, lines: list[Line] | None = None) -> None:
        def save() -> None:
            if lines:
                write_whole(self._path(build.id, "log"), json.dumps(lines).encode())
            write_whole(self._path(build.id, "json"), build.model_dump_json().encode())

        await self._catalog.records.in_thread(save)

    async def _saved(self, build_id: str) -> tuple[Build | None, list[Line]]:
        def read() -> tuple[Build | None, list[Line]]:
            build, lines = None, []
            with suppress(FileNotFoundError, ValidationError):
                build = Build.model_validate_json(self._path(build_id, "json").read_bytes())
                lines = [
                    Line(*each) for each in json.loads(self._path(build_id, "log").read_bytes())
                ]
            return build, lines

        return await asyncio.to_thread(read) if _BUILD_ID.fullmatch(build_id) else (None, [])

    def _path(self, build_id: str, kind: str) -> Path:
        return self._folder / f"{build_id}.{kind}"
