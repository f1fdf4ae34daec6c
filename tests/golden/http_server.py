"""An HTTP remote on loopback, which can be told to misbehave."""

import contextlib
import socket
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}  # by path
        self.requests = []  # method, path and Authorization header
        self.faults = defaultdict(list)  # by path, one for each GET: a status, "cut", "garble" or "stall"
        self.writer = None  # the Authorization header that an upload needs
        self.before_get = lambda: None
        self.stalled, self.closing = threading.Event(), threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def parse_request(self):
        parsed = super().parse_request()
        if parsed:
            self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        return parsed

    def log_message(self, *_):
        pass

    def answer(self, status, length=0):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def do_HEAD(self):
        data = self.server.objects.get(self.path)
        self.answer(404 if data is None else 200, len(data or b""))

    def do_GET(self):
        self.server.before_get()
        data, faults = self.server.objects.get(self.path), self.server.faults[self.path]
        fault = faults.pop(0) if faults else None
        if data is None or isinstance(fault, int):
            self.answer(fault or 404)
            return
        self.answer(200, len(data))
        half = data[: len(data) // 2]
        self.wfile.write({None: data, "garble": data[::-1], "cut": half, "stall": half}[fault])
        if fault == "stall":
            self.server.stalled.set()
            self.server.closing.wait(120)

    def do_POST(self):
        data = self.body()
        if self.server.writer not in (None, self.headers["Authorization"]):
            self.answer(401)
            return
        self.server.objects[self.path] = data
        self.answer(201)

    def do_PUT(self):
        self.do_POST()

    def body(self):
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        data = b""
        while size := int(self.rfile.readline(), 16):  # DVC uploads in chunks
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data


@contextlib.contextmanager
def serving_http():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@contextlib.contextmanager
def silent_server():
    """The URL of a port that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
