"""MicroVMs with a network, at the site of a small internet inside the rehearsal host."""

import json
import re
import shlex
import shutil
from contextlib import chdir, contextmanager
from pathlib import Path, PurePosixPath

import pytest

from bench.serving import KEY, listening
from runner.remote.installation import send_files
from tests.network.internet import make_certificates
from tests.network.material import downloading_task
from tests.network.servers import PRIVATE, PUBLIC, SITE
from tests.network.serving import Sandbox
from tests.remote.rehearsal.test_serve import FOLDER as EXTRA
from tests.remote.rehearsal.test_serve import forwarded, host  # noqa: F401
from tests.serve.harbor_jobs import rewards, run_job
from tests.support import ROOT, wait_until

pytestmark = [pytest.mark.rehearsal, pytest.mark.full, pytest.mark.timeout(3600)]

A, B, ALL = "http://a.test", "http://b.test", "0.0.0.0/0"
TRACES = """ip -brief link | cut -d ' ' -f 1 | cut -d @ -f 1; nft list ruleset
cat /proc/sys/net/ipv4/ip_forward; grep -c 'nsfs.*tailwall\\|tailwall.*nsfs' /proc/mounts
pgrep -l 'firecracker|pasta|nginx'; ls -l /proc/*/fd 2>&- | grep -c 'net:\\['"""


class Site:
    def __init__(self, machine, folder, holder):
        self.machine, self.folder, self._holder = machine, folder, holder
        self._enter = f"cd {folder} && exec {shlex.join(json.loads(holder.stdout.readline()))}"

    def ask(self, line):
        self._holder.stdin.write(f"{line}\n")
        self._holder.stdin.flush()
        return json.loads(self._holder.stdout.readline())

    def script(self, script):
        return f"{self._enter} bash -c {shlex.quote(script)}"

    def run(self, script, **options):
        return self.machine.run(self.script(script), **options).stdout

    def tailwall(self, *arguments):
        return self.run(self.machine.runner.command(*map(str, arguments)))

    def python(self, *arguments):
        runner = self.machine.runner
        settings = f"PYTHONPATH={runner.code}", f"TAILWALL_CACHE={runner.cache}"
        return self.run(shlex.join(["env", *settings, str(runner.python), *arguments]))

    def traces(self):
        return self.run(TRACES, expect=None).split()

    @contextmanager
    def agent(self, *flags):
        """Yields its address here. Its pid is in the file `pid` there."""
        words = "serve", "--listen", "127.0.0.1:0", "--template", "tasks", *map(str, flags)
        command = self.machine.runner.command(*words)
        command = command.replace("PYTHONPATH=", f"PYTHONPATH={EXTRA}/extra:")
        script = f"echo $$ >pid; export TAILWALL_API_KEY={KEY}; exec {command} 2>&1"
        with self.machine.start(self.script(script)) as process:
            try:
                port = self.ask(f"relay {listening(process).url.rpartition(':')[2]}")
                with forwarded(self.machine, port) as url:
                    yield url
            finally:
                if process.poll() is None:
                    self.run("kill -INT $(cat pid)", expect=None)


@pytest.fixture(scope="module")
def site(host, tmp_path_factory):  # noqa: F811
    """Its folder has the same path on both machines. The task installs a small package, since
    everything runs two emulations deep."""
    folder = tmp_path_factory.mktemp("site")
    make_certificates(folder)
    with chdir(folder):
        downloading_task(folder, "tree", trusts_servers=True)
    shutil.copytree(ROOT / "tests/network", folder / "tests/network")
    shutil.copy(Path(__file__).with_name("adoption_probe.py"), folder)
    send_files(host.shell, {each.name: each for each in folder.iterdir()}, PurePosixPath(folder))
    holding = (
        f"PYTHONPATH={folder}:{host.runner.code} {host.runner.python} -m tests.network.on_host"
    )
    with host.start(f"cd {folder}; {holding} {folder}") as holder:
        yield Site(host, folder, holder)
    host.run(f"rm -r {folder}")


UNTOUCHED = ["lo", "eth0", "0", "0", "0"]


def test_policies_hold_and_nothing_is_left_after_a_kill(site):
    site.run("echo 0 >/proc/sys/net/ipv4/ip_forward; echo the host >hello")
    assert site.traces() == UNTOUCHED
    own_server = site.machine.start(site.script("python3 -um http.server 8000 & read; kill $!"))
    with own_server, site.agent("--max-resident", 2, "--pool", 0, "--create-wait", 120) as url:
        assert site.run(f"curl -s {SITE}:8000/hello") == "the host\n"
        with Sandbox(url, templateID="installs") as one, Sandbox(url) as other:
            assert one.reached("https://a.test", PUBLIC) == ["https://a.test", PUBLIC]
            other.run("mkdir w; cd w; echo hi >hello; python3 -m http.server 80 >log 2>&1 &")
            wait_until(lambda: "up" in other.run("bash -c ': <>/dev/tcp/198.18.0.6/80' && echo up"))
            closed = [PRIVATE, "private.test", f"{SITE}:8000", "198.18.0.9:8000", "198.18.0.1"]
            assert one.reached(*closed, "198.19.0.1", "198.19.0.2", "198.18.0.5") == []
            one.set_network(denyOut=[ALL], allowOut=["a.test"])
            assert one.reached(A, "https://a.test", B) == [A, "https://a.test"]
            rules = site.run("nsenter --net=/run/tailwall/network nft list ruleset")
            assert re.search(r"ip daddr {.* 169.254.0.0/16,.*} goto refuse", rules)
            assert "jump link" in rules
        tracked = "nsenter --net=/run/tailwall/network grep -c mark=[1-9] /proc/net/nf_conntrack"
        wait_until(lambda: site.run(tracked, expect=None) == "0\n")
        both = [Sandbox(url, templateID="installs") for _ in range(2)]
        assert [each.reached(B) for each in both] == [[B], [B]]
        site.run("kill -9 $(cat pid)")
        assert "tailwall0" in site.traces()
    site.tailwall("cleanup")
    wait_until(lambda: site.traces() == UNTOUCHED)


def test_a_microvms_link_and_policy_outlive_their_agent(site):
    record = site.python("adoption_probe.py", "leave")
    expected = [["a.test"], ["a.test", "b.test"]]
    assert json.loads(site.python("adoption_probe.py", "adopt", record)) == expected
    # As in a new container. The link goes first, since the kernel removes it with its namespace.
    site.run("ip link delete tailwall0 && umount /run/tailwall/network")
    assert json.loads(site.python("adoption_probe.py", "adopt", record)) == expected
    assert "removed the link tailwall0" in site.tailwall("cleanup")
    wait_until(lambda: site.traces() == UNTOUCHED)


def test_a_user_without_root_gives_processes_a_network(site):
    runner = site.machine.runner
    site.run(f"mkdir -m 777 own; chmod a+rx {' '.join(map(str, [*site.folder.parents][:-2]))} .")
    settings = f"PYTHONPATH={runner.code}", "TAILWALL_CACHE=cache", "TAILWALL_LOCK=lock"
    as_admin = "setpriv", "--reuid=admin", "--regid=admin", "--clear-groups", "env", *settings
    command = f'[ "$(id -u)" != 0 ] && curl -fs https://a.test/hello && ! curl -fs {PRIVATE}/hello'
    sweep = ["sweep", "--local", "--backend", "process", "--command", command, "--json"]
    sweep += ["--densities", "1", "--repeats", "1", "--rounds", "1"]
    for mode in ("live", "recorded"):
        words = [*as_admin, str(runner.python), "-m", "runner", *sweep, "--network", mode]
        (cell,) = json.loads(site.run(f"cd own; HOME=$PWD {shlex.join(words)}"))["cells"]
        assert (cell["samples"], cell["failures"]) == (1, 0)


def test_the_real_task_earns_1_in_check_and_in_a_steady_sweep_with_the_servers_off(site):
    task = "--tasks", "tasks", "--backend", "firecracker"
    checked = json.loads(site.tailwall("check", *task, "--json"))
    assert [row["reward"] for row in checked["episodes"]] == [0, 1]
    site.ask("switch_off")
    try:
        steady = "--think-time", 5, "--densities", 2, "--repeats", 1, "--time-allowance", 240
        summary = json.loads(site.tailwall("sweep", "--local", *task, *steady, "--json"))
    finally:
        site.ask("switch_on")
    cells = [(c["density"], c["steady"], c["failures"], c["mean_reward"]) for c in summary["cells"]]
    assert cells == [(1, True, 0, 1), (2, True, 0, 1)]
    (found,) = summary["hosts"]
    assert (found["sandbox"]["boot"], found["proxy"]["missed"]) == ("snapshot", 0)
    print(found["downloads"], found["proxy"])


def test_the_real_task_earns_1_under_harbor(site):
    with site.agent("--max-resident", 1, "--pool", 1) as url:
        trials = run_job(url, site.folder / "tasks", "--ek", "prebuilt_template_id=by-task")
    assert rewards(trials) == [1]
