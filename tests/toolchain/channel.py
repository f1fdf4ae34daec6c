"""A conda channel on loopback, with one package."""

import contextlib
import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FILE = "linux-64/lld-22.1.0-h0_0.tar.bz2"
# Like a real tool, it ends with the loader's status unless its library is whole.
TOOL = b'#!/bin/sh\nread -r word < "${0%/*}/../lib/libLLVM.so" || exit 127\necho $word\n'
LIBRARY = b"linked\n"


def package():
    index = {"name": "lld", "version": "22.1.0", "build": "h0_0", "build_number": 0, "subdir": "linux-64"}
    files = {"bin/ld.lld": TOOL, "lib/libLLVM.so": LIBRARY}
    paths = [
        {"_path": name, "path_type": "hardlink", "sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}
        for name, data in files.items()
    ]
    files["info/index.json"] = json.dumps(index).encode()
    files["info/paths.json"] = json.dumps({"paths_version": 1, "paths": paths}).encode()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


class Channel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.package, self.requests, self.down = package(), [], False
        self.asked, self.may_answer = threading.Event(), threading.Event()
        self.may_answer.set()
        self.before_piece = lambda number: None

    def write_lock(self, path):
        path.write_text(f"{FILE} {hashlib.sha256(self.package).hexdigest()}\n")
        return path

    def handle_error(self, request, address):
        """A killed client breaks its connection."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.asked.set()
        self.server.may_answer.wait()
        if not self.server.down:
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(self.server.package))
            for number, start in enumerate(range(0, len(self.server.package), 16)):
                self.server.before_piece(number)
                self.wfile.write(self.server.package[start : start + 16])


@contextlib.contextmanager
def serving_channel(monkeypatch):
    with Channel() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.may_answer.set()
        server.shutdown()
