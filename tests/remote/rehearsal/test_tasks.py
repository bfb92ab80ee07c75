"""Tasks of three images, sent from here and run side by side in restored microVMs."""

from collections import Counter
from pathlib import Path

import pytest

from runner.store.directory import RunDirectory
from tests.images.oci.making import busybox, oci_archive
from tests.importers.tasks.making import harbor_task
from tests.support import tailwall_json

pytestmark = [pytest.mark.rehearsal, pytest.mark.full]

SIZES = {"a": (1, 192), "b": (2, 256), "c": (1, 192)}
# Right only in the task's own image and sizes, and only if the tests cannot be seen yet.
SOLUTION = """#!/bin/bash
mib=$(awk '/MemTotal/ { print ($2 > 192 * 1024 ? 256 : 192) }' /proc/meminfo)
[ ! -e /tests ] && echo "$(cat /mark) $(nproc) $mib" > answer
"""


def test_three_images_share_a_host_and_one_for_another_architecture_is_named(rehearsal_host):
    for name, (cpus, mib) in (SIZES | {"arm": (1, 192)}).items():
        arches = ["arm64" if name == "arm" else "amd64"]
        image = oci_archive(busybox(), {"mark": name.encode()}, path=f"{name}.tar", arches=arches)
        toml = f'[environment]\ndocker_image = "{image}"\ncpus = {cpus}\nmemory_mb = {mib}'
        files = {"solution/solve.sh": SOLUTION, "tests/expected": f"{name} {cpus} {mib}"}
        harbor_task(name, toml, files)
    summary = tailwall_json(
        *("sweep", "--ssh", rehearsal_host.ssh, "--backend", "firecracker", "--out", "run"),
        *("--tasks", "tasks", "--densities", 3, "--repeats", 1, "--rounds", 1),
        *("--min-fidelity", 0.75),  # One task of the four is left out.
    )
    (host,) = summary["hosts"]
    assert (summary["complete"], host["sandbox"]["boot"]) == (True, "snapshot")
    assert [each["task"] for each in host["tasks_left_out"]] == ["arm"]
    parts = RunDirectory.open(Path("run")).read().hosts[0].parts
    assert sorted(part.info.cell.density for part in parts) == [1, 3]
    for part in parts:
        rows = [row for row in part.samples.to_pylist() if not row["warmup"]]
        outcomes = Counter((row["task_id"], row["detail"], row["reward"]) for row in rows)
        assert outcomes == {(name, None, 1): 1 for name in SIZES}
        assert not part.info.placement_faults
