#!/bin/sh
# Lets the members of the group `fence` run the helper as root. dpkg keeps that through upgrades, and an
# administrator's own `dpkg-statoverride` for the helper stands.
set -eu
helper=/usr/bin/fence-helper

if [ "$1" = configure ]; then
    getent group fence >/dev/null || groupadd --system fence
    dpkg-statoverride --list "$helper" >/dev/null ||
        dpkg-statoverride --update --add root fence 4750 "$helper"
fi
