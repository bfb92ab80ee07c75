"""A sandbox that a client has created, with its commands, its expiry and its busy state."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal

from runner.model.sample import Failure
from runner.protocol.wire import Message, Refusal, WireError
from runner.sandbox.client import Client
from runner.sandbox.kept import KeptRecord
from runner.serve.addressing import PortRules
from runner.serve.admission import Gate, Need, Ticket, waited
from runner.serve.channel import Channel
from runner.serve.commands import Command, OutputListener
from runner.serve.metrics import Metrics
from runner.serve.notes import Notes
from runner.serve.templates import ReadyTemplate

MAX_COMMANDS = 128
KEPT_RESULT_S = 300
"""How long a command that ended with no client attached waits for one."""
_KEPT_SAMPLES = 64
_GUEST_WAITS_LONGER_S = 60  # The guest ends itself only if the stand-in was killed too.


@dataclass(frozen=True)
class CreateRequest:
    template: ReadyTemplate
    timeout_s: float
    metadata: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    idempotency_key: str | None = None
    for_build: bool = False
    """A build's sandbox waits for room as long as it takes, and no client sees it."""
    ports: PortRules = field(default_factory=PortRules)
    may_queue: bool = True
    """This is False when the fleet would rather try another host than wait for this one."""


class StoredSandbox(KeptRecord):
    """What the next host agent needs, to serve a sandbox as this one did."""

    format: Literal[1] = 1
    id: str
    token: str
    traffic_token: str | None
    asked: CreateRequest
    started_at: float
    seats: list[int]


class ServedSandbox:
    def __init__(
        self,
        sandbox_id: str,
        asked: CreateRequest,
        client: Client,
        busy: Gate,
        metrics: Metrics,
        on_end: Callable[["ServedSandbox", str, str | None], object],
    ) -> None:
        """`on_end` is called when the sandbox expires or dies, with any detail of the cause."""
        assert client.sandbox
        self.id, self.token = sandbox_id, secrets.token_hex(24)
        private = asked.ports.allow_public_traffic is False
        self.traffic_token = secrets.token_hex(24) if private else None
        self.asked, self.client, self.sandbox = asked, client, client.sandbox
        self.started_at = self.ends_at = round(time.time(), 6)  # As a listing shows it.
        self.samples: deque[Message] = deque(maxlen=_KEPT_SAMPLES)
        self.sampled = self.started_at, 0.0
        """When its use was last read, and its CPU seconds then."""
        self.commands: dict[int, Command] = {}
        self.channel = Channel(client.socket, self._on_event, self._on_loss)
        self._busy, self._metrics, self._on_end = busy, metrics, on_end
        self._ticket: Ticket | None = None
        self._holds = 0
        self._guest_is_busy = False
        self._closed_for: str | None = None
        self._counted = self.sandbox.usage()
        self._expiry: asyncio.TimerHandle | None = None
        self.is_leaving = False
        """It is set while the sandbox is being handed over."""
        self._notes: Notes | None = None
        self._seats: list[int] = []
        self.expire_in(asked.timeout_s)

    @property
    def is_kept(self) -> bool:
        return self._notes is not None

    def keep(self, notes: Notes, seats: list[int], wait_s: float) -> None:
        """Makes the sandbox outlive this agent, and wait that long for the next."""
        self._notes, self._seats = notes, seats
        self.store()
        self.channel.tell({"op": "outlive", "seconds": wait_s + _GUEST_WAITS_LONGER_S})

    async def resume(self, stored: StoredSandbox, notes: Notes, wait_s: float) -> None:
        """Carries on where an earlier agent left off. Raises Refusal."""
        self.token, self.traffic_token = stored.token, stored.traffic_token
        self.started_at, self._notes, self._seats = stored.started_at, notes, stored.seats
        self.sampled = self.started_at, 0.0
        self.expire_in(stored.ends_at - time.time())
        self.channel.ids = count(time.time_ns() // 1000)  # Past all that earlier agents used.
        noted = notes.commands()
        for number, note in noted.items():
            self.commands[number] = Command(self.channel, note.config, note.tag, number)
        heard = {number: note.heard for number, note in noted.items()}
        seconds = wait_s + _GUEST_WAITS_LONGER_S
        await self.channel.call({"op": "resume", "heard": heard, "seconds": seconds})
        for command in [*self.commands.values()]:
            if not command.pid:  # Its start never reached the guest.
                self.forget(command)
            elif (deadline := noted[command.id].deadline) and not command.ended_at:
                command.kill_after(deadline - time.time())

    def store(self) -> None:
        """Call this after each change that the next agent must know of."""
        if self._notes and not self._closed_for and (kept := self.sandbox.kept()):
            stored = StoredSandbox(
                kept=kept,
                ends_at=self.ends_at,
                id=self.id,
                token=self.token,
                traffic_token=self.traffic_token,
                asked=self.asked,
                started_at=self.started_at,
                seats=self._seats,
            )
            # Only a launch reads the options, and their order may change with a release.
            unused = {"asked": {"template": {"spec": {"options"}}}}
            self._notes.store(stored.model_dump_json(exclude=unused, by_alias=True))

    def note_heard(self, command: Command, count: int) -> None:
        if self._notes and count > command.heard:
            command.heard = count
            self._notes.note_heard(command.id, count)

    def expire_in(self, seconds: float) -> None:
        if self._expiry:
            self._expiry.cancel()
        self.ends_at = time.time() + seconds
        loop = asyncio.get_running_loop()
        self._expiry = loop.call_later(seconds, self._on_end, self, "expired", None)
        self.store()

    async def start(
        self,
        request: Message,
        config: dict[str, Any],
        tag: str | None,
        wait_s: float,
        timeout_s: float | None,
    ) -> tuple[Command, OutputListener]:
        """Starts a command once the busy limit admits the sandbox. The caller detaches the
        listener."""
        command = Command(self.channel, config, tag)
        await self.hold_busy(wait_s)
        try:
            self._make_room()
            self._metrics.command_wait_seconds.observe(time.monotonic() - command.began)
            if timeout_s:
                command.kill_after(timeout_s)
            command.began = time.monotonic()
            self.commands[command.id], listener = command, command.attach()
            environment = {**self.asked.template.environment, **self.asked.environment}
            request |= {"op": "start", "id": command.id, "env": environment | request["env"]}
            if self._notes:
                self._notes.note_start(command.id, config, tag, timeout_s)
                request["known"] = [*self.commands]  # The guest keeps a backlog of these alone.
            command.pid = int((await self.channel.call(request))[0]["pid"])
        except BaseException:
            if command.id in self.commands:
                self.forget(command)
                command.kill()  # No client knows its pid, so nobody else could kill it.
            command.end()
            raise
        finally:
            self.release_busy()
        return command, listener

    async def hold_busy(self, wait_s: float, or_anyway: bool = False) -> None:
        """Waits for the busy limit, and then counts as busy until `release_busy`."""
        self._holds += 1
        try:
            await self._be_admitted(wait_s, or_anyway)
        except BaseException:
            self.release_busy()
            raise

    def release_busy(self) -> None:
        self._holds -= 1
        self._update_busy()

    def find(self, pid: int | None, tag: str | None, ended_too: bool = False) -> Command:
        for command in reversed(self.commands.values()):
            named = command.pid == pid if tag is None else command.tag == tag
            if named and command.pid and (ended_too or command.ended_at is None):
                return command
        raise Refusal("not_found", f"The process {pid if tag is None else tag} was not found.")

    def forget(self, command: Command) -> None:
        if self.commands.pop(command.id, None) and self._notes:
            self._notes.forget(command.id)

    def forget_old_results(self, now: float) -> None:
        for command in [*self.commands.values()]:
            if command.ended_at and now - command.ended_at > KEPT_RESULT_S:
                self.forget(command)

    def count_use(self) -> None:
        """Adds the sandbox's CPU use to the metrics, if the host's scheduler counts it."""
        if (before := self._counted) and (now := self.sandbox.usage()):
            self._counted = now
            self._metrics.count_use(now.cpu_ns - before.cpu_ns, now.wait_ns - before.wait_ns)

    def close(self, reason: str) -> None:
        self.count_use()
        self._closed_for = reason
        if self._notes:
            self._notes.remove()
        if self._expiry:
            self._expiry.cancel()
        self.channel.close(reason)
        for command in self.commands.values():
            command.end(Refusal("gone", reason))
        self._update_busy()

    async def _be_admitted(self, wait_s: float, or_anyway: bool) -> None:
        if not self._closed_for:
            self._ticket = self._ticket or self._busy.join(Need(self.asked.template.width))
            if await waited(self._ticket, wait_s):
                return
        if self._closed_for:
            raise Refusal("gone", self._closed_for)
        if or_anyway and self._ticket:
            self._busy.admit_now(self._ticket)
            return
        self._metrics.refused.labels("busy").inc()
        raise Refusal(
            "resource_exhausted",
            f"This host's limit of {self._busy.limit} busy sandboxes left no room in "
            f"{wait_s:g} s. The command did not start",
        )

    def _make_room(self) -> None:
        if len(self.commands) < MAX_COMMANDS:
            return
        if not (ended := [each for each in self.commands.values() if each.ended_at]):
            raise Refusal("resource_exhausted", f"{MAX_COMMANDS} commands are running already")
        self.forget(ended[0])

    def _update_busy(self) -> None:
        if self._closed_for or not (self._holds or self._guest_is_busy):
            if self._ticket:
                self._busy.leave(self._ticket)
            self._ticket = None
        elif self._guest_is_busy:
            self._ticket = self._ticket or self._busy.join(Need(self.asked.template.width))
            self._busy.admit_now(self._ticket)

    def _on_loss(self, fault: str | None) -> None:
        """Finds out why the guest hung up before it ends the sandbox, so that clients are told."""

        def end(cause: "asyncio.Future[tuple[Failure, str]]") -> None:
            if not self._closed_for:
                self._on_end(self, "died", None if cause.exception() else cause.result()[1])

        if fault:
            self._on_end(self, "died", fault)
        else:
            loop = asyncio.get_running_loop()
            loop.run_in_executor(None, self.sandbox.cause_of_death).add_done_callback(end)

    def _on_event(self, event: Message, data: bytes) -> None:
        kind = event["event"]
        if kind == "busy":
            self._guest_is_busy = bool(event["busy"])
            self._update_busy()
        elif not (command := self.commands.get(event["command"])) or command.ended_at:
            return
        elif kind in ("stdout", "stderr", "pty"):
            command.wrote(kind, data)
        elif kind == "found":
            command.pid = int(event["pid"])
            command.written = max(command.written, int(event["from"]))
        elif kind == "end":
            command.exited(event)
            self._metrics.command_seconds.observe(time.monotonic() - command.began)
            if not self._counted:
                self._metrics.count_use(int(event["cpu"]), int(event["wait"]))
        else:
            raise WireError("it sent an unknown event")
