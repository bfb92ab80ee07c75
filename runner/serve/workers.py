"""Runs slow work beside the event loop, so that running sandboxes do not notice it."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

from runner.host.python import module_command
from runner.model.errors import TailwallError
from runner.model.remarks import Say, silent

_CLEARING_UP_S = 10
_GIVE_WAY = "from runner.guest.system.priority import give_way; give_way()"

_T = TypeVar("_T")


class Workers:
    """Unpacking an image is mostly Python, which in a thread would hold up every request. So each
    job has a process of its own, at a low priority."""

    def __init__(self, at_once: int) -> None:
        self._turns = asyncio.Semaphore(at_once)

    async def run(self, job: Callable[..., _T], *arguments: object, say: Say = silent) -> _T:
        """Returns what the job returns, or raises TailwallError. What it prints goes to `say`."""
        async with self._turns, _worker() as process:
            assert process.stdin and process.stdout and process.stderr
            process.stdin.write(pickle.dumps((job, arguments)))
            process.stdin.close()
            reading, last = asyncio.ensure_future(process.stdout.read()), ""
            async for line in process.stderr:
                say(last := line.decode(errors="replace").rstrip())
            outcome = await reading
            if status := await process.wait():
                raise TailwallError(f"Preparing the image failed with status {status}: {last}")
        result: _T | TailwallError = pickle.loads(outcome)
        if isinstance(result, TailwallError):
            raise result
        return result


@asynccontextmanager
async def _worker() -> AsyncIterator[asyncio.subprocess.Process]:
    pipe, command = asyncio.subprocess.PIPE, module_command(__name__, first=_GIVE_WAY)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0
    )
    try:
        yield process
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if process.returncode is None:
                with suppress(ProcessLookupError, TimeoutError):
                    os.killpg(process.pid, number)
                    await asyncio.wait_for(process.wait(), _CLEARING_UP_S)


def tell(line: str) -> None:
    """A job reports its progress with this."""
    print(line, file=sys.stderr, flush=True)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    job, arguments = pickle.load(sys.stdin.buffer)
    try:
        result = job(*arguments)
    except TailwallError as error:
        result = error
    except OSError as error:
        result = TailwallError(f"Cannot prepare the image: {error}.")
    pickle.dump(result, sys.stdout.buffer)


class SharedTasks(Generic[_T]):
    """Runs one task for each key at a time. A task outlives those who wait for it."""

    def __init__(self) -> None:
        self.running: dict[str, asyncio.Task[_T]] = {}

    def start(self, key: str, work: Callable[[], Coroutine[Any, Any, _T]]) -> "asyncio.Task[_T]":
        if key not in self.running:

            def done(task: "asyncio.Task[_T]") -> None:
                del self.running[key]
                if not task.cancelled():
                    task.exception()  # It is no fault if nobody waits any more.

            self.running[key] = asyncio.create_task(work())
            self.running[key].add_done_callback(done)
        return self.running[key]

    def share(self, key: str, work: Callable[[], Coroutine[Any, Any, _T]]) -> Awaitable[_T]:
        return asyncio.shield(self.start(key, work))

    async def cancel(self) -> None:
        while self.running:
            for task in self.running.values():
                task.cancel()
            await asyncio.wait(self.running.values())
