"""An HTTP/1.1 server that keeps connections open, and serves whichever host a request names.

It prints a line for each request. It grants an upgrade on /granted, and every CONNECT, and then echoes.
"""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self) -> int:
        if "Transfer-Encoding" not in self.headers:
            return len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        total = 0
        while size := int(self.rfile.readline(), 16):
            total += len(self.rfile.read(size + 2)) - 2
        self.rfile.readline()
        return total

    def switch(self, status: int) -> None:
        self.send_response(status)
        self.end_headers()
        while data := self.rfile.read1(1 << 16):
            self.wfile.write(data)

    def do_GET(self) -> None:
        sys.stdout.write(f"served {self.headers['Host']}\n")
        if self.path == "/granted":
            return self.switch(101)
        text = f"{self.headers['Host']} took {self.body()} bytes\n".encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_POST = do_PUT = do_GET

    def do_CONNECT(self) -> None:
        self.switch(200)

    def log_message(self, format: str, *args: object) -> None:
        pass


server = ThreadingHTTPServer((sys.argv[1], 80), Handler)
print("listening")
server.serve_forever()
