"""Writes COUNT npm packages to be served at URL, and a project in `app` whose lock file names them all."""

import base64
import hashlib
import io
import json
import random
import sys
import tarfile
from pathlib import Path

count, url = int(sys.argv[1]), sys.argv[2]
random.seed(1)


def source() -> str:
    return "".join(f"exports.v{n} = {random.getrandbits(64)}n;\n" for n in range(120))


def tarball(name: str) -> bytes:
    files = {f"lib/part{n}.js": source() for n in range(20)}
    files["package.json"] = json.dumps({"name": name, "version": "1.0.0", "main": "lib/part0.js"})
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


names = [f"package-{n}" for n in range(count)]
project = {"name": "app", "version": "1.0.0", "dependencies": dict.fromkeys(names, "1.0.0")}
locked: dict[str, object] = {"": project}
for name in names:
    content = tarball(name)
    Path(f"{name}.tgz").write_bytes(content)
    digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
    entry = {"version": "1.0.0", "resolved": f"{url}/{name}.tgz", "integrity": f"sha512-{digest}"}
    locked[f"node_modules/{name}"] = entry

Path("app").mkdir(exist_ok=True)
Path("app/package.json").write_text(json.dumps(project))
Path("app/package-lock.json").write_text(json.dumps({"name": "app", "lockfileVersion": 3, "packages": locked}))
for n in range(300):
    Path(f"app/source{n}.js").write_text(source())
