#!/usr/bin/python3
"""Runs each tool call of an agent's harness in one fence, which is built once."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def fence(*policy: str) -> Iterator[str]:
    """Yields the id of a started fence. Leaving the block ends all that is still running in it."""
    run = subprocess.check_output(["fence", "start", *policy], text=True).strip()
    try:
        yield run
    finally:
        subprocess.run(["fence", "stop", run], check=True)


def tool(run: str, script: str, timeout: float = 120) -> str:
    """Returns what the model should read, with a line for each host that the call was refused.

    On a timeout Python kills `fence exec`. If the script is still running, that ends all that it has started.
    """
    try:
        call = subprocess.run(
            ["fence", "exec", run, "--", "sh", "-c", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=timeout,
            check=False,
        )
    except subprocess.TimeoutExpired as expired:
        output, ending = expired.stdout or b"", "timed out"
    else:
        output, ending = call.stdout, f"exit {call.returncode}"
    return f"{output.decode(errors='replace')}[{ending}]"


if __name__ == "__main__":
    with fence("--allow", "example.com") as session:
        print(tool(session, "curl -fsS http://example.com/"))
        print(tool(session, "python3 -m http.server 8000 >/dev/null 2>&1 &"))
        print(tool(session, "curl -fs --retry 5 --retry-connrefused http://localhost:8000/"))
