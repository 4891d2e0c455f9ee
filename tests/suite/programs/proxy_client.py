"""Helpers for talking to fence's proxy by hand."""

import os
import socket

PORT = int(os.environ["HTTP_PROXY"].rsplit(":", 1)[1])


def proxy(data: bytes = b"") -> socket.socket:
    stream = socket.create_connection(("127.0.0.1", PORT), timeout=60)
    stream.sendall(data)
    return stream


def tunnel(target: str, early: bytes = b"") -> socket.socket:
    stream = proxy(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode() + early)
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = stream.recv(1)
        assert byte, head
        head += byte
    assert head.startswith(b"HTTP/1.1 200"), head
    return stream


def rest(stream: socket.socket) -> bytes:
    data = b""
    try:
        while part := stream.recv(65536):
            data += part
    except ConnectionResetError:
        data += b"<reset>"
    return data


def status(request: bytes) -> str:
    return rest(proxy(request)).split()[1].decode()
