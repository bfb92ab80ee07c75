"""The work on templates' images that `Workers` runs, each job in a process of its own."""

import json
from pathlib import Path

from runner.images.architecture import architecture
from runner.images.oci import registry
from runner.images.oci.derived import SETTINGS, derive_image, write_as_layer
from runner.images.oci.prepare import cache_image, unpacked
from runner.model.sandbox_spec import SHORT_HASH
from runner.serve.disk_cache import draft_folder
from runner.serve.template_store import TemplateStore
from runner.serve.workers import tell


def pull(reference: str, sha256: str, login: Path | None) -> None:
    tell(f"Fetching the image {reference}.")
    cache_image(sha256, reference, lambda scratch: registry.pull(reference, sha256, scratch, login))


def fetch(store: TemplateStore, image: str) -> None:
    """Caches the image, if another host has shared it."""
    if settings := store.read(_key("settings", image)):
        tell(f"Fetching the built image from {store.address}.")
        with draft_folder() as folder:
            if store.get(_key("image", image), folder / "layer"):
                derive_image(image, "", folder / "layer", json.loads(settings))


def share(store: TemplateStore, image: str, uploads: list[Path]) -> None:
    """Stores the image, unless it is there. Its settings go last, and show that it is whole. With
    the uploads, a host of another architecture can build it for itself."""
    if store.read(_key("settings", image)):
        return
    tell(f"Sharing the image through {store.address}.")
    for upload in filter(Path.exists, uploads):
        store.put(upload.name, upload)
    with draft_folder() as folder:
        write_as_layer(image, folder / "layer")
        store.put(_key("image", image), folder / "layer")
    store.write(_key("settings", image), (unpacked(image) / SETTINGS).read_bytes())


def _key(kind: str, image: str) -> str:
    return f"{kind}-{architecture()}-{image[:SHORT_HASH]}"
