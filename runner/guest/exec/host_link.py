"""The connection to the host agent. In a microVM, a new host agent can reconnect."""

import select
import socket
import time
from collections.abc import Callable

from runner.guest.exec.poller import Poller
from runner.protocol.wire import RESUME_PORT, Message, Reader, encode_served

_RECEIVE_BYTES = 120 * 1024  # malloc would map and unmap a larger buffer for every request.


class HostLink:
    """Receives requests and sends replies. Once the host agent has gone and no other is awaited,
    `flush` or the poller raises OSError."""

    def __init__(
        self,
        connection: socket.socket,
        poller: Poller,
        on_request: Callable[[Message, bytes], None],
        on_loss: Callable[[], None],
    ) -> None:
        self.wait_s = 0.0
        self.give_up_at: float | None = None
        """It is set while no agent is there, and nothing is sent then."""
        self._poller, self._on_request, self._on_loss = poller, on_request, on_loss
        self._socket_type = type(connection)
        self._listener: socket.socket | None = None
        self._connection: socket.socket | None = None
        self._outbox: list[bytes] = []
        self._use(connection)

    def send(self, message: Message, data: bytes) -> None:
        if not self.give_up_at:
            self._outbox.append(encode_served(message, data))

    def flush(self) -> None:
        if self._outbox and self._connection:
            try:
                self._connection.sendall(b"".join(self._outbox))
            except OSError:
                self._lose()
            self._outbox.clear()
        if self.give_up_at and time.monotonic() >= self.give_up_at:
            raise ConnectionResetError

    def _use(self, connection: socket.socket) -> None:
        self._connection, self._reader = connection, Reader()
        self._poller.watch(connection.fileno(), select.POLLIN, self._receive)

    def _receive(self) -> None:
        assert self._connection
        try:
            chunk = self._connection.recv(_RECEIVE_BYTES)
        except OSError:
            chunk = b""
        if not chunk:
            self._lose()
        for request, data in self._reader.feed(chunk):
            self._on_request(request, data)

    def _lose(self) -> None:
        if not self.wait_s:
            raise ConnectionResetError
        if self._connection:
            self._poller.forget(self._connection.fileno())
            self._connection.close()
        self._connection, self._outbox = None, []
        self.give_up_at = self.give_up_at or time.monotonic() + self.wait_s
        self._on_loss()
        if not self._listener:
            self._listener = socket.socket(socket.AF_VSOCK)
            self._listener.bind((socket.VMADDR_CID_ANY, RESUME_PORT))
            self._listener.listen()
            self._poller.watch(self._listener.fileno(), select.POLLIN, self._accept)

    def _accept(self) -> None:
        """The latest connection wins, since the host abandons slow attempts."""
        assert self._listener
        accepted, (peer, _) = self._listener.accept()
        with accepted:
            if peer == socket.VMADDR_CID_HOST:
                self._lose()
                self._use(self._socket_type(accepted.family, fileno=accepted.detach()))
