"""A scripted HTTP/1.1 server on bare sockets, so that it can be as wrong as a real one."""

import contextlib
import itertools
import json
import socket
import threading
import time
from urllib.parse import parse_qsl, urlsplit

from .replies import Hangup, answer, error
from .waiting import wait_until

_numbers = itertools.count(1)


class Connection:
    """One accepted socket. Any read or write raises Hangup once the peer has left."""

    def __init__(self, sock):
        self.socket = sock
        self.closed_by_peer = threading.Event()
        self.requests = 0
        self._unread = bytearray()

    def send(self, data):
        try:
            self.socket.settimeout(None)
            self.socket.sendall(data)
        except OSError:
            self._peer_left()

    def pause(self, seconds):
        """Sleep, but raise Hangup if the peer leaves."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._receive(left)

    def read_through(self, marker):
        while (at := self._unread.find(marker)) < 0:
            self._receive()
        return self.read(at + len(marker))

    def read(self, size):
        while len(self._unread) < size:
            self._receive()
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data

    def _receive(self, timeout=None):
        try:
            self.socket.settimeout(timeout)
            data = self.socket.recv(1 << 16)
        except TimeoutError:
            return
        except OSError:
            data = b""
        if not data:
            self._peer_left()
        self._unread += data

    def _peer_left(self):
        self.closed_by_peer.set()
        raise Hangup


class Call:
    """One request, as it arrived. Its body is whatever Content-Length announced."""

    def __init__(self, connection):
        self.connection = connection
        self.head = connection.read_through(b"\r\n\r\n")
        self.time = time.monotonic()
        first, *lines = self.head[:-4].decode("latin-1").split("\r\n")
        self.method, self.target, _ = first.split(" ")
        self.path = urlsplit(self.target).path
        self.query = dict(parse_qsl(urlsplit(self.target).query))
        self.headers = {}
        for line in lines:
            name, value = line.split(":", 1)
            name, value = name.lower(), value.strip()
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        self.body = connection.read(int(self.headers.get("content-length", 0)))
        self.reused = connection.requests > 0
        connection.requests += 1

    @property
    def raw(self):
        return self.head + self.body

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def key(self):
        return self.headers.get("authorization", "").removeprefix("Bearer ")

    def __repr__(self):
        return f"<{self.method} {self.target} {self.body[:80]!r}>"


class Upstream:
    """Plays `replies` to its calls in order, the last one for ever. By default it says its name.

    GETs are apart: they are answered from `pages`, by path, and recorded in `gets`.
    Other keywords become fields of `provider`, this server's entry in a configuration.
    With `down=True` the port is ours but refuses connections until `listen()`.
    """

    def __init__(self, *replies, host="127.0.0.1", port=0, tls=None, down=False, **provider):
        # Names never repeat, so a shared gateway's state from one test can't affect another.
        self.name = f"mock{next(_numbers)}"
        self.calls = []
        self.gets = []
        self.pages = {}
        self.active = 0
        self.peak = 0
        self._tls = tls
        self._lock = threading.Lock()
        self._connections = []
        self._listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._listener.bind((host, port))
        self.address = self._listener.getsockname()[:2]
        self.authority = f"{f'[{host}]' if ':' in host else host}:{self.address[1]}"
        self.origin = f"{'https' if tls else 'http'}://{self.authority}"
        self.url = f"{self.origin}/v1"
        self.provider = {"base_url": self.url, **provider}
        self.script(*replies or [answer(self.name)])
        if not down:
            self.listen()

    def script(self, *replies):
        """Replace the replies still to come."""
        with self._lock:
            self._replies = itertools.chain(replies, itertools.repeat(replies[-1]))

    def wait_for_calls(self, count=1):
        """Return the call of that number, counting from one, once it has come."""
        wait_until(lambda: len(self.calls) >= count, f"call {count} to {self.name}")
        return self.calls[count - 1]

    @property
    def only_call(self):
        assert len(self.calls) == 1, f"{self.name} received {self.calls}"
        return self.calls[0]

    def listen(self):
        self._listener.listen(512)
        threading.Thread(target=self._accept, daemon=True).start()

    def fall_silent(self, cleanup):
        """For one that is `down`: fills its backlog, after which Linux ignores new connections."""
        self._listener.listen(0)
        cleanup.enter_context(socket.create_connection(self.address))

    def close(self):
        for sock in [self._listener, *(each.socket for each in self._connections)]:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                connection = Connection(sock)
                self._connections.append(connection)
                threading.Thread(target=self._converse, args=[connection], daemon=True).start()

    def _converse(self, connection):
        try:
            with contextlib.suppress(Hangup, OSError):
                connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    connection.socket = self._tls.wrap_socket(connection.socket, server_side=True)
                while True:
                    self._reply_to(Call(connection))
        finally:
            connection.socket.close()

    def _reply_to(self, call):
        if call.method == "GET":
            self.gets.append(call)
            self.pages.get(call.path, error(404, "no such page"))(call)
            return
        with self._lock:
            reply = next(self._replies)
            self.active += 1
            self.peak = max(self.peak, self.active)
            self.calls.append(call)
        try:
            reply(call)
        finally:
            with self._lock:
                self.active -= 1
