#!/bin/sh
# The group stays: a sudoers rule or a file may still name it.
set -eu
helper=/usr/bin/fence-helper

if [ "$1" = purge ] && dpkg-statoverride --list "$helper" >/dev/null; then
    dpkg-statoverride --remove "$helper"
fi

# The programs that were kept for later jobs. dpkg runs this at an upgrade too. Running jobs stay fenced.
rm -rf /sys/fs/bpf/fence || true
