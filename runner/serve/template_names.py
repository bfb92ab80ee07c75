"""Reads which template a request is about. A template's id is its name, so no lookup is needed.

A reference is `NAME`, `NAME:TAG`, `NAME:BUILD_ID`, or `docker://IMAGE` for an image in a registry.
"""

import json
import re
from collections.abc import Mapping
from urllib.parse import unquote

from runner.model.profile import BASE_TEMPLATE
from runner.protocol.wire import Refusal
from runner.serve.settings import BY_TASK

DEFAULT_TAG = "default"
IMAGE_PREFIX = "docker://"
RESERVED = (BY_TASK, "aliases", "tags")
"""No template can be built under these names. The last two are parts of routes."""

# slime lets its user choose the key. Its examples have `image`, and `PLATFORM/image`.
_IMAGE_KEY = re.compile(r"(.*[/._-])?image", re.IGNORECASE)
_IN_PATH = re.compile(r"(?:/v\d)?/templates/(?:aliases/)?([^/]+)(?:/.*)?")
_IN_BODY = {"/v3/templates": ("name", "alias"), "/templates/tags": ("target", "name")}


def split_reference(reference: str) -> tuple[str, str]:
    """Returns the name and the tag."""
    name, _, tag = reference.partition(":")
    return name, tag or DEFAULT_TAG


def requested_template(template_id: str, metadata: Mapping[str, str]) -> str:
    """Returns the reference that a create asks for. Raises Refusal."""
    if template_id == BY_TASK:
        return metadata.get("environment_name", "")
    if template_id != BASE_TEMPLATE:
        return template_id
    images = {value for key, value in metadata.items() if value and _IMAGE_KEY.fullmatch(key)}
    if len(images) > 1:
        raise Refusal("invalid_argument", "The metadata names more than one image.")
    return IMAGE_PREFIX + images.pop().removeprefix(IMAGE_PREFIX) if images else BASE_TEMPLATE


def template_key(method: str, path: str, body: bytes) -> str | None:
    """Returns the same key for every request about one template, including a sandbox's create.
    Returns None for any other request, and for one that cannot be read."""
    try:
        if path in _IN_BODY:
            asked = json.loads(body)
            reference = next(filter(None, map(asked.get, _IN_BODY[path])))
        elif method == "POST" and path in ("/sandboxes", "/v2/sandboxes"):
            asked = json.loads(body or b"{}")
            named = asked.get("templateID", BASE_TEMPLATE)
            reference = requested_template(named, asked.get("metadata") or {})
        elif found := _IN_PATH.fullmatch(path):
            reference = unquote(found[1])
        else:
            return None
        return reference if reference.startswith(IMAGE_PREFIX) else split_reference(reference)[0]
    except (ValueError, TypeError, AttributeError, RecursionError, StopIteration, Refusal):
        return None
