"""An API that streams and echoes its key, and a forge in front of `git http-backend`.

Usage: route_server.py ADDRESS PEM LOG LOGIN
"""

import base64
import gzip
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESS, PEM, LOG, LOGIN = sys.argv[1:]
MEBIBYTE = 1 << 20
BOMB = gzip.compress(bytes(MEBIBYTE)) * 64
first_event_arrived = threading.Event()
hung_up = threading.Semaphore(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    is_used = False

    def answer(self) -> None:
        with open(LOG, "a") as log:
            headers = {name.lower(): ", ".join(self.headers.get_all(name, [])) for name in self.headers}
            entry = {"method": self.command, "path": self.path, "headers": headers, "port": self.client_address[1]}
            print(json.dumps(entry), file=log)
        if self.path.startswith("/team/"):
            self.forge()
        else:
            self.api(sum(map(len, self.body())))
        self.is_used = True

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def api(self, received: int) -> None:
        key = self.headers.get("Authorization", "").encode()
        path, _, query = self.path.partition("?")
        match path.rsplit("/", 1)[-1]:
            case "echo":
                self.reply(200, {"X-Seen": key.decode(), "Content-Length": str(len(key))}, [key])
            case "split":
                self.reply(200, {}, slowly(key))
            case "gzip":
                self.reply(200, {"Content-Encoding": "gzip"}, [gzip.compress(key)])
            case "redirect":
                self.reply(307, {"Location": query}, [])
            case "events":
                self.reply(200, {"Content-Type": "text/event-stream"}, events())
            case "arrived":
                first_event_arrived.set()
                self.reply(200, {}, [])
            case "never":
                # Returns when the client has closed the connection.
                self.rfile.read(1)
                hung_up.release()
                self.close_connection = True
            case "hung-up":
                self.reply(200 if hung_up.acquire(timeout=20) else 408, {}, [])
            case "once" if self.is_used:
                self.close_connection = True
            case "bomb":
                self.reply(200, {"Content-Encoding": "gzip"}, [BOMB])
            case "zeros":
                self.reply(200, {}, [bytes(MEBIBYTE)] * int(query))
            case _:
                self.reply(200, {}, [b"got %d\n" % received])

    def forge(self) -> None:
        body = b"".join(self.body())
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            return self.reply(401, {"WWW-Authenticate": "Basic"}, [])
        path, _, query = self.path.partition("?")
        variables = {"HTTP_" + name.upper().replace("-", "_"): value for name, value in self.headers.items()} | {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": "/root/forge",
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "team",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=body, env=variables, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(int(headers.pop("Status", "200")[:3]), headers, [content])

    def body(self) -> Iterator[bytes]:
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            length = int(self.headers.get("Content-Length", 0))
            for done in range(0, length, MEBIBYTE):
                yield self.rfile.read(min(MEBIBYTE, length - done))

    def reply(self, status: int, headers: dict[str, str], chunks: Iterable[bytes]) -> None:
        is_chunked = "Content-Length" not in headers
        self.send_response_only(status)
        for name, value in (headers | ({"Transfer-Encoding": "chunked"} if is_chunked else {})).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk) if is_chunked else chunk)
        if is_chunked:
            self.wfile.write(b"0\r\n\r\n")


def slowly(text: bytes) -> Iterator[bytes]:
    for byte in text:
        yield bytes([byte])
        time.sleep(0.002)


def events() -> Iterator[bytes]:
    """The second event waits until the client has said that it has the first."""
    yield b"data: first\n\n"
    first_event_arrived.wait()
    yield b"data: second\n\n"


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(PEM)
server = ThreadingHTTPServer((ADDRESS, 443), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print("listening", flush=True)
server.serve_forever()
