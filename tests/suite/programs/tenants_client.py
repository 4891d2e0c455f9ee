"""A connection to allowed.test: direct, or in a tunnel if there is a proxy."""

import os
import socket
from urllib.parse import urlsplit


class Connection:
    def __init__(self) -> None:
        proxy = urlsplit(os.environ.get("HTTPS_PROXY", ""))
        self.socket = socket.socket(socket.AF_INET)
        self.socket.connect((proxy.hostname or "allowed.test", proxy.port or 80))
        self.reader = self.socket.makefile("rb")
        if proxy.hostname:
            self.ask("allowed.test:80", "CONNECT allowed.test:80")

    def ask(self, host: str, line: str = "GET /", fields: str = "") -> str:
        """Returns the reply's body, or `cut`."""
        try:
            self.socket.sendall(f"{line} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n".encode())
            length = 0
            while (field := self.reader.readline()) != b"\r\n":
                if not field:
                    return "cut"
                if field.startswith(b"Content-Length:"):
                    length = int(field.split()[1])
            return self.reader.read(length).decode().strip()
        except ConnectionError:
            return "cut"

    def echoes(self, data: bytes) -> bool:
        try:
            self.socket.sendall(data)
            return self.reader.read(len(data)) == data
        except ConnectionError:
            return False


UPGRADE = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
FRAME = b"\x81\x85\x00\x00\x00\x00hello"
