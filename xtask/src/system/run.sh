#!/bin/sh
# The system lab's one service: installs fence as a user would, then runs the tests.
set -eu
dpkg --install /lab/fence.deb | cat
install /lab/lab-probe /usr/local/bin/probe

status=0
export FENCE_LAB_PATIENCE=180
if [ -e /lab/bench ]; then
    /lab/bench container || status=$?
else
    # The tests share the machine, so they take turns.
    # shellcheck disable=SC2046
    /lab/suite --color never --test-threads 1 --nocapture $(cat /lab/filter) || status=$?
fi
echo "suite exited with $status"
