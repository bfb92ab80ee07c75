import asyncio
import json
import os
import shutil
from pathlib import Path

import pytest
from yarl import URL

from bench.serving import KEY, on_base
from runner.images.oci.prepare import unpacked
from runner.serve.template_names import template_key
from tests.images.oci.making import HardLink, Link, tar
from tests.importers.tasks.making import quick_task
from tests.serve.conftest import until
from tests.serve.registries import push, running_registry, system

RANDOM = "cat /proc/sys/kernel/random/uuid >/made"


def step(kind, *args, **more):
    return {"type": kind, "args": args, **more}


def copy(source, target, entries, *args):
    return step("COPY", source, target, *args, archive=tar(entries))


def from_scratch(*steps):
    return {"fromImage": "scratch", "steps": [copy(".", "/", system()), *steps]}


async def output(client, template, script, **body):
    sandbox = await client.create(templateID=template, **body)
    result = await client.run(sandbox, f"({script}) 2>&1")
    await client.kill(sandbox)
    return result.stdout.decode()


def log_of(told):
    return [entry["message"] for entry in told["logEntries"]]


async def test_steps_mean_what_they_do_in_a_dockerfile(agent):
    tree = {"src": None, "src/a": b"1", "src/in/b": b"2", "src/l": Link("a")}
    recipe = from_scratch(
        step("ENV", "APP", "/app", "ODD", 'a"b`c` $(d) \\n $$'),
        step("ENV", "PATH", "${APP}/bin:$PATH"),
        step("WORKDIR", "$APP"),
        copy("src", "tree", tree | {"src/h": HardLink("src/a")}),
        copy("src/a", "renamed", {"src/a": b"3"}, "", "0640"),
        copy("src/a", "/etc", {"src/a": b"4"}),
        copy("*.py", "many", {"x.py": b"5", "y.py": b"6"}),
        step("USER", "ada"),
        step("RUN", "echo $HOME >home; chown ada home; ln home twin; rm /bin/vi; sleep 600 &"),
    )
    async with agent() as (client, *_):
        await client.build("first", recipe, memoryMB=200)
        asked = 'pwd; echo "$ODD" ${PATH%%:*}; cat tree/[ahl] tree/in/b renamed /etc/a many/* home;'
        asked += (
            "stat -c '%a %h' renamed twin; echo $USER; test -e /bin/vi || pidof sleep || echo gone"
        )
        assert (await output(client, "first", asked)).splitlines() == [
            *("/app", 'a"b`c` $(d) \\n $$ /app/bin', "11123456/home/ada"),
            *("640 1", "644 2", "ada", "gone"),
        ]
        replace = step("RUN", "rm -r tree; mkdir tree; echo new >tree/c; echo changed >renamed")
        await client.build("second", {"fromTemplate": "first", "steps": [replace]})
        assert await output(client, "second", "ls tree; cat renamed") == "c\nchanged\n"
        assert await output(client, "first", "cat renamed") == "3"
        assert (await client.ask_create(templateID="first"))[1]["memoryMB"] == 200


async def test_a_failed_build_says_why_and_leaves_the_tag_where_it_was(agent):
    async with agent() as (client, *_):
        await client.build("t", on_base("echo good >/made"))
        path = await client.begin_build("t", on_base("true", "seq 20000; printf 'no luck'; exit 3"))
        told = await client.end_of_build(path)
        assert (told["status"], told["reason"]["step"]) == ("error", "2")
        assert "exit status 3" in told["reason"]["message"]
        assert told["reason"]["message"].endswith("20000\nno luck")
        _, end = await client.control("GET", f"{path}/status?logsOffset=10000")
        assert "cut after 10,000 lines" in log_of(end)[0]
        _, last = await client.control("GET", f"{path}/logs?direction=backward&limit=1")
        assert last["logs"][0]["level"] == "error"
        assert await output(client, "t", "cat /made") == "good\n"


async def test_requests_for_one_content_make_one_build_which_survives_a_restart(agent):
    async with agent() as (client, *_):
        recipe = on_base(f"echo running; {RANDOM}")
        sizes = {"a:small": 200, "a:large": 300, "b": 200}
        builds = await asyncio.gather(
            *(client.build(n, recipe, memoryMB=m) for n, m in sizes.items())
        )
        assert all("running" in log_of(each) for each in builds)
        (made,) = {await output(client, name, "cat /made") for name in sizes}
    async with agent() as (client, *_):
        assert await output(client, f"a:{builds[0]['buildID']}", "cat /made") == made
        assert "running" not in log_of(await client.build("c", recipe))

        status, body = await client.ask_create(templateID="a")
        assert (status, "does not exist" in body["message"]) == (404, True)
        assert (await client.control("GET", "/templates/aliases/a"))[1]["templateID"] == "a"
        await client.control("POST", "/templates/tags", {"target": "a:large", "tags": ["default"]})
        await client.control("DELETE", "/templates/tags", {"name": "a", "tags": ["small"]})
        _, tags = await client.control("GET", "/templates/a/tags")
        assert [each["tag"] for each in tags] == ["large", "default"]
        assert (await client.ask_create(templateID="a"))[1]["memoryMB"] == 300
        assert (await client.control("DELETE", "/templates/a"))[0] == 204
        for path in ("/templates/aliases/a", "/templates/a/tags"):
            assert (await client.control("GET", path))[0] == 404


@pytest.mark.full
async def test_a_forced_build_runs_again_and_is_what_later_ones_reuse(agent):
    async with agent() as (client, *_):
        made = []
        for force in (False, True, False):
            await client.build("t", on_base(RANDOM) | {"force": force})
            made.append(await output(client, "t", "cat /made"))
        assert made[0] != made[1] == made[2]


@pytest.mark.slow
async def test_a_build_waits_for_a_seat_and_a_restart_takes_it_up_again(agent):
    async with agent(max_resident=1) as (client, host, *_):
        await client.create()
        path = await client.begin_build("t", on_base("echo done >/made"))
        await until(lambda: host.resident.queued)
    async with agent() as (client, *_):
        assert (await client.end_of_build(path))["status"] == "ready"
        assert await output(client, "t", "cat /made") == "done\n"


@pytest.mark.full
async def test_a_drain_lets_a_build_finish_and_starts_no_other(agent):
    async with agent(max_resident=1) as (client, host, *_):
        sandbox, path = await client.create(), await client.begin_build("t", on_base("true"))
        await until(lambda: host.resident.queued)
        drain = asyncio.create_task(host.drain(asyncio.Event()))
        with pytest.raises(RuntimeError, match="draining"):
            await client.begin_build("u", on_base())
        await client.kill(sandbox)
        await drain
        assert (await client.control("GET", f"{path}/status"))[1]["status"] == "ready"


async def test_a_builds_commands_are_confined_limited_and_unlisted(agent, tmp_path):
    (secret := tmp_path / "secret").write_text("the host's")
    look = f"ls {secret} /dev/.changes/../../{secret}; env; touch /usr/mine /dev/.changes/mine"
    async with agent(builds=1) as (client, host, *_):
        waiting = "until [ -e /go ]; do sleep 0.01; done"
        paths = [await client.begin_build(n, on_base(f"{waiting}; {look} #{n}")) for n in "ab"]
        for _ in paths:
            (sandbox,) = await until(lambda: [*host.sandboxes.values()])
            await until(lambda: host.busy.admitted)
            assert (host.resident.admitted, await client.control("GET", "/sandboxes")) == (
                1,
                (200, []),
            )
            headers = {"E2b-Sandbox-Id": sandbox.id, "X-Access-Token": sandbox.token}
            await client.run(headers, "touch /go")
            await until(lambda sandbox=sandbox: sandbox.id not in host.sandboxes)
        log = "\n".join(log_of(await client.end_of_build(paths[0])))
        assert (log.count("No such file"), log.count("Read-only"), KEY in log) == (2, 2, False)


@pytest.mark.full
async def test_the_start_command_runs_in_each_sandbox_before_it_is_handed_out(agent):
    async with agent() as (client, *_):
        commands = {"startCmd": "sleep 0.2; touch /up; exec sleep 600", "readyCmd": "test -e /up"}
        await client.build("t", on_base() | commands)
        assert await output(client, "t", "ls /up; pgrep -c sleep") == "/up\n1\n"
        with pytest.raises(RuntimeError, match="start command ended with status 7"):
            await client.build("t", on_base() | commands | {"startCmd": "exit 7"})


@pytest.mark.full
async def test_a_template_may_start_from_the_operators(agent):
    quick_task("fix", 'workdir = "/srv"\n[environment.env]\nA = "1"\n', mark=b"t")
    async with agent(template=["tasks"]) as (client, *_):
        await client.build("t", {"fromTemplate": "fix", "steps": [step("RUN", "echo $A >made")]})
        assert await output(client, "t", "cat /mark /srv/made; echo $A") == "t1\n1\n"


async def test_a_bad_request_is_refused_with_its_cause(agent):
    async with agent(max_resident=2) as (client, *_):
        for name, recipe, size, said in [
            ("../up", {}, {}, "letters, digits"),
            ("t:a/b", {}, {}, "letters, digits"),
            ("base", {}, {}, "reserved on this host"),
            ("t", {}, {"memoryMB": 1 << 30}, "can never fit"),
            ("t", {}, {"cpuCount": 3}, "can never fit"),
            ("t", {}, {"memoryMB": 1}, "memoryMB"),
            ("t", {}, {}, "either fromImage or fromTemplate"),
            ("t", {"fromImage": str(Path.cwd())}, {}, "in a registry"),
            ("t", {"fromTemplate": "bass"}, {}, "Did you mean 'base'"),
            ("t", on_base() | {"steps": [step("EXPOSE", "80")]}, {}, "one of COPY"),
            ("t", on_base() | {"steps": [step("ENV", "A", "1", "B")]}, {}, "pairs"),
            (
                "t",
                on_base() | {"steps": [step("COPY", "a", "b", filesHash="0" * 64)]},
                {},
                "uploaded",
            ),
            ("t", on_base() | {"steps": [step("COPY", "a", "b", archive=b"x")]}, {}, "not a whole"),
            ("t", on_base() | {"steps": [copy(".", "/a", {"../b": b""})]}, {}, "points outside"),
        ]:
            with pytest.raises(RuntimeError, match=said):
                await client.build(name, recipe, **size)
        status, body = await client.ask_create(metadata={"image": str(Path.cwd())})
        assert (status, "registry reference" in body["message"]) == (400, True)


async def test_an_upload_needs_its_own_link_which_follows_the_requests_address(agent):
    async with agent() as (client, *_):
        path = f"/templates/t/files/{'a' * 64}"
        headers = {"X-API-Key": KEY, "Host": "api.example.test", "X-Forwarded-Proto": "https"}
        link = URL((await (await client.session.get(path, headers=headers)).json())["url"])
        assert str(link).startswith(f"https://api.example.test{path}?")
        for method, target, status in [
            ("PUT", path, 401),
            ("PUT", f"{path[:-1]}b?{link.query_string}", 401),
            ("PUT", link.update_query(expires="9" * 10).relative(), 401),
            ("GET", link.relative(), 401),
            ("PUT", link.relative(), 200),
        ]:
            assert (await client.session.request(method, target, data=b"x")).status == status
        assert (await client.control("GET", path))[1]["present"]


def test_every_route_of_a_template_has_its_key():
    for method, path, body in [
        ("POST", "/v3/templates", {"name": "swe:v1"}),
        ("POST", "/v3/templates", {"alias": "swe"}),
        ("GET", "/templates/swe/files/00", {}),
        ("POST", "/v2/templates/swe/builds/1", {"fromTemplate": "other"}),
        ("GET", "/templates/swe/builds/1/status", {}),
        ("GET", "/templates/aliases/swe%3Av1", {}),
        ("GET", "/templates/swe/tags", {}),
        ("POST", "/templates/tags", {"target": "swe:v1"}),
        ("DELETE", "/templates/tags", {"name": "swe"}),
        ("POST", "/v2/sandboxes", {"templateID": "swe:1"}),
    ]:
        assert template_key(method, path, json.dumps(body).encode()) == "swe"
    assert template_key("POST", "/sandboxes", b'{"metadata": {"a/image": "b:1"}}') == "docker://b:1"
    for body in (b"{", b"[]", b"{}", b'{"name": 1}'):
        assert template_key("POST", "/v3/templates", body) is None
    assert template_key("GET", "/sandboxes", b"") is None


@pytest.mark.slow
async def test_an_image_comes_from_a_registry_for_a_build_or_by_metadata(agent, monkeypatch):
    with running_registry() as address:
        image = push(f"{address}/swe:1", system(), {"mark": b"1"}, WorkingDir="/repo", Env=["A=b"])
        async with agent() as (client, *_):
            with monkeypatch.context() as patch:
                patch.setattr("runner.serve.control_routes.PREPARE_S", 0)
                assert (await client.ask_create(metadata={"image": image}))[0] == 504
            asked = "cat /mark; pwd; echo $A"
            labels = {"platform/image": image, "platform/size": "md"}
            assert await output(client, "base", asked, metadata=labels) == "1/repo\nb\n"

            push(image, system(), {"mark": b"2"}, Env=["A=c"])
            await client.build("t", {"fromImage": image, "steps": [step("RUN", "echo $A >>/mark")]})
            assert await output(client, "t", "cat /mark") == "2c\n"
            status, body = await client.ask_create(metadata={"image": f"{address}/swe:absent"})
            assert (status, "manifest unknown" in body["message"]) == (400, True)


@pytest.mark.full
async def test_a_clients_password_opens_its_registry_and_is_not_kept(agent):
    with running_registry(needs_login=True) as address:
        image = push(f"{address}/own:1", system(), options=["--dest-creds=ada:secret"])
        async with agent() as (client, *_):
            with pytest.raises(RuntimeError, match="authentication required"):
                await client.build("t", {"fromImage": image})
            login = {"type": "registry", "username": "ada", "password": "secret"}
            await client.build("t", {"fromImage": image, "fromImageRegistry": login})
            assert await output(client, "t", "echo in") == "in\n"
    kept = [*Path(os.environ["TAILWALL_CACHE"]).glob("template*/**/*")]
    assert kept and not [each for each in kept if each.is_file() and b"secret" in each.read_bytes()]


@pytest.mark.slow
async def test_the_cache_evicts_the_least_recently_used_and_never_one_in_use(agent):
    def is_cached(name):
        return unpacked(host.templates.local_build(name).image).exists()

    async with agent(template_cache_gib=70 / 1024) as (client, host, *_):
        for name in "abc":
            await client.build(name, on_base(f"echo {name} >/made; head -c 20M /dev/zero >/large"))
            if name == "a":
                used = await client.create(templateID="a")
        await client.kill(await client.create(templateID="b"))
        await asyncio.sleep(1.1)
        await client.build("d", on_base("head -c 20M /dev/zero >/large"))
        await until(lambda: not is_cached("c"))
        assert [*map(is_cached, "abd")] == [True, True, True]
        assert (await client.run(used, "cat /made")).stdout == b"a\n"
        assert (host.has_template("a"), host.has_template("c")) == (True, False)
        assert await output(client, "c", "cat /made") == "c\n"


@pytest.mark.full
async def test_a_template_that_cannot_be_made_again_reads_as_missing(agent):
    async with agent() as (client, *_):
        await client.build("t", from_scratch())
    for name in ("own-images", "template-uploads"):
        shutil.rmtree(Path(os.environ["TAILWALL_CACHE"], name))
    async with agent() as (client, *_):
        assert (await client.control("GET", "/templates/aliases/t"))[0] == 404
        await client.build("t", from_scratch())
        assert await output(client, "t", "echo back") == "back\n"
