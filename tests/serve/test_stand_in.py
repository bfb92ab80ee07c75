"""What clients get between two agents. Adoption itself needs microVMs, and is in the rehearsal."""

import asyncio
import io
import socket
import ssl
import subprocess
import time
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from runner.guest.exec.backlog import Backlog
from runner.protocol.wire import WINDOW_BYTES
from runner.sandbox import kept
from runner.serve import succession
from runner.serve.stand_in import stand_in
from runner.serve.streams import reattachable_stream
from tests.serve.clients import tools_folder, with_key
from tests.serve.conftest import until
from tests.serve.tls import make_certificate


@pytest.fixture
def handover(monkeypatch, tmp_path):
    monkeypatch.setattr(kept, "KEPT", tmp_path)
    monkeypatch.setattr(
        succession, "HANDOVER_SOCKET", handover := Path("handover")
    )  # A short path.
    monkeypatch.chdir(tmp_path)
    return handover


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_health_is_answered_and_the_rest_waits_for_the_next_agent(handover, tmp_path, scheme):
    async def echo(request):
        seen.append(request.path)
        return web.Response(body=await request.content.read())

    seen, tls, body = [], None, bytes(range(256)) * 4096
    if certificate := make_certificate(tmp_path) if scheme == "https" else ():
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(*certificate)
    port = (bound := socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    standing = asyncio.create_task(stand_in(bound, handover, 60, 10, certificate))
    connector = aiohttp.TCPConnector(ssl=False)
    async with aiohttp.ClientSession(f"{scheme}://127.0.0.1:{port}", connector=connector) as client:
        sandbox = {"E2b-Sandbox-Id": "a" * 20, "E2b-Sandbox-Port": "49983"}
        assert (await client.get("/health", headers=sandbox)).status == 204
        assert (await client.get("/health")).status == 503
        upload = asyncio.ensure_future(client.post("/files", data=io.BytesIO(body)))
        guests = sandbox | {"E2b-Sandbox-Port": "8000"}
        own_health = asyncio.ensure_future(client.get("/health", headers=guests))
        with pytest.raises(TimeoutError):
            await client.post("/given-up", timeout=aiohttp.ClientTimeout(0.2))

        (await asyncio.to_thread(succession.Predecessor)).close()  # This one fails to start.
        with closing(await asyncio.to_thread(succession.Predecessor)) as before:
            loop, inherited = asyncio.get_running_loop(), before.socket_at("127.0.0.1", port)
            assert (await client.get("/health")).status == 503
            agent = await loop.create_server(web.Server(echo), sock=inherited, ssl=tls)
            before.relieve()
        assert await (await upload).read() == body
        assert (await own_health).status == 200
    assert sorted(seen) == ["/files", "/health"]
    agent.close()
    standing.cancel()


async def test_with_no_agent_time_outs_still_hold_and_the_wait_ends(handover, tmp_path):
    def recorded(process, seconds, started=None):
        facts = {"seat": 0, "jail": "", "link": None, "greeting": {}, "pid": process.pid}
        sandbox = kept.KeptSandbox(started=started or kept.start_time(process.pid), **facts)
        record = kept.KeptRecord(kept=sandbox, ends_at=time.time() + seconds)
        (folder := tmp_path / str(process.pid)).mkdir()
        (folder / kept.RECORD).write_text(record.model_dump_json())

    expired, lasting, stranger = (subprocess.Popen(["cat"], stdin=subprocess.PIPE) for _ in "abc")
    with expired, lasting, stranger:
        recorded(expired, 0)
        recorded(lasting, 600)
        recorded(stranger, 0, started=1)  # It only has the pid of a microVM that has ended.
        standing = asyncio.create_task(
            stand_in(socket.create_server(("127.0.0.1", 0)), handover, 600, 10, ())
        )
        await until(expired.poll)
        handover.unlink()
        assert not await standing
        assert (lasting.poll(), stranger.poll()) == (None, None)
        assert [each.pid for each in kept.living().values()] == [lasting.pid]
    assert await stand_in(socket.create_server(("127.0.0.1", 0)), handover, 0, 10, ())


@pytest.mark.parametrize(("heard", "start"), [(0, 6), (8, 8), (WINDOW_BYTES + 6, WINDOW_BYTES + 6)])
def test_a_guest_sends_again_only_what_no_client_heard(heard, start):
    sent, written = [], b"abc" + b"x" * WINDOW_BYTES + b"xyz"
    backlog = Backlog(lambda message, data: sent.append((message, data)))
    backlog.send({"event": "stdout"}, written[:-3])
    backlog.send({"event": "stderr"}, written[-3:])
    backlog.send({"event": "end", "status": 3}, b"")
    sent.clear()
    assert backlog.send_again(1, heard) == len(written) - start
    assert (sent[0][0]["from"], sent[-1][0]["status"]) == (start, 3)
    assert b"".join(data for _, data in sent) == written[start:]


REATTACH = """
import asyncio
from e2b import AsyncSandbox
from harbor.environments.e2b import _is_stream_drop

async def main():
    sandbox = await AsyncSandbox.create()
    command = await sandbox.commands.run("sleep 600", background=True)
    print(flush=True)
    try:
        await command.wait()
    except Exception as error:
        assert _is_stream_drop(error), error
    await (await sandbox.commands.connect(command.pid)).disconnect()

asyncio.run(main())
"""


@pytest.mark.full
@pytest.mark.parametrize("has_tls", [False, True])
async def test_harbor_takes_a_dead_agents_stream_for_a_drop(agent, monkeypatch, tmp_path, has_tls):
    def watched(request, headers):
        transports.append(request.transport)
        return reattachable_stream(request, headers)

    transports, flags = [], {}
    monkeypatch.setattr("runner.serve.sandbox.ServedSandbox.is_kept", True)
    monkeypatch.setattr("runner.serve.process_routes.reattachable_stream", watched)
    if has_tls:
        flags["tls_cert"], flags["tls_key"] = make_certificate(tmp_path, address="127.0.0.1")
    async with agent(**flags) as (_, _, port, _):
        url = f"http{'s' * has_tls}://127.0.0.1:{port}"
        own = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "SSL_CERT_FILE": tmp_path / "ca.crt"}
        python, environment = tools_folder() / "bin/python", with_key(own)
        if not has_tls:
            del environment["SSL_CERT_FILE"]
        client = await asyncio.create_subprocess_exec(
            python, "-c", REATTACH, env=environment, stdout=subprocess.PIPE
        )
        await client.stdout.readline()
        transports[0].abort()  # The kernel does the same when the agent dies.
        assert await client.wait() == 0
