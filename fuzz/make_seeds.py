#!/usr/bin/env python3
"""Records what real clients send first, and compiles a small BTF file, into seeds/.

It runs in namespaces of its own, where the one name it uses leads to its own listener.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

SEEDS = Path(__file__).resolve().parent / "seeds"
NAME = "seed.example.com"
PORT = 8443
ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}

JAVA = """
import java.net.URI;
import java.net.http.*;
class Get {
    public static void main(String[] words) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(words[0])).build();
        HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.discarding());
    }
}
"""

# The members that fence looks for, with the anonymous members and bit fields of the real ones.
STRUCTURES = """
struct mm_struct { struct { long start_brk, arg_start, arg_end; }; };
struct pid { int count; unsigned level; long numbers[1]; };
struct task_struct {
    unsigned flag : 1;
    struct mm_struct *mm;
    int tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
};
struct ns_common { void *stashed; unsigned inum; };
struct pid_namespace { int level; struct ns_common ns; };
struct kernfs_node { union { int hash; long id; }; };
struct cgroup { enum { LIVE, DEAD } state; struct kernfs_node *kn; };
struct sock_cgroup_data { struct cgroup *cgroup; };
struct sock { int (*callback)(int); struct sock_cgroup_data sk_cgrp_data; };
struct socket { short type; struct sock *sk; };
struct unix_address { int len; char name[1]; };
struct unix_sock { struct sock sk; struct unix_address *addr; };
struct bpf_sock_addr_kern { struct sock *sk; void *uaddr; };
struct bpf_sock_addr_kern call;
struct { struct task_struct a; struct pid_namespace b; struct socket c; struct unix_sock d; } all;
"""


def clients() -> Iterator[tuple[str, list[str]]]:
    urlopen = "import sys, urllib.request as r; r.urlopen(sys.argv[1])"
    for scheme, kind in [("https", "tls"), ("http", "http")]:
        url = f"{scheme}://{NAME}:{PORT}/"
        yield f"curl.{kind}", ["curl", url]
        yield f"git.{kind}", ["git", "ls-remote", url]
        yield f"java.{kind}", ["java", "Get.java", url]
        yield f"node.{kind}", ["node", "--eval", "fetch(process.argv[1])", url]
        yield f"python.{kind}", ["python3", "-c", urlopen, url]
    openssl = ["openssl", "s_client", "-connect", f"{NAME}:{PORT}"]
    yield "openssl.tls", openssl
    yield "openssl-1.2.tls", [*openssl, "-tls1_2"]
    protocols = ",".join(["x" * 99] * 20)
    yield "openssl-split.tls", [*openssl, "-max_send_frag", "512", "-alpn", protocols]
    yield "curl-proxy.http", ["curl", "--proxy", f"{NAME}:{PORT}", f"http://{NAME}/"]
    cleartext = f"http://{NAME}:{PORT}"
    yield "curl.http2", ["curl", "--http2-prior-knowledge", cleartext]
    yield "node.http2", ["node", "--eval", "http2.connect(process.argv[1]).request()", cleartext]


def first_bytes(command: list[str]) -> bytes:
    """All that `command` sends before it waits for an answer."""
    quiet = subprocess.DEVNULL
    with socket.create_server(("127.0.0.1", PORT)) as listener:
        listener.settimeout(60)
        client = subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        with client, listener.accept()[0] as connection:
            connection.settimeout(60)
            flight = connection.recv(65536)
            connection.settimeout(0.5)
            try:
                while more := connection.recv(65536):
                    flight += more
            except TimeoutError:
                pass
            client.kill()
    return flight


def main() -> None:
    Path("hosts").write_text(f"127.0.0.1 localhost {NAME}\n")
    Path("Get.java").write_text(JAVA)
    Path("kernel.c").write_text(STRUCTURES)
    for step in [
        ["mount", "--bind", "hosts", "/etc/hosts"],
        ["ip", "link", "set", "lo", "up"],
        ["gcc", "-gbtf", "-c", "kernel.c"],
        ["objcopy", "--dump-section", f".BTF={SEEDS}/btf/structures", "kernel.o"],
    ]:
        subprocess.run(step, check=True)
    for name, command in clients():
        (SEEDS / "first_bytes" / name).write_bytes(first_bytes(command))


if sys.argv[1:] == ["--inside"]:
    main()
else:
    with tempfile.TemporaryDirectory() as scratch:
        unshare = ["unshare", "--map-root-user", "--mount", "--net"]
        script = [sys.executable, str(Path(__file__).resolve()), "--inside"]
        sys.exit(subprocess.run(unshare + script, cwd=scratch).returncode)
