#!/usr/bin/python3
"""A service on systemd's own library. It answers `GET /state`, and `GET /fetch/URL` with what that gives."""

import os
import signal
import socket
import sys
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import FrameType

import systemd.daemon as daemon

reloads = 0


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        text = f"reloads={reloads} uid={os.getuid()} caller={self.client_address[0]}"
        if self.path.startswith("/fetch/"):
            try:
                text = urllib.request.urlopen(self.path.removeprefix("/fetch/"), timeout=60).read().decode()
            except OSError as error:
                text = f"failed: {error}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())
        if self.path == "/hang":
            self.connection.shutdown(socket.SHUT_WR)
            time.sleep(600)


def reload(_number: int, _frame: FrameType | None) -> None:
    global reloads
    reloads += 1


def stop(_number: int, _frame: FrameType | None) -> None:
    time.sleep(float(os.environ.get("STOP_SECONDS", "0")))
    sys.exit(0)


signal.signal(signal.SIGHUP, reload)
signal.signal(signal.SIGTERM, stop)
server = HTTPServer(("0.0.0.0", 8080), Handler, bind_and_activate=False)
if passed := daemon.listen_fds():
    server.socket = socket.socket(fileno=passed[0])
else:
    server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.socket.bind(server.server_address)
    server.socket.listen()
server.timeout = 0.5
daemon.notify("READY=1\nSTATUS=serving")
while True:
    # As sd_watchdog_enabled() has it.
    if os.environ.get("WATCHDOG_PID") == str(os.getpid()):
        daemon.notify("WATCHDOG=1")
    server.handle_request()
