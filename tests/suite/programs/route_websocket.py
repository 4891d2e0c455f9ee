"""A WebSocket server that greets with the key that it got and then echoes, and its client.

Usage: route_websocket.py [ADDRESS PEM]
"""

import os
import ssl
import sys
from typing import Any

from websockets.sync.client import connect
from websockets.sync.server import serve


def greet(peer: Any) -> None:  # noqa: ANN401
    key = peer.request.headers["Authorization"]
    peer.send([key[:12], key[12:]])
    peer.send(key.upper())
    for message in peer:
        peer.send(message)


if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[2])
    with serve(greet, sys.argv[1], 443, ssl=context, max_size=None) as server:
        print("listening", flush=True)
        server.serve_forever()
else:
    url, key = os.environ["URL"].replace("http", "ws"), "Bearer " + os.environ["KEY"]
    with connect(url, additional_headers={"Authorization": key}, max_size=None) as client:
        assert client.recv() == key
        print(client.recv())
        large = os.urandom(3 << 20)
        client.send(large)
        assert client.recv() == large and client.ping().wait()
