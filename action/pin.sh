#!/bin/sh
# Has the action fetch the x86-64 tarball $1 from the directory at the URL $2, and check it.
set -eu
checksum=$(sha256sum <"$1")
printf '{ "x64": { "url": "%s", "sha256": "%s" } }\n' "$2/${1##*/}" "${checksum%% *}" >"$(dirname "$0")/release.json"
