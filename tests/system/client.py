"""A service that never stops using a connection, a cached address and the resolver. It logs each failure."""

import socket
import sys
import time
from collections.abc import Callable

name, port = sys.argv[1], int(sys.argv[2])
cached = socket.gethostbyname(name)
held = [socket.create_connection((name, port)), socket.create_connection(("127.0.0.1", 5432))]


def use_connections() -> None:
    for connection in held:
        connection.sendall(b"x")
        if connection.recv(1) != b"x":
            raise ConnectionError("closed")


def connect_by_address() -> None:
    socket.create_connection((cached, port)).close()


def look_up() -> None:
    socket.gethostbyname(name)


steps: list[Callable[[], None]] = [use_connections, connect_by_address, look_up]
while True:
    for step in steps:
        try:
            step()
        except OSError as error:
            print("FAILED", step.__name__, error, flush=True)
    print("round", flush=True)
    time.sleep(0.1)
