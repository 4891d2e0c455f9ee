#!/usr/bin/python3 -I
"""Asks in a desktop dialog whether a fenced job may reach a host. Needs zenity.

install -D ask-desktop.py ~/.config/fence/ask-desktop.py
fence run --ask ~/.config/fence/ask-desktop.py -- my-agent
"""

import json
import shlex
import subprocess
import sys

question = json.load(sys.stdin)
# The job chose its command line, so show it as one short line of plain text, below the host.
command = "".join(c if c.isprintable() else "?" for c in shlex.join(question["command"]))[:200]
text = f"Allow {question['host']} for the rest of this run?\n\nCommand: {command}\nRun: {question['run_id']}"

# Deny is the default, since the dialog may appear while you are typing.
options = ["--title=fence", "--no-markup", "--ok-label=Allow", "--cancel-label=Deny", "--default-cancel"]
sys.exit(subprocess.run(["zenity", "--question", *options, f"--text={text}"], check=False).returncode)
