"""QEMU offers no vsock without the host kernel's help, so the client runs inside the guest."""

import json
import re
from pathlib import Path

import pytest

from runner.images.agent import AGENT_COMMAND
from runner.images.emulator import emulate
from runner.images.guest import build_guest
from runner.images.layer import pack
from runner.model.spec import SweepSpec
from tests.support import require_program, tailwall_json

CLIENT = """
import json, os, socket, time
while (agent := socket.socket(socket.AF_VSOCK)).connect_ex((1, 52)):
    time.sleep(0.5)
lines = agent.makefile("rw")

def ask(**request):
    print(json.dumps(request), file=lines, flush=True)
    return json.loads(lines.readline())

ask(time=time.time_ns(), entropy="00")
for job in json.load(open("/jobs.json")):
    prepared = ask(op="prepare", id=0, seed=1, **job)
    sample = ask(op="run", at=0, round=1)
    print("RESULT", json.dumps([job["workload"], os.uname().machine, prepared, sample]))
    os.system("rm -rf /work/staged")
"""
WORKLOADS = ["spin", "chase", "sandbox", "verify", "build", "episode"]


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_arm64_image_builds_and_its_agent_passes_each_density_workload(tmp_path):
    for program in ("mmdebstrap", "qemu-system-aarch64", "mke2fs", "cpio"):
        require_program(program)
    handlers = set(Path("/proc/sys/fs/binfmt_misc").glob("*"))
    built = tailwall_json("image", "build", "--arch", "arm64")
    assert {"linux-image-cloud-arm64", "python3", "gcc-aarch64-linux-gnu"} < set(built["packages"])
    assert set(Path("/proc/sys/fs/binfmt_misc").glob("*")) == handlers

    tree = tmp_path / "client"
    tree.mkdir()
    (tree / "client.py").write_text(CLIENT)
    jobs = SweepSpec(workload=WORKLOADS).jobs()
    (tree / "jobs.json").write_text(json.dumps([job.for_guest() for job in jobs]))
    # A shell is PID 1 here: the agent ends its own descendants, and the client must not be one.
    (tree / "start.sh").write_text(f"{AGENT_COMMAND} &\npython3 /client.py\nsleep 1\n")
    pack(tree, tmp_path / "client.ext4")
    image = build_guest("arm64")
    layers = [*(layer.path for layer in image.layers), tmp_path / "client.ext4"]
    boot_args = "TAILWALL_INSMOD=/spare/vsock_loopback.ko -- /bin/sh /start.sh"
    console = emulate("arm64", image.parts[0], layers, boot_args).decode()

    results = [json.loads(found) for found in re.findall(r"^RESULT (.*)", console, re.MULTILINE)]
    assert [result[0] for result in results] == WORKLOADS, console
    for _, machine, prepared, sample in results:
        assert machine == "aarch64"
        assert "error" not in prepared
        assert sample["end"] > sample["start"]
        assert "failure" not in sample
