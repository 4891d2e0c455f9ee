"""Sends a file of framed DNS queries over one connection, in pieces of a given size, and saves each reply."""

import socket
import sys
import time

server, path, size, count = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
queries = open(path, "rb").read()
stream = socket.create_connection((server, 53), timeout=30)
stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
for start in range(0, len(queries), size):
    stream.sendall(queries[start : start + size])
    time.sleep(0.002)
replies = stream.makefile("rb")
for number in range(count):
    length = int.from_bytes(replies.read(2), "big")
    open(f"reply-{number}", "wb").write(replies.read(length))
