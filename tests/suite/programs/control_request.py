"""Sends one request to a run's control socket, past the checks of fence's own client.

Prints the answer, or nothing if the run hangs up. The arguments are the run's id, the
request's name, and any rules.
"""

import json
import socket
import struct
import sys

RUN, NAME, *RULES = sys.argv[1:]
# A descriptor is written as its index among those that come with the message.
ANSWER = 0

body = json.dumps({NAME: [RULES, ANSWER] if RULES else ANSWER}).encode()
answer, to_answer = socket.socketpair()
run = socket.socket(socket.AF_UNIX)
run.connect(f"\0fence/run/{RUN}")
try:
    socket.send_fds(run, [struct.pack("I", len(body)) + body], [to_answer.fileno()])
except OSError:
    sys.exit()
to_answer.close()
sys.stdout.buffer.write(answer.recv(1 << 16)[4:])
