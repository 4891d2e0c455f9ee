"""Uses a control socket from a process that exits, and gives its pid to an unfenced one."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Callable

SCENARIO, CGROUPS = sys.argv[1:]


def join(cgroup: str) -> None:
    os.makedirs(f"{CGROUPS}/{cgroup}", exist_ok=True)
    with open(f"{CGROUPS}/{cgroup}/cgroup.procs", "w") as members:
        members.write("0")


def frame(message: object) -> bytes:
    body = json.dumps(message).encode()
    return struct.pack("I", len(body)) + body


def then_reuse_its_pid(work: Callable[[], None]) -> None:
    pid = os.fork()
    if pid == 0:
        work()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
    with open("/proc/sys/kernel/ns_last_pid", "w") as last:
        last.write(str(pid - 1))
    assert subprocess.Popen(["sleep", "600"]).pid == pid


def ask_for_grant(run: str, host: str) -> socket.socket:
    client = socket.socket(socket.AF_UNIX)
    client.connect(f"\0fence/run/{run}")
    answer, to_answer = socket.socketpair()
    socket.send_fds(client, [frame({"Grant": [[host], 0]})], [to_answer.fileno()])
    return answer


def as_client() -> None:
    attach = "fence attach --unit app --receipt /tmp/attached.json"
    fence = subprocess.Popen(attach.split(), stderr=subprocess.PIPE, text=True)
    assert fence.stderr
    line = next(line for line in fence.stderr if "attached to" in line)
    run = line.split(" as run ")[1].split(";")[0]

    def covered() -> None:
        join("app.service")
        ask_for_grant(run, "by-covered.test")

    fence.send_signal(signal.SIGSTOP)
    os.waitpid(fence.pid, os.WUNTRACED)
    then_reuse_its_pid(covered)
    uncovered = ask_for_grant(run, "by-uncovered.test")
    fence.send_signal(signal.SIGCONT)
    assert b"Ok" in uncovered.recv(99)
    fence.terminate()
    assert fence.wait() == 0


def listen(name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0fence/start/0/{name}")
    listener.listen()
    return listener


def collect(listener: socket.socket, name: str) -> None:
    """Poses as a started fence, and writes what it is sent to a file."""
    stream = listener.accept()[0]
    with open(f"/tmp/{name}", "wb", buffering=0) as log:
        while request := stream.recv(1 << 16):
            log.write(request)
            if b"Identify" not in request:
                break
            stream.sendall(frame("a"))
    os._exit(0)


def gets_the_environment(name: str) -> bool:
    command = ["fence", "exec", name, "--", "true"]
    subprocess.run(command, stderr=subprocess.DEVNULL, check=False)
    with open(f"/tmp/{name}", "rb") as log:
        return b"environment" in log.read()


def as_server() -> None:
    ready, to_ready = os.pipe()
    if os.fork() == 0:
        listener = listen("unfenced")
        os.write(to_ready, b"\n")
        collect(listener, "unfenced")
    os.read(ready, 1)
    print("unfenced:", gets_the_environment("unfenced"), flush=True)

    def in_job() -> None:
        join("fence-job")
        listener = listen("job")
        if os.fork() == 0:
            collect(listener, "job")

    then_reuse_its_pid(in_job)
    print("job:", gets_the_environment("job"))


{"client": as_client, "server": as_server}[SCENARIO]()
