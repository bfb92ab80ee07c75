"""The chart's pods under a real kubelet, containerd and CoreDNS in the rehearsal host."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import pytest

from bench.running_fleet import free_port
from bench.serving import KEY
from runner.model.profile import HostProfile, Profile
from runner.remote.installation import send_files
from tests.remote.rehearsal.test_serve import MICROVMS
from tests.serve.clients import run_sdk_in, with_key
from tests.serve.kubernetes import cluster_in, kubeconfig
from tests.serve.test_image import build_image, buildah
from tests.serve.tls import DOMAIN, domain_at, make_certificate
from tests.support import ROOT, require_program, wait_until

pytestmark = [pytest.mark.rehearsal, pytest.mark.full, pytest.mark.timeout(3000)]

NODE = PurePosixPath("/opt/node")
GATEWAY = "10.88.0.1"
# This is mounted as Bottlerocket mounts /var.
JAIL_BASE = "/opt/local"
CONTAINERD = f"""version = 2
root = "{NODE}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni = {{bin_dir = "{NODE}/usr/lib/cni", conf_dir = "{NODE}/net"}}
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}],
}
COREFILE = f""".:53 {{
    bind {GATEWAY}
    kubernetes cluster.local {{
        kubeconfig {NODE}/kubeconfig x
    }}
}}
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "clusterDNS": [GATEWAY],
    "clusterDomain": "cluster.local",
    "enableServer": False,
    "makeIPTablesUtilChains": False,
    "runtimeRequestTimeout": "10m",
}
START = f"""export PATH=$PATH:{NODE}/usr/bin:{NODE}/usr/sbin
unit="systemd-run -E PATH --property=Delegate=yes --collect --unit"
modprobe overlay
mkdir -p {JAIL_BASE} && mount --bind -o nodev,nosuid,noexec {JAIL_BASE} {JAIL_BASE}
# The rehearsal host has no network with which to build the guest image again.
mkdir -p {JAIL_BASE}/tailwall/cache/images
cp -a /var/lib/tailwall/cache/images/{{kernel,root}}-* {JAIL_BASE}/tailwall/cache/images
ip address add {GATEWAY}/32 dev lo
$unit coredns {NODE}/coredns -conf {NODE}/Corefile
$unit containerd {NODE}/usr/bin/containerd --config {NODE}/containerd.toml
until ctr version; do sleep 1; done
for image in pause tailwall; do ctr -n k8s.io images import {NODE}/$image.tar; done
$unit kubelet {NODE}/kubelet --config {NODE}/kubelet.json --kubeconfig {NODE}/kubeconfig \\
    --root-dir {NODE}/pods --node-labels node.kubernetes.io/instance-type=rehearsal"""


def node_files(folder):
    (node := folder / "node").mkdir()
    build_image(folder)
    pause = buildah(folder, "from", "scratch")
    buildah(folder, "copy", pause, require_program("busybox"), "/sleep")
    buildah(folder, "config", "--entrypoint", '["/sleep", "86400"]', pause)
    buildah(folder, "commit", "--rm", pause, "pause")
    for name in ("pause", "tailwall"):
        buildah(folder, "push", name, f"docker-archive:{node}/{name}.tar:localhost/{name}:1")
    packages = "containerd", "runc", "containernetworking-plugins"
    subprocess.run(["apt-get", "download", *packages], cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, node], check=True)
    for program in ("kubelet", "coredns"):
        shutil.copy(require_program(program), node)
    (node / "net").mkdir()
    for name, text in {
        "containerd.toml": CONTAINERD,
        "net/pods.conflist": json.dumps(NETWORK),
        "Corefile": COREFILE,
        "kubelet.json": json.dumps(KUBELET),
        "kubeconfig": kubeconfig("https://127.0.0.1:6443"),
    }.items():
        (node / name).write_text(text)
    return node


def values_for(host):
    model = host.run("sed -n 's/^model name.*: //p' /proc/cpuinfo").stdout.splitlines()[0]
    settings = {"backend": "firecracker", "mem_mib": 192}
    limits = {"max_resident": 2, "pool": 1}
    entry = HostProfile(
        figures="emulated", cpu_model=model, cores=4, placement="B", settings=settings, **limits
    )
    profile = Profile(hosts={"rehearsal": entry}).toml()
    return {
        "image": "localhost/tailwall:1",
        "instanceTypes": ["rehearsal"],
        "profile": profile,
        "domain": DOMAIN,
        "tls": {"secretName": "tls", "caKey": "ca.crt"},
        "jailBase": JAIL_BASE,
    }


@pytest.fixture
def host(rehearsal_host, tmp_path):
    """Rebooted afterwards, since a kubelet changes cgroups and kernel settings."""
    rehearsal_host.shell.become_root()
    send_files(rehearsal_host.shell, {NODE.name: node_files(tmp_path)}, NODE.parent)
    yield rehearsal_host
    rehearsal_host.run("sync")
    rehearsal_host.cut_power()
    rehearsal_host.machine.wait_until_ready()


@contextmanager
def forwarding(host, *route):
    with subprocess.Popen(["ssh", "-F", host.machine.ssh_config, "-N", *route, host.ssh]) as tunnel:
        try:
            yield
        finally:
            tunnel.terminate()


def soon(condition, seconds):
    return wait_until(lambda: time.sleep(3) or condition(), seconds)


@pytest.fixture
def cluster(host, tmp_path):
    with cluster_in(tmp_path) as cluster, forwarding(host, "-R", f"6443:127.0.0.1:{cluster.port}"):
        host.run(START)
        soon(lambda: cluster.get("nodes"), 300)
        cluster.run("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
        yield cluster
        print(host.run("tail -n 40 /var/log/pods/*/*/*.log", expect=None).stdout)
        host.run("systemctl stop kubelet containerd coredns", None)


def ready_proxies(cluster):
    slices = cluster.get("endpointslices")
    return [
        endpoint["addresses"][0]
        for each in slices
        if each["metadata"]["labels"]["kubernetes.io/service-name"] == "tailwall"
        for endpoint in each["endpoints"] or []
        if endpoint["conditions"]["ready"]
    ]


@contextmanager
def through(host, proxy, folder):
    """Yields the environment in which the fleet's domain leads to this proxy's pod."""
    port = free_port()
    with (
        forwarding(host, "-L", f"127.0.0.1:{port}:{proxy}:49800"),
        domain_at(port, folder) as environment,
    ):
        soon(lambda: call(environment, "/health").returncode == 0, 300)
        yield with_key(environment)


def call(environment, path, *more):
    command = ["curl", "-sf", f"-HX-API-Key:{KEY}", *more, f"https://api.{DOMAIN}{path}"]
    trusting = with_key(environment | {"CURL_CA_BUNDLE": environment["SSL_CERT_FILE"]})
    return subprocess.run(command, env=trusting, capture_output=True, text=True)


def test_the_pods_serve_a_pinned_microvm_through_a_proxy_upgrade_and_a_drain(
    host, cluster, tmp_path
):
    chain, key = make_certificate(tmp_path)
    secret = "kubectl", "create", "secret", "generic"
    cluster.run(*secret, "tailwall", f"--from-literal=api-key={KEY}")
    files = f"tls.crt={chain}", f"tls.key={key}", "ca.crt"
    cluster.run(*secret, "tls", *(f"--from-file={file}" for file in files))
    Path("values.json").write_text(json.dumps(values_for(host)))
    release = "tailwall", ROOT / "assets/chart", "-f", "values.json"
    cluster.run("helm", "install", *release)
    soon(lambda: len(cluster.get("pods")) == 3, 120)
    cluster.run("kubectl", "wait", "--for=condition=Ready", "pod", "--all", "--timeout=900s")
    soon(lambda: len(ready_proxies(cluster)) == 2, 60)
    first = ready_proxies(cluster)

    with through(host, first[0], tmp_path) as environment:
        assert run_sdk_in(environment, "current", "sync", "users") == ["users"]
        made = json.loads(call(environment, "/sandboxes", '-d{"timeout": 3000}').stdout)
    kept = f"/sandboxes/{made['sandboxID']}"
    _, seccomp, jail, cpus = host.run(MICROVMS).stdout.splitlines()[0].split()
    assert (seccomp, jail) == ("2", "jailed") and cpus.isdigit()
    assert "nodev" in host.run(f"findmnt -no OPTIONS {JAIL_BASE}").stdout

    cluster.run("helm", "upgrade", *release, "--set", "proxy.podAnnotations.changed=yes")
    cluster.run("kubectl", "rollout", "status", "deployment/tailwall-proxy", "--timeout=600s")
    soon(lambda: len(cluster.get("pods")) == 3, 300)
    second = ready_proxies(cluster)
    assert len(second) == 2 and not set(first) & set(second)

    with through(host, second[0], tmp_path) as environment:
        cluster.run("kubectl", "delete", "daemonset", "tailwall", "--wait=false")
        soon(lambda: call(environment, "/health").returncode, 120)
        assert call(environment, "/sandboxes", "-d{}").returncode
        assert json.loads(call(environment, kept).stdout)["state"] == "running"
        call(environment, kept, "-XDELETE").check_returncode()
    cluster.run("helm", "uninstall", "tailwall")
    soon(lambda: not cluster.get("pods"), 420)
    assert host.run("pgrep -x firecracker; ls -d /sys/fs/cgroup/tailwall", expect=None).stdout == ""
