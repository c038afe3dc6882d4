"""A client's connection, which can leave at any point and keeps whatever had arrived."""

import asyncio
import contextlib
import socket
import struct

import h2.connection
import h2.events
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


class Http2Connection(Connection):
    """An HTTP/2 client that never widens its window, so the gateway can send it only 64 kB."""

    def __init__(self) -> None:
        super().__init__()
        self._protocol = h2.connection.H2Connection()
        self._protocol.initiate_connection()
        self._replies: dict[int, Reply] = {}

    async def request(self, port: int, path: str, key: str, body: bytes, reply: Reply) -> None:
        stream = self._protocol.get_next_available_stream_id()
        self._replies[stream] = reply
        target = {":method": "POST", ":scheme": "http", ":authority": "gateway", ":path": path}
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        self._protocol.send_headers(stream, [*target.items(), *headers.items()])
        self._protocol.send_data(stream, body, end_stream=True)
        await self.send(port, self._protocol.data_to_send())

    async def receive(self, reply: Reply) -> None:
        """Reads until the connection ends, into the replies of all its requests."""
        while data := await asyncio.get_running_loop().sock_recv(self.socket, 1 << 16):
            for event in self._protocol.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    each = self._replies[event.stream_id]
                    each.headers = {name.decode(): value.decode() for name, value in event.headers}
                    each.status = int(each.headers[":status"])
                elif isinstance(event, h2.events.DataReceived):
                    self._replies[event.stream_id].body += event.data
                elif isinstance(event, h2.events.StreamEnded):
                    self._replies[event.stream_id].is_complete = True
