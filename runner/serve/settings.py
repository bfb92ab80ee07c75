"""Reads and checks the flags, the profile and the key of `serve`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from runner.model.addresses import DEFAULT_LISTEN, listen_address
from runner.model.backends import AUTO, BACKENDS, Ability
from runner.model.base import Record
from runner.model.errors import BadInput
from runner.model.profile import (
    BASE_TEMPLATE,
    MAX_TEMPLATES,
    HostProfile,
    Template,
    check_template_name,
    read_profile,
    setting_keys,
)
from runner.model.run import HostInfo
from runner.model.settings import validated
from runner.model.spec import Real, Whole, flag
from runner.serve.endpoint import Endpoint, read_endpoint

KEY_VARIABLE = "TAILWALL_API_KEY"
BY_TASK = "by-task"
"""A create that names this template gets the one that is named after its Harbor task."""
MAX_TIMEOUT_S = 86_400
_SHORTEST_KEY = 32
_MEASURED = ("placement", "smt", "max_resident", "max_busy", "launches")

_Seconds = Annotated[Real, Field(ge=0, le=MAX_TIMEOUT_S)]


class Waits(Record):
    # The SDK gives up on a request after 60 s, in which it sends a create four times.
    create_wait: _Seconds = 10
    command_wait: _Seconds = 50
    adopt_wait: _Seconds = 600
    drain: _Seconds = MAX_TIMEOUT_S
    """A drain ends with the last sandbox, so by default every sandbox may reach its time-out."""


class BuildSettings(Record):
    builds: Annotated[Whole, Field(ge=1, le=256)] = 2
    template_cache_gib: Annotated[Real, Field(ge=0)] | None = None
    template_store: str | None = None


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    held: HostProfile
    profile_name: str | None
    """The name of the profile's entry in use. It is None if flags gave the setting."""
    templates: Mapping[str, Template]
    waits: Waits
    building: BuildSettings
    encrypted_network: bool
    endpoint: Endpoint
    key: str = field(repr=False)


def read_settings(flags: Mapping[str, Any], here: HostInfo) -> Settings:
    given = {name: value for name, value in flags.items() if value is not None}
    host, port = listen_address(given.get("listen", DEFAULT_LISTEN))
    own = {name: given[name] for name in (*_MEASURED, "pool") if name in given}
    sandbox = {name: given[name] for name in setting_keys() if name in given}
    templates = {BASE_TEMPLATE: Template()}
    if "profile" in given:
        profile = read_profile(Path(given["profile"]))
        name, held = profile.for_host(here)
        held = _as_measured(_with_flags(held, own, sandbox), here)
        templates |= profile.templates
    else:
        name, held = None, validated(HostProfile, own | {"settings": sandbox})
    templates |= _named_templates(given.get("template", ()))
    if len(templates) > MAX_TEMPLATES + 1:
        raise BadInput(f"There are more than {MAX_TEMPLATES} templates.", "Give fewer.")
    if BY_TASK in templates:
        raise BadInput(f"The template name {BY_TASK!r} is reserved.", "Choose another.")
    held = _with_network(held, given)
    waits, encrypted = validated(Waits, given), bool(given.get("encrypted_network"))
    building, endpoint = validated(BuildSettings, given), read_endpoint(given, key := _take_key())
    return Settings(host, port, held, name, templates, waits, building, encrypted, endpoint, key)


def _as_measured(held: HostProfile, here: HostInfo) -> HostProfile:
    """Returns the entry with its backend named. Raises BadInput if another was measured."""
    fix = "Measure this host with that backend, and run `recommend` on that run."
    ability: Ability = "bubblewrap" if held.figures == "process" else "microvms"
    measured = next(kind for kind in BACKENDS.values() if kind.can(ability))
    if (asked := held.spec().backend) not in (AUTO, measured.name):
        raise BadInput(
            f"The profile is for {measured.label}, and cannot be held with the {asked} backend.",
            fix,
        )
    if held.figures != "process" and (held.figures == "emulated") != here.emulated:
        raise BadInput(
            f"The profile has {held.figures} figures, and this host is "
            f"{'emulated' if here.emulated else 'not emulated'}.",
            fix,
        )
    return held.model_copy(update={"settings": held.settings | {"backend": measured.name}})


def _with_network(held: HostProfile, given: Mapping[str, Any]) -> HostProfile:
    """Adds the network, which is the operator's choice and never a profile's."""
    mode = str(given.get("network", "live")).strip().lower()
    if mode not in ("live", "none"):
        raise BadInput(f"--network cannot be {mode[:40]!r} for `serve`.", "Give live or none.")
    if (ranges := given.get("allow_network") or None) and mode == "none":
        raise BadInput("--allow-network has no effect with --network none.", "Leave one out.")
    own = {
        "network": mode,
        "allow_network": held.spec(network=mode, allow_network=ranges).allow_network,
    }
    return held.model_copy(update={"settings": held.settings | own})


def _take_key() -> str:
    """Removes the key from the environment, which sandboxes would otherwise inherit."""
    key = os.environ.pop(KEY_VARIABLE, "").strip()
    fix = f"Set it, for example: export {KEY_VARIABLE}=e2b_$(openssl rand -hex 20)"
    if not key:
        raise BadInput(f"{KEY_VARIABLE} is not set, and `serve` does not run without a key.", fix)
    if not re.fullmatch(r"[!-~]+", key) or not _SHORTEST_KEY <= len(key) <= 1024:
        rule = f"{_SHORTEST_KEY} to 1,024 visible ASCII characters, so that nobody can guess it"
        raise BadInput(f"{KEY_VARIABLE} should be {rule}.", fix)
    return key


def _with_flags(held: HostProfile, own: dict[str, Any], sandbox: dict[str, Any]) -> HostProfile:
    """Applies the flags to the profile. A flag that contradicts what was measured is refused, but
    one may set the pool's size, or a backend that the profile leaves open."""
    values = held.model_dump()
    asked = validated(HostProfile, values | own | {"settings": held.settings | sandbox})
    pairs = {key: (getattr(held, key), getattr(asked, key)) for key in own if key != "pool"}
    pairs |= {key: (getattr(held.spec(), key), getattr(asked.spec(), key)) for key in sandbox}
    for key, (measured, wanted) in pairs.items():
        if measured != wanted and (key, measured) != ("backend", AUTO):
            raise BadInput(
                f"{flag(key)} {(own | sandbox)[key]} differs from the profile, which holds what "
                "was measured.",
                "Leave it out, or change the profile.",
            )
    return asked


def _named_templates(texts: list[str]) -> dict[str, Template]:
    """Reads --template values. Each is NAME=SOURCE, a Harbor task folder, or a folder of tasks."""
    found: dict[str, Template] = {}
    for text in texts:
        name, equals, source = text.partition("=")
        if equals and source and not os.path.lexists(text):
            kind = "task" if Path(source, "task.toml").is_file() else "image"
            named = {name: validated(Template, {kind: source})}
        else:
            folder = Path(text).resolve()
            files = [*folder.glob("task.toml")] or sorted(folder.glob("*/task.toml"))
            named = {file.parent.name: Template(task=str(file.parent)) for file in files}
        if not named:
            raise BadInput(
                f"--template {text[:200]!r} is not a Harbor task folder, and has no name.",
                "Give NAME=IMAGE, or a folder with a task.toml.",
            )
        for name in named:
            check_template_name(name)
            if name in found:
                raise BadInput(f"--template names {name!r} twice.", "Leave one out.")
        found |= named
    return found
