"""Opens a report in Chromium, types into its filters, and prints what a reader would see as JSON.

Usage: browser.py PAGE [LABEL=WORDS]...
"""

import json
import os
import subprocess
import sys
import tempfile
from typing import Any

SEEN = """({
  hosts: [...document.querySelectorAll("tbody tr")].filter((row) => row.checkVisibility())
    .map((row) => row.querySelector("code").textContent),
  text: document.body.textContent,
  tags: [...new Set([...document.querySelectorAll("body *")].map((it) => it.localName))],
  scripts: document.scripts.length,
})"""


class Browser:
    """Speaks the DevTools protocol on descriptors 3 and 4."""

    def __init__(self, profile: str) -> None:
        (its_input, self.output), (self.input, its_output) = os.pipe(), os.pipe()
        flags = "--headless --disable-gpu --no-first-run --disable-background-networking --remote-debugging-pipe"
        script = f"exec chromium {flags} --user-data-dir={profile} 3<&0 4>&1 </dev/null >&2"
        self.process = subprocess.Popen(["sh", "-c", script], stdin=its_input, stdout=its_output)
        os.close(its_output)
        self.pending = b""
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}

    def receive(self) -> dict[str, Any]:
        while b"\0" not in self.pending:
            chunk = os.read(self.input, 1 << 16)
            assert chunk, "Chromium has exited"
            self.pending += chunk
        text, self.pending = self.pending.split(b"\0", 1)
        message: dict[str, Any] = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **params: object) -> dict[str, Any]:
        request = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.output, json.dumps(request).encode() + b"\0")
        while "id" not in (reply := self.receive()):
            pass
        result: dict[str, Any] = reply["result"]
        return result

    def evaluate(self, expression: str) -> dict[str, Any]:
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        value: dict[str, Any] = result["result"].get("value", {})
        return value

    def params_of(self, *methods: str) -> list[dict[str, Any]]:
        return [event["params"] for event in self.events if event["method"] in methods]


def main(page: str, filters: list[str], profile: str) -> None:
    browser = Browser(profile)
    target = browser.call("Target.createTarget", url="about:blank")
    browser.session = browser.call("Target.attachToTarget", flatten=True, **target)
    for domain in "Page", "Network", "Runtime", "Log":
        browser.call(f"{domain}.enable")
    browser.events.clear()
    browser.call("Page.navigate", url=f"file://{os.path.abspath(page)}")
    while not browser.params_of("Page.loadEventFired", "Page.javascriptDialogOpening"):
        browser.receive()
    views = [browser.evaluate(SEEN)]
    for label, words in (each.split("=") for each in filters):
        browser.evaluate(f"document.querySelector('input[aria-label=\"{label}\"]').select()")
        browser.call("Input.insertText", text=words)
        views.append(browser.evaluate(SEEN))
    requests = [each["request"]["url"] for each in browser.params_of("Network.requestWillBeSent")]
    errors = browser.params_of("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")
    print(json.dumps({"views": views, "requests": requests, "errors": errors}))
    os.close(browser.output)
    browser.process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        main(sys.argv[1], sys.argv[2:], directory)
