"""A client's connection, which can leave at any point and keeps whatever had arrived."""

import asyncio
import contextlib
import socket
import struct

import httptools


def request_bytes(path: str, key: str, body: bytes) -> bytes:
    head = f"POST {path} HTTP/1.1\r\nhost: gateway\r\nauthorization: Bearer {key}\r\n"
    head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


class Reply:
    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self.is_complete = False
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode().lower()] = value.decode()

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        self.is_complete = True


class Connection:
    """A client connection on a bare socket. A transport would read on when the client stalls."""

    def __init__(self) -> None:
        self.socket = socket.socket()
        self.socket.setblocking(False)
        self._is_connected = False

    async def send(self, port: int, request: bytes) -> None:
        loop = asyncio.get_running_loop()
        if not self._is_connected:
            await loop.sock_connect(self.socket, ("127.0.0.1", port))
            self._is_connected = True
        await loop.sock_sendall(self.socket, request)

    async def receive(self, reply: Reply) -> None:
        loop = asyncio.get_running_loop()
        while not reply.is_complete and (data := await loop.sock_recv(self.socket, 1 << 16)):
            reply.feed(data)

    def close(self, reset: bool = False) -> None:
        if reset:
            with contextlib.suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()
