#!/bin/sh
# pin.sh URL TARBALL...: has the action fetch each tarball from the directory at URL, and check it.
set -eu
url=$1
shift
separator='{'
for tarball; do
    # Node's name for the architecture.
    case ${tarball##*/} in
        *x86_64*) architecture=x64 ;;
        *aarch64*) architecture=arm64 ;;
        *) echo "pin.sh: $tarball is not named for x86_64 or aarch64" >&2 && exit 1 ;;
    esac
    checksum=$(sha256sum <"$tarball")
    pins="${pins-}$separator \"$architecture\": { \"url\": \"$url/${tarball##*/}\", \"sha256\": \"${checksum%% *}\" }"
    separator=,
done
echo "$pins }" >"$(dirname "$0")/release.json"
