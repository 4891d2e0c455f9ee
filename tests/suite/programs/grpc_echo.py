"""A gRPC echo without TLS: `serve ADDRESS`, or `call TARGET [AUTHORITY]`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def serve(address: str) -> None:
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    handler = grpc.method_handlers_generic_handler("lab", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(address)
    server.start()
    print("listening", flush=True)
    server.wait_for_termination()


def call(target: str, authority: str = "") -> None:
    options = [("grpc.default_authority", authority)] if authority else []
    with grpc.insecure_channel(target, options) as channel:
        print(channel.unary_unary("/lab/Echo")(b"knock", timeout=30).decode())


if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    call(*sys.argv[2:])
