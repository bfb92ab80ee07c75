"""E2B's routes for building templates, and for their aliases and tags."""

import re
import time
import uuid
from typing import Annotated, Any, Literal, Self

from aiohttp import web
from pydantic import BeforeValidator, Field, model_validator

from runner.images.oci import registry
from runner.model.errors import BadInput
from runner.model.profile import TEMPLATE_NAME
from runner.model.sandbox_spec import GUEST_SYSTEM_MIB
from runner.protocol.wire import Refusal
from runner.serve.building.log import Line
from runner.serve.building.logins import Login
from runner.serve.catalog import refusing
from runner.serve.host import Host
from runner.serve.protocol import Body, answer, read_body, read_query, timestamp
from runner.serve.settings import BY_TASK
from runner.serve.template_names import DEFAULT_TAG, RESERVED, split_reference
from runner.serve.template_records import Build, BuiltTemplate, Recipe, Step

MAX_STEPS = 1000
_MOST_VCPUS = 32  # Firecracker gives a guest no more.
_LEVELS = ("debug", "info", "warn", "error")
_ARGUMENTS = {"COPY": (2, 4), "ENV": (2, 2000), "RUN": (1, 2), "USER": (1, 2), "WORKDIR": (1, 1)}
_FILES_HASH = "[0-9a-f]{16,64}"

_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
_Tags = Annotated[
    tuple[Annotated[str, Field(pattern=f"^{TEMPLATE_NAME}$")], ...], Field(max_length=64)
]


class _Request(Body):
    name: str | None = None
    alias: str | None = None
    tags: _Tags | None = None
    cpu_count: Annotated[int, Field(ge=1)] | None = None
    memory_mb: int | None = Field(None, alias="memoryMB", ge=GUEST_SYSTEM_MIB)
    min_free_disk_mb: Annotated[int, Field(ge=0)] | None = None


class _Step(Body):
    type: Annotated[str, BeforeValidator(lambda kind: str(kind).upper())]
    args: tuple[_Text, ...] = ()
    files_hash: Annotated[str, Field(pattern=f"^{_FILES_HASH}$")] | None = None
    force: bool | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type not in _ARGUMENTS:
            raise ValueError(f"a step should be one of {', '.join(_ARGUMENTS)}")
        least, most = _ARGUMENTS[self.type]
        if not least <= len(self.args) <= most:
            raise ValueError(f"{self.type} cannot have {len(self.args)} arguments")
        names = self.args[::2]
        if self.type == "ENV" and (len(self.args) % 2 or any(not n or "=" in n for n in names)):
            raise ValueError("ENV should have pairs of a name with no '=', and its value")
        if self.type == "COPY" and not self.files_hash:
            raise ValueError("COPY should have a filesHash")
        if self.type == "COPY" and not re.fullmatch("0?[0-7]{0,4}", "".join(self.args[3:])):
            raise ValueError("the mode of COPY should be octal, such as 0755")
        return self


class _Start(Body):
    from_image: _Text | None = Field(None, max_length=1024)
    from_template: _Text | None = Field(None, max_length=1024)
    from_image_registry: Login | None = None
    steps: Annotated[list[_Step], Field(max_length=MAX_STEPS)] | None = None
    start_cmd: _Text | None = None
    ready_cmd: _Text | None = None
    force: bool | None = None


class _LogPage(Body):
    logs_offset: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=0, le=1000)] = 100
    level: Literal["debug", "info", "warn", "error"] = "debug"
    cursor: int | None = None
    direction: Literal["forward", "backward"] = "forward"

    def shown(self, lines: list[Line]) -> list[Line]:
        wanted = _LEVELS[_LEVELS.index(self.level) :]
        return [line for line in lines if line.level in wanted]


class _Tagging(Body):
    target: str = ""
    name: str = ""
    tags: _Tags


async def request_build(host: Host, request: web.BaseRequest) -> web.Response:
    asked = await read_body(request, _Request)
    name, _, own_tag = (asked.name or asked.alias or "").partition(":")
    tags = tuple(dict.fromkeys([*filter(None, [own_tag]), *(asked.tags or ())])) or (DEFAULT_TAG,)
    for each in (name, *tags):
        if not re.fullmatch(TEMPLATE_NAME, each):
            rule = "up to 128 letters, digits, dots, dashes and underscores"
            raise Refusal("invalid_argument", f"A name or tag should be {rule}, not {each[:80]!r}.")
    await _check_is_free(host, name)
    if host.draining:
        raise Refusal("unavailable", "This host is draining, and starts no more builds.")
    build = Build(
        id=str(uuid.uuid4()),
        name=name,
        tags=tags,
        created_at=time.time(),
        vcpus=asked.cpu_count,
        mem_mib=asked.memory_mb,
        disk_mib=_disk_mib(asked.min_free_disk_mb),
    )
    _check_fits(host, build)
    await host.builds.request(build)
    named = {"templateID": name, "public": False, "names": [name], "aliases": [name]}
    return answer(named | {"buildID": build.id, "tags": tags}, 202)


async def upload_link(host: Host, request: web.BaseRequest, name: str, files: str) -> web.Response:
    path = host.builds.uploads.path(_checked_hash(files))
    host.templates.cache.touch(path.name)
    return answer({"present": path.exists(), "url": host.builds.uploads.link(request)}, 201)


async def upload(host: Host, request: web.BaseRequest, name: str, files: str) -> web.Response:
    try:
        await host.builds.uploads.receive(request, _checked_hash(files))
    except OSError as error:
        if isinstance(error, ConnectionError):
            raise
        raise Refusal("no_space", f"The upload cannot be kept: {error.strerror}.") from None
    return web.Response()


async def start_build(
    host: Host, request: web.BaseRequest, name: str, build_id: str
) -> web.Response:
    asked = await read_body(request, _Start)
    if bool(asked.from_image) == bool(asked.from_template):
        raise Refusal("invalid_argument", "A build should have either fromImage or fromTemplate.")
    image, steps = (
        "" if asked.from_image == "scratch" else asked.from_image or "",
        asked.steps or [],
    )
    try:
        if image:
            registry.host_of(image)
    except BadInput:
        problem = f"fromImage should name an image in a registry, not {image[:200]!r}."
        raise Refusal("invalid_argument", problem) from None
    login = asked.from_image_registry if image else None
    recipe = Recipe(
        base_image=image,
        base_template=asked.from_template or "",
        steps=tuple(Step(type=s.type, args=s.args, files=s.files_hash or "") for s in steps),
        needs_login=bool(login),
    )
    build, _ = await host.builds.find(name, build_id)
    if build.status == "waiting":
        commands = {"start": asked.start_cmd or "", "ready": asked.ready_cmd or ""}
        force = bool(asked.force) or any(step.force for step in steps)
        host.builds.start(
            build.model_copy(update={"recipe": recipe, "force": force, **commands}), login
        )
    return web.Response(status=202)


async def build_status(
    host: Host, request: web.BaseRequest, name: str, build_id: str
) -> web.Response:
    page = read_query(request, _LogPage)
    build, lines = await host.builds.find(name, build_id)
    entries = page.shown(lines)[page.logs_offset :][: page.limit]
    status: dict[str, Any] = {"templateID": name, "buildID": build.id, "status": build.status}
    if build.status == "error":
        status["reason"] = {"message": build.reason, "step": build.failed_step}
    return answer(status | {"logs": [], "logEntries": [*map(_entry, entries)]})


async def build_logs(
    host: Host, request: web.BaseRequest, name: str, build_id: str
) -> web.Response:
    page = read_query(request, _LogPage)
    order = 1 if page.direction == "forward" else -1
    lines = page.shown((await host.builds.find(name, build_id))[1])[::order]
    if page.cursor is not None:
        lines = [line for line in lines if (int(line.at * 1000) - page.cursor) * order >= 0]
    return answer({"logs": [*map(_entry, lines[: page.limit])]})


async def alias(host: Host, _: web.BaseRequest, name: str) -> web.Response:
    """A bare name exists if any of its tags does, so that Harbor can look up its id."""
    if name != BY_TASK and not await _tags(host, name):
        found = await host.templates.find(name)
        name = found if isinstance(found, str) else found.name
    return answer({"templateID": name, "public": False})


async def tags(host: Host, _: web.BaseRequest, name: str) -> web.Response:
    if not (found := await _tags(host, name)):
        await host.templates.find(name)
    return answer(found)


async def assign_tags(host: Host, request: web.BaseRequest) -> web.Response:
    asked = await read_body(request, _Tagging)
    await _check_is_free(host, split_reference(asked.target)[0])
    if not isinstance(build := await host.templates.find(asked.target), Build):
        raise Refusal("invalid_argument", "Only a template that was built on request has tags.")
    change = host.templates.records.change(build.name, lambda its: its.tagged(build, asked.tags))
    await refusing(change)
    return answer({"buildID": build.id, "tags": asked.tags}, 201)


async def remove_tags(host: Host, request: web.BaseRequest) -> web.Response:
    asked = await read_body(request, _Tagging)
    await _check_was_built(host, asked.name)
    await refusing(host.templates.records.change(asked.name, lambda its: its.untagged(asked.tags)))
    return web.Response(status=204)


async def delete(host: Host, _: web.BaseRequest, name: str) -> web.Response:
    """Forgets the name. Its sandboxes run on, and its image is evicted in its turn."""
    await _check_was_built(host, name)
    await refusing(host.templates.records.change(name, lambda _: BuiltTemplate()))
    return web.Response(status=204)


async def _tags(host: Host, name: str) -> list[dict[str, str]]:
    if name in host.templates.named:
        return []
    record = await refusing(host.templates.records.latest(name))
    return [
        {"tag": label, "buildID": tag.build, "createdAt": timestamp(tag.assigned_at)}
        for label, tag in record.tags.items()
        if host.templates.can_restore(record.builds[tag.build])
    ]


async def _check_was_built(host: Host, name: str) -> None:
    await _check_is_free(host, name)
    if not (await refusing(host.templates.records.latest(name))).builds:
        raise Refusal("not_found", f"No template named {name[:80]!r} has been built.")


async def _check_is_free(host: Host, name: str) -> None:
    if name in RESERVED or await host.templates.operators(name):
        raise Refusal(
            "invalid_argument", f"The name {name!r} is reserved on this host. Choose another."
        )


def _check_fits(host: Host, build: Build) -> None:
    sizes = host.templates.sizes
    if (build.vcpus or 0) > (most := min(sizes.cpus, _MOST_VCPUS)):
        problem = f"Sandboxes of the template {build.name} can never fit on this host"
        raise Refusal(
            "invalid_argument", f"{problem}: each has {build.vcpus} vCPUs, and the limit is {most}."
        )
    try:
        sizes.of(host.templates.spec_of(build), build.name)
    except BadInput as error:
        raise Refusal("invalid_argument", error.problem) from None


def _disk_mib(free_mib: int | None) -> int | None:
    """Returns a disk that has this much free once it holds a file system."""
    return free_mib * 11 // 10 + 16 if free_mib else None


def _checked_hash(files: str) -> str:
    if not re.fullmatch(_FILES_HASH, files):
        raise Refusal("invalid_argument", "The hash of an upload should be lower-case hexadecimal.")
    return files


def _entry(line: Line) -> dict[str, str]:
    return {"timestamp": timestamp(line.at), "level": line.level, "message": line.message}
