"""A server for a sandbox to run, on the standard library. `guest_server.py ADDRESS PORT`"""

import base64
import hashlib
import json
import socket
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FORGED = b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self.path == "/ws":
            self.websocket()
        elif self.path == "/twice":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfirst")
            time.sleep(0.1)
            self.wfile.write(FORGED)
        elif self.path == "/cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 50\r\n\r\nhalf")
            self.close_connection = True
        elif self.path == "/junk":
            self.wfile.write(b"not HTTP at all\r\n\r\n")
        elif self.path == "/never":
            time.sleep(600)
        else:
            seen = {"path": self.path, "headers": dict(self.headers)}
            self.reply(json.dumps(seen).encode(), 404 if self.path == "/missing" else 200)

    def do_POST(self) -> None:
        self.reply(self.rfile.read(int(self.headers["Content-Length"])))

    def reply(self, body: bytes, status: int = 200) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def websocket(self) -> None:
        """Echoes each frame. It leaves `quiet` unanswered, and closes with 4001 at `bye`."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        if offered := self.headers["Sec-WebSocket-Protocol"]:
            self.send_header("Sec-WebSocket-Protocol", offered.split(",")[-1])
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(2):
            longer = self.rfile.read({126: 2, 127: 8}.get(head[1] & 127, 0))
            size, mask = int.from_bytes(longer) or head[1] & 127, self.rfile.read(4)
            masked, masks = self.rfile.read(size), (mask * (size // 4 + 1))[:size]
            data = (int.from_bytes(masked) ^ int.from_bytes(masks)).to_bytes(size)
            if data == b"bye":
                self.wfile.write(b"\x88\x06" + (4001).to_bytes(2) + b"done")
            elif data != b"quiet":
                kind = 0x8A if head[0] == 0x89 else head[0]
                self.wfile.write(bytes([kind, head[1] & 127]) + longer + data)

    def log_message(self, *_: object, **__: object) -> None:
        pass


ThreadingHTTPServer.address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
ThreadingHTTPServer.request_queue_size = 200
server = ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
print("ready", flush=True)
server.serve_forever()
