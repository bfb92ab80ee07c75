"""The agent's Containerfile, built with buildah on a base that is made here, with no registry."""

import hashlib
import os
import ssl
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.remote.rehearsal.firecracker_release import firecracker_folder
from tests.support import ROOT, require_program

pytestmark = [pytest.mark.full, pytest.mark.timeout(1800)]


def buildah(folder, *arguments):
    storage = ["--root", folder / "storage", "--runroot", folder / "run", "--storage-driver", "vfs"]
    command = [require_program("buildah"), *storage, *arguments]
    environment = os.environ | {"BUILDAH_ISOLATION": "chroot"}
    return subprocess.check_output(command, text=True, env=environment).strip()


def build_image(folder):
    """As `tailwall`, in that folder's storage."""
    base = folder / "base.tar"
    subprocess.run([require_program("mmdebstrap"), "--variant=apt", "trixie", base], check=True)
    container = buildah(folder, "from", "scratch")
    buildah(folder, "add", container, base, "/")
    # pip in the build has to trust what this machine trusts: a proxy, say.
    buildah(folder, "copy", container, ssl.get_default_verify_paths().cafile, "/trusted.pem")
    buildah(folder, "config", "--env", "PIP_CERT=/trusted.pem", container)
    buildah(folder, "commit", "--rm", container, "base")
    with tarfile.open(release := folder / "release.tgz", "w:gz") as archive:
        archive.add(firecracker_folder(), "release")
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        arguments = {
            "BASE": "localhost/base",
            "FIRECRACKER_URL": f"http://127.0.0.1:{server.server_port}/{release.name}",
            "FIRECRACKER_SHA256": hashlib.sha256(release.read_bytes()).hexdigest(),
        }
        flags = [f"--build-arg={name}={value}" for name, value in arguments.items()]
        recipe = ("--file", ROOT / "assets/chart/Containerfile", "--tag", "tailwall")
        try:
            buildah(folder, "build", "--pull-never", *flags, *recipe, ROOT)
        finally:
            server.shutdown()


def test_it_builds_an_agent_that_has_what_it_needs(tmp_path):
    build_image(tmp_path)
    container = buildah(tmp_path, "from", "--pull-never", "localhost/tailwall")
    assert "--profile" in buildah(tmp_path, "run", container, "tailwall", "serve", "--help")
    buildah(tmp_path, "run", container, "python3", "-c", "import aiohttp, prometheus_client")
    needed = "firecracker", "jailer", "mmdebstrap", "haproxy", "getent", "mount", "nft", "pasta"
    assert len(buildah(tmp_path, "run", container, "which", *needed).splitlines()) == len(needed)
