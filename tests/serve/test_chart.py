"""What `recommend` writes, given to Helm, a real API server and systemd."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from bench.running_fleet import FLEET_KEY, LoopbackFleet, free_port
from bench.serving import KEY
from runner.cli.main import app
from runner.serve.settings import Waits
from tests.report.runs import stored
from tests.serve.kubernetes import cluster_in
from tests.serve.test_recommend import M8G, M8I, metal
from tests.serve.tls import DOMAIN, make_certificate
from tests.support import require_program, tailwall, wait_until

pytestmark = pytest.mark.slow

INSTALL = ("tailwall", "fleet/chart", "-f", "fleet/values.yaml", "--set", "image=example/agent:1")
INSTALL += ("--set", "encryptedNetwork=true", "--set", "hostPaths={/srv/my tasks}")
PRODUCTION = ("--set", "domain=sandboxes.test,tls.secretName=tls,tls.caKey=ca.crt,jailBase=/local")
PRODUCTION += ("--set", "priorityClassName=high,podAnnotations.a=b,service.annotations.c=d")
PRODUCTION += ("--set", "templateStore=s3://bucket/templates,encryptedNetwork=false")


@pytest.fixture(autouse=True)
def written():
    stored(Path("a run's {{name}}"), metal(), metal("m8g", instance_type=M8G))
    tailwall("recommend", "a run's {{name}}", "--out", "fleet")


def test_the_chart_puts_an_agent_on_each_measured_type_of_node(tmp_path):
    from typer.main import get_command

    with cluster_in(tmp_path) as cluster:
        for name, kind in {"intel": M8I, "arm": M8G, "gpu": "p5.48xlarge"}.items():
            labels = {"node.kubernetes.io/instance-type": kind}
            node = {"kind": "Node", "metadata": {"name": name, "labels": labels}}
            cluster.create({"apiVersion": "v1", **node})
        cluster.run("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
        cluster.run("kubectl", "taint", "node", "arm", "tailwall/sandboxes=:NoSchedule")
        rendered = cluster.run("helm", "template", *INSTALL).stdout
        strictly = ("apply", "--dry-run=server", "--validate=strict", "-f", "-")
        cluster.run("kubectl", *strictly, input=rendered)
        cluster.run(
            "kubectl",
            *strictly,
            input=cluster.run("helm", "template", *INSTALL, *PRODUCTION).stdout,
        )
        cluster.run("helm", "install", *INSTALL)
        wait_until(lambda: len(cluster.get("pods")) == 4, 120)
        proxies, pods = (
            [pod for pod in cluster.get("pods") if name in pod["metadata"]["labels"].values()]
            for name in ("tailwall-proxy", "tailwall")
        )
        pods = [pod for pod in pods if pod not in proxies]
        key = ("kubectl", "get", "secret", "tailwall-fleet", "-o", "jsonpath={.data.fleet-key}")
        first_key = cluster.run(*key).stdout
        cluster.run("helm", "upgrade", *INSTALL, *PRODUCTION, "--set", "priorityClassName=")
        assert cluster.run(*key).stdout == first_key != ""
        assert len(cluster.get("poddisruptionbudgets")) == 2
        (profile,) = (each for each in cluster.get("configmaps") if "profile.toml" in each["data"])
        services = {each["metadata"]["name"]: each["spec"] for each in cluster.get("services")}

    def node_of(pod):
        terms = pod["spec"]["affinity"]["nodeAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]
        return terms["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]

    assert {node_of(pod) for pod in pods} == {"intel", "arm"}
    assert profile["data"]["profile.toml"].strip() == Path("fleet/profile.toml").read_text().strip()
    for name, behind in {
        "tailwall": proxies,
        "tailwall-hosts": pods,
        "tailwall-fleet": pods,
    }.items():
        selector = services[name]["selector"].items()
        assert [p for p in proxies + pods if selector <= p["metadata"]["labels"].items()] == behind
    assert services["tailwall-fleet"]["publishNotReadyAddresses"]
    command, *flags = pods[0]["spec"]["containers"][0]["args"]
    parsed = get_command(app).commands[command].make_context(command, flags).params
    assert parsed["encrypted_network"] and parsed["tls_cert"] is None
    assert parsed["fleet"] == "tailwall-fleet.default.svc.cluster.local"
    assert {"path": "/srv/my tasks", "type": ""} in [
        v.get("hostPath") for v in pods[0]["spec"]["volumes"]
    ]
    assert (
        Waits().drain == float(parsed["drain"]) < pods[0]["spec"]["terminationGracePeriodSeconds"]
    )


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ("image=", "Give the agent's image"),
        ("instanceTypes=null", "must not run on every node"),
        ("encryptedNetwork=false", "speaks plain HTTP"),
        ("tls.secretName=tls", "Give domain"),
        ("autoscaling.prometheus=http://p.test,autoscaling.maxHosts=0", "the most hosts"),
        ("drainSecs=5", "drainSecs"),
    ],
)
def test_values_that_cannot_work_are_named(values, reason):
    command = [require_program("helm"), "template", *INSTALL, "--set", values]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode and reason in result.stderr


@pytest.mark.full
def test_the_charts_proxy_finds_agents_by_name_and_takes_a_new_certificate(bubblewrap, tmp_path):
    """The pod's own script and configuration, with a hosts file as the cluster's DNS."""
    chain, key = make_certificate(tmp_path)
    (renewal := tmp_path / "renewal").mkdir()
    for name in ("ca.crt", "ca.key"):
        shutil.copy(tmp_path / name, renewal)
    tls = "--tls-cert", chain, "--tls-key", key, "--tls-ca", tmp_path / "ca.crt", "--domain", DOMAIN
    with LoopbackFleet(tmp_path, *tls) as fleet:
        fleet.add_agents([1, 1])
        (hosts := Path("hosts")).write_text("127.0.1.1 agents.test\n")
        own = {"LISTEN": f"127.0.0.1:{(port := free_port())}", "FLEET_KEY": FLEET_KEY}
        own |= {"TLS_CERT": chain, "TLS_CA": tmp_path / "ca.crt", "DOMAIN": DOMAIN, "LINGER_S": 0}
        environment = os.environ | {f"TAILWALL_{key}": str(value) for key, value in own.items()}
        environment |= {"PATH": f"{os.environ['PATH']}:/usr/sbin", "TMPDIR": str(tmp_path)}
        script = f"fleet/chart/proxy.sh fleet/chart/haproxy.cfg agents.test {fleet.addresses[0][1]}"
        command = [
            "unshare",
            "-rm",
            "sh",
            "-c",
            f"mount --bind hosts /etc/hosts; exec bash {script}",
        ]
        process = fleet.enter_context(subprocess.Popen(command, env=environment))
        fleet.callback(process.terminate)

        def curl(path, *more):
            where = "--connect-to", f"::127.0.0.1:{port}", f"https://api.{DOMAIN}{path}"
            command = ["curl", "-sv", "--noproxy", "*", "--cacert", "ca.crt", *where, *more]
            return subprocess.run(command, capture_output=True, text=True)

        wait_until(lambda: "HTTP/1.1 200" in curl("/proxy/ready").stderr)
        made = [json.loads(curl("/sandboxes", "-d{}", f"-HX-API-Key:{KEY}").stdout) for _ in "ab"]
        assert {fleet.host_of(each["sandboxID"]) for each in made} == {0, 1}
        for new, old in zip(make_certificate(renewal, "renewed"), (chain, key), strict=True):
            new.replace(old)
        wait_until(lambda: "CN=renewed" in curl("/health").stderr)
        hosts.write_text("127.0.1.2 agents.test\n")
        fleet.agents[0].process.kill()
        wait_until(lambda: "HTTP/1.1 200" in curl("/health").stderr)
        made.sort(key=lambda each: each["sandboxID"])
        found = curl(f"/sandboxes/{made[1]['sandboxID']}", f"-HX-API-Key:{KEY}").stdout
        assert json.loads(found)["domain"] == DOMAIN
        process.terminate()
        assert process.wait(60) == 0


@pytest.mark.full
def test_autoscaling_asks_for_one_host_for_each_placeholder(tmp_path):
    scaled = (
        "--set",
        "autoscaling.prometheus=http://p.test",
        "--show-only",
        "templates/autoscaling.yaml",
    )
    rendered = subprocess.check_output([require_program("helm"), "template", *INSTALL, *scaled])
    placeholders, scaler = yaml.safe_load_all(rendered)
    assert scaler["spec"]["maxReplicaCount"] == 128
    with cluster_in(tmp_path) as cluster:
        for name in ("a", "b"):
            labels = {"node.kubernetes.io/instance-type": M8I, "kubernetes.io/hostname": name}
            node = {"kind": "Node", "metadata": {"name": name, "labels": labels}}
            cluster.create({"apiVersion": "v1", **node, "status": {"allocatable": {"pods": "9"}}})
        cluster.run("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
        cluster.create(placeholders)
        cluster.run("kubectl", "scale", "--replicas=3", "deployment/tailwall-placeholder")
        wait_until(lambda: sum("conditions" in pod["status"] for pod in cluster.get("pods")) == 3)
        nodes = sorted(pod["spec"].get("nodeName", "") for pod in cluster.get("pods"))
    assert nodes == ["", "a", "b"]

    series = [("seats_wanted", "a", 150), ("seats_wanted", "b", 100)]
    series += [("sandboxes_resident_limit", "a", 150), ("sandboxes_resident_limit", "b", 50)]
    inputs = [
        {"series": f'tailwall_{name}{{job="tailwall",instance="{host}"}}', "values": str(value)}
        for name, host, value in series
    ]
    query = scaler["spec"]["triggers"][0]["metadata"]["query"]
    expected = {"expr": query, "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": 2.5}]}
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [expected]}
    Path("query.yaml").write_text(json.dumps({"tests": [case]}))
    subprocess.run([require_program("promtool"), "test", "rules", "query.yaml"], check=True)


@pytest.mark.full
def test_keda_and_karpenter_define_every_field_that_autoscaling_uses(shared_data, tmp_path):
    if not (shared_data / "crds").is_dir():
        pytest.skip("../shared/data/crds lacks the CRDs of NodePool and ScaledObject")
    scaled = *INSTALL, "--set", "autoscaling.prometheus=http://p.test"
    strictly = "kubectl", "create", "--validate=strict", "-f", "-"
    pool = Path("fleet/nodepool.yaml").read_text()
    with cluster_in(tmp_path) as cluster:
        cluster.run("kubectl", "create", "-f", shared_data / "crds")
        cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        misspelt = pool.replace("consolidateAfter", "consolidateAftre")
        assert "consolidateAftre" in cluster.run(*strictly, input=misspelt, expect=1).stderr
        cluster.run(*strictly, input=pool)
        cluster.run(*strictly, input=cluster.run("helm", "template", *scaled).stdout)
        (stored_pool,), (scaler,) = cluster.get("nodepools"), cluster.get("scaledobjects")
        targets = [each["metadata"]["name"] for each in cluster.get("deployments")]
    # Karpenter's defaults would end a node after 30 days, or cut a drain short.
    assert stored_pool["spec"]["template"]["spec"]["expireAfter"] == "Never"
    assert "terminationGracePeriod" not in stored_pool["spec"]["template"]["spec"]
    assert scaler["spec"]["scaleTargetRef"]["name"] in targets


def test_systemd_accepts_the_unit():
    command = [require_program("systemd-analyze"), "verify", "fleet/tailwall.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    unit = Path("fleet/tailwall.service").read_text()
    assert int(unit.partition("TimeoutStopSec=")[2].split()[0]) > Waits().drain
