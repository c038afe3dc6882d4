"""An HTTP/2 client by hand, which grants each stream only as much window as the test says."""

import json

import h2.connection
import h2.events
import h2.settings

from .client import chat_body


class Http2:
    def __init__(self, sock):
        self.sock = sock
        self.bodies = {}
        self.statuses = {}
        self._ended = set()
        self._session = h2.connection.H2Connection()
        self._session.initiate_connection()
        self._session.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 0})
        self._session.increment_flow_control_window(2**30)
        self._flush()

    def ask(self, headers=None, **fields):
        """Returns the stream's id. It gets no byte of its answer until `read`."""
        stream_id = self._session.get_next_available_stream_id()
        route = {":method": "POST", ":scheme": "http", ":authority": "x"}
        sent = route | {":path": "/v1/chat/completions"} | (headers or {})
        self._session.send_headers(stream_id, list(sent.items()))
        self._session.send_data(stream_id, json.dumps(chat_body(**fields)).encode(), True)
        self.bodies[stream_id] = bytearray()
        self._flush()
        return stream_id

    def read(self, stream_id):
        self._session.increment_flow_control_window(2**29, stream_id)
        self._flush()
        while stream_id not in self._ended:
            assert self.receive(), "the connection was closed"
        return bytes(self.bodies[stream_id])

    def cancel(self, stream_id):
        self._session.reset_stream(stream_id)
        self._flush()

    def receive(self):
        """False once the connection has been closed."""
        try:
            data = self.sock.recv(1 << 20)
            for event in self._session.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    self.statuses[event.stream_id] = int(dict(event.headers)[b":status"])
                elif isinstance(event, h2.events.DataReceived):
                    self.bodies[event.stream_id] += event.data
                elif isinstance(event, h2.events.StreamEnded):
                    self._ended.add(event.stream_id)
            self._flush()
        except ConnectionError:
            return False
        return bool(data)

    def _flush(self):
        self.sock.sendall(self._session.data_to_send())
