"""Sends DNS that is malformed, oversized or never finished, then runs a command while the stalled streams are open."""

import random
import socket
import subprocess
import sys

server = (sys.argv[1], 53)
random.seed(7)
header = bytes([0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0])
pointer_loop = header + b"\xc0\x0c\x00\x01\x00\x01"
datagrams = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
for noise in [b"", b"\0", header, pointer_loop, b"\xff" * 60000] + [random.randbytes(40) for _ in range(50)]:
    datagrams.sendto(noise, server)

stalled = [socket.create_connection(server, timeout=30) for _ in range(50)]
for stream in stalled:
    stream.sendall(b"\xff\xff" + header)
sys.exit(subprocess.call(sys.argv[2:]))
