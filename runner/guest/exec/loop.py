"""Answers the host agent's requests and passes output on, in one thread."""

import errno
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from runner.guest.exec import activity
from runner.guest.exec.backlog import Backlog
from runner.guest.exec.command import RunningCommand
from runner.guest.exec.files import Answer, Files
from runner.guest.exec.host_link import HostLink
from runner.guest.exec.poller import Poller
from runner.guest.exec.ports import Ports
from runner.guest.failures import SampleFailed
from runner.guest.system.children import KILLED_STATUSES, descendants, out_of_memory_kills
from runner.guest.system.memory import MEMORY
from runner.guest.system.meter import schedstat
from runner.guest.system.workspace import Workspace
from runner.protocol.wire import WINDOW_BYTES, Message, Refusal

Operation = Callable[[Message, bytes], Answer | None]

MAX_PROCESSES = 512
"""This limits a process sandbox, which shares the host's kernel. A microVM needs no limit."""
_COUNT_EVERY_S, _LONGEST_UNCOUNTED_S = 0.05, 1.0
_ENDLESS_CREDIT = 1 << 62
_CODES = {
    errno.ENOENT: "not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.ENOSPC: "no_space",
    errno.EAGAIN: "resource_exhausted",
    errno.EMFILE: "resource_exhausted",
    errno.ENOMEM: "resource_exhausted",
}


class ExecServer:
    """Runs commands and file requests for the host. It runs as PID 1 of a microVM or of a PID
    namespace, inside the commands' root."""

    def __init__(
        self,
        connection: socket.socket,
        workspace: Workspace,
        own_kernel: bool,
        more_operations: Mapping[str, Operation],
    ) -> None:
        self._workspace, self._own_kernel = workspace, own_kernel
        self._poller = Poller()
        self._host = HostLink(connection, self._poller, self._answer, self._go_on_alone)
        self._send = self._host.send
        self._backlogs: dict[int, Backlog] = {}
        self._commands: dict[int, RunningCommand] = {}
        self._activity = activity.Activity()
        self._busy = False
        self._has_children = bool(descendants())  # The template may have a start command.
        self._memory_kills = out_of_memory_kills() if own_kernel else 0
        self._next_count = self._counted_at = 0.0
        self._killed_for = ""
        files, ports = Files(workspace), Ports(self._poller, self._send)
        self._files, self._ports = files, ports
        self._operations: dict[str, Operation] = {
            **more_operations,
            "start": self._start,
            "signal": self._signal,
            "input": self._input,
            "resize": self._resize,
            "credit": self._credit,
            "outlive": self._outlive,
            "resume": self._resume,
            "usage": lambda *_: (activity.usage(own_kernel), b""),
            "stat": files.stat,
            "list": files.list,
            "make_dir": files.make_dir,
            "move": files.move,
            "remove": files.remove,
            "read": files.read,
            "write": files.write,
            "discard": files.discard,
            "port_open": ports.open,
            "port_read": ports.read,
            "port_write": ports.write,
            "port_close": ports.close,
        }

    def run(self) -> None:
        """Serves until the host has gone for good, and then raises OSError."""
        for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
            with suppress(OSError):  # Commands inherit none of what the agent was started with.
                os.set_inheritable(descriptor, False)
        woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 gets only signals that it handles.
        self._poller.watch(woken, select.POLLIN, lambda: self._reap(woken))
        while True:
            self._poller.handle_ready(self._select_timeout_s())
            self._check_commands(time.monotonic())
            self._host.flush()

    def _select_timeout_s(self) -> float | None:
        """Returns None for an idle sandbox, so that it never wakes."""
        times = [each.give_up_at for each in self._commands.values() if each.give_up_at]
        if self._host.give_up_at:
            times.append(self._host.give_up_at)
        if self._has_children:
            times += [self._activity.next_look] + [self._next_count] * (not self._own_kernel)
        return max(0, min(times) - time.monotonic()) if times else None

    def _check_commands(self, now: float) -> None:
        if self._has_children and now >= self._activity.next_look:
            self._activity.look(now)
        if self._has_children and not self._own_kernel and now >= self._next_count:
            self._counted_at, self._next_count = now, now + _COUNT_EVERY_S
            if os.getpid() == 1 and (breach := _passed_limit()):
                self._killed_for = breach
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGKILL)
        for command in [*self._commands.values()]:
            if command.finish_if_due(now):
                del self._commands[command.id]
        self._tell_busy(self._activity.is_busy(bool(self._commands), now))

    def _tell_busy(self, busy: bool) -> None:
        if busy != self._busy:
            self._busy = busy
            self._send({"event": "busy", "busy": busy}, b"")

    def _answer(self, request: Message, data: bytes) -> None:
        try:
            if answer := self._operations[request["op"]](request, data):
                self._send(answer[0] | {"id": request["id"]}, answer[1])
        except Exception as error:  # If PID 1 died, the sandbox would end.
            self._send({"id": request["id"], **_explained(error)}, b"")

    def _outlive(self, request: Message, _: bytes) -> None:
        self._host.wait_s = request["seconds"]

    def _go_on_alone(self) -> None:
        """Drops what only the lost host agent could finish. Commands run freely meanwhile."""
        self._ports.close_all()
        self._files.discard_all()
        for command in self._commands.values():
            command.set_credit(_ENDLESS_CREDIT)

    def _resume(self, request: Message, _: bytes) -> Answer:
        self._host.wait_s, self._host.give_up_at = request["seconds"], None
        heard = {int(command): count for command, count in request["heard"].items()}
        self._keep_backlogs(heard)
        sent = {each: kept.send_again(each, heard[each]) for each, kept in self._backlogs.items()}
        for command in self._commands.values():
            if command.id in sent:
                command.set_credit(WINDOW_BYTES - sent[command.id])
            else:  # No client can reach it.
                command.signal(signal.SIGKILL)
        self._send({"event": "busy", "busy": self._busy}, b"")
        return {}, b""

    def _keep_backlogs(self, known: Collection[int]) -> None:
        self._backlogs = {each: kept for each, kept in self._backlogs.items() if each in known}

    def _reap(self, woken: int) -> None:
        os.read(woken, 4096)
        by_pid = {each.pid: each for each in self._commands.values() if not each.give_up_at}
        try:
            while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                command = by_pid.pop(exited.si_pid, None)
                cpu, wait = schedstat(exited.si_pid) if command else (0, 0)
                status = os.waitstatus_to_exitcode(os.waitpid(exited.si_pid, 0)[1])
                if command:
                    reason = self._why_killed() if status in KILLED_STATUSES else ""
                    command.exited(status, {"cpu": cpu, "wait": wait, "reason": reason})
        except ChildProcessError:
            self._has_children, self._killed_for = False, ""

    def _why_killed(self) -> str:
        if self._own_kernel and (kills := out_of_memory_kills()) > self._memory_kills:
            self._memory_kills = kills
            return "the sandbox ran out of its memory"
        return self._killed_for

    def _start(self, request: Message, _: bytes) -> Answer:
        if "known" in request:
            self._keep_backlogs(request["known"])
            backlog = Backlog(self._send)
            command = RunningCommand(request, self._workspace, self._poller, backlog.send)
            backlog.pid, self._backlogs[command.id] = command.pid, backlog
        else:
            command = RunningCommand(request, self._workspace, self._poller, self._send)
        now = time.monotonic()
        # Most commands end before they could pass a limit, and counting costs as much as they do.
        if not self._has_children and now < self._counted_at + _LONGEST_UNCOUNTED_S:
            self._next_count = now + _COUNT_EVERY_S
        self._commands[command.id], self._has_children = command, True
        self._activity.command_started(now)
        self._tell_busy(True)
        return {"pid": command.pid}, b""

    def _command(self, request: Message) -> RunningCommand:
        if command := self._commands.get(request["command"]):
            return command
        raise Refusal("not_found", "The process has ended.")

    def _signal(self, request: Message, _: bytes) -> Answer:
        self._command(request).signal(request["signal"])
        return {}, b""

    def _input(self, request: Message, data: bytes) -> None:
        self._command(request).feed(request["id"], None if request.get("close") else data)

    def _resize(self, request: Message, _: bytes) -> Answer:
        self._command(request).resize(request["pty"])
        return {}, b""

    def _credit(self, request: Message, _: bytes) -> None:
        self._command(request).credit(request["bytes"])


def _passed_limit() -> str | None:
    """Describes the limit that a process sandbox has passed, if any. It has no cgroup, and rlimits
    bind neither root nor a tree of processes."""
    if activity.process_count() > MAX_PROCESSES:
        return f"the sandbox passed its limit of {MAX_PROCESSES} processes"
    return MEMORY.breach if MEMORY.mib and MEMORY.used_kib() > MEMORY.mib * 1024 else None


def _explained(error: Exception) -> Message:
    if isinstance(error, Refusal):
        return {"code": error.code, "error": str(error)}
    if isinstance(error, OSError):
        text = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return {"code": _CODES.get(error.errno or 0, "invalid_argument"), "error": text}
    if isinstance(error, RecursionError):
        return {"code": "out_of_range", "error": "The folder is too deep to be copied."}
    if isinstance(error, SampleFailed | ValueError):
        return {"code": "invalid_argument", "error": str(error)}
    return {"code": "internal", "error": f"{type(error).__name__}: {error}"}
