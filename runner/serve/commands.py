"""Passes a running command's output on to the clients that are attached to it."""

import asyncio
import signal
import time
from typing import Any

from runner.protocol.output import Output
from runner.protocol.wire import MAX_PIPE_BYTES, WINDOW_BYTES, Message, Refusal, WireError
from runner.serve.channel import Channel

MAX_OUTPUT_BYTES = 128 << 20
MAX_LISTENERS = 8
_MOST_UNCREDITED_BYTES = 2 * WINDOW_BYTES + 2 * MAX_PIPE_BYTES


class OutputListener:
    """The output that one attached client has yet to read."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.news = asyncio.Event()


class Command:
    """A command outlives its listeners, and a slow listener slows it down. With no listener it runs
    freely, and the next one to attach gets the end of what it wrote meanwhile."""

    def __init__(
        self, channel: Channel, config: dict[str, Any], tag: str | None, known_as: int = 0
    ) -> None:
        self.id, self.config, self.tag = known_as or next(channel.ids), config, tag
        self.pid = 0
        self.written = self.heard = 0
        """The bytes of output that have come from the guest, and how far a client has got."""
        self.began = time.monotonic()
        self.status: int | None = None
        """A negative status is the signal that killed the command."""
        self.killed_for = ""
        self.failure: Refusal | None = None
        """The error that ends the command's streams, if no exit status will come or its time-out
        has passed."""
        self.ended_at: float | None = None
        self.listeners: list[OutputListener] = []
        self._channel = channel
        self._unheard = Output()
        self._uncredited = 0
        self._timer: asyncio.TimerHandle | None = None

    @property
    def ending(self) -> str:
        """Says how the command ended, in envd's words, and why if a limit killed it."""
        if not (status := self.status):
            return "exit status 0"
        name = signal.strsignal(-status) if -status in signal.valid_signals() else None
        text = (
            f"exit status {status}" if status >= 0 else f"signal: {(name or str(-status)).lower()}"
        )
        return f"{text}, because {self.killed_for}" if self.killed_for else text

    def attach(self) -> OutputListener:
        if len(self.listeners) >= MAX_LISTENERS:
            raise Refusal("resource_exhausted", f"{MAX_LISTENERS} clients are attached already.")
        self.listeners.append(OutputListener(self._unheard))
        self._unheard = Output()
        return self.listeners[-1]

    def detach(self, listener: OutputListener) -> None:
        self.listeners.remove(listener)
        if not self.listeners:
            self._unheard = listener.output
            self._unheard.keep_last(WINDOW_BYTES)
        self._give_credit()

    def take(self, listener: OutputListener) -> Output:
        output, listener.output = listener.output, Output()
        listener.news.clear()
        self._give_credit()
        return output

    def wrote(self, stream: str, data: bytes) -> None:
        self.written += len(data)
        self._uncredited += len(data)
        if self._uncredited > _MOST_UNCREDITED_BYTES or not data:
            raise WireError("it sent output that was not asked for")
        if self.written > MAX_OUTPUT_BYTES and not self.killed_for:
            self.killed_for = f"its output passed the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
            self.kill()
        for listener in self.listeners:
            listener.output.add(stream, data)
            listener.news.set()
        if not self.listeners:
            self._unheard.add(stream, data)
            self._unheard.keep_last(WINDOW_BYTES)
            self._give_credit()

    def kill(self) -> None:
        self._channel.tell({"op": "signal", "command": self.id, "signal": signal.SIGKILL})

    def kill_after(self, seconds: float) -> None:
        def time_out() -> None:
            self.failure = Refusal("deadline_exceeded", "The command timed out, and was killed.")
            self.kill()
            self._wake()

        self._timer = asyncio.get_running_loop().call_later(seconds, time_out)

    def exited(self, event: Message) -> None:
        self.status = int(event["status"])
        if self.status:
            self.killed_for = self.killed_for or str(event.get("reason", ""))[:200]
        self.end()

    def end(self, failure: Refusal | None = None) -> None:
        if self.ended_at is None:
            self.ended_at, self.failure = time.monotonic(), self.failure or failure
        if self._timer:
            self._timer.cancel()
        self._wake()

    def _wake(self) -> None:
        for listener in self.listeners:
            listener.news.set()

    def _give_credit(self) -> None:
        caught_up = all(listener.output.size < WINDOW_BYTES for listener in self.listeners)
        if caught_up and self._uncredited >= WINDOW_BYTES // 2 and self.ended_at is None:
            self._channel.tell({"op": "credit", "command": self.id, "bytes": self._uncredited})
            self._uncredited = 0
