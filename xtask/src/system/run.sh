#!/bin/sh
# The system lab's one service: installs fence as a user would, then runs the tests.
set -eu
export FENCE_LAB_PATIENCE=180

# The tests share the machine, so they take turns.
run_tests() {
    if /lab/suite --list "$@" | grep -q ': test$'; then
        /lab/suite --color never --test-threads 1 --nocapture "$@" || echo $? >/lab/status
    fi
}

if [ -e /lab/resume ]; then
    # A test has rebooted the machine, and goes on from there.
    test=$(cat /lab/resume)
    rm /lab/resume
    run_tests --exact "$test"
elif [ -e /lab/status ]; then
    echo "the machine has restarted by itself"
    exit 1
else
    echo 0 >/lab/status
    dpkg --install /lab/fence.deb | cat
    install /lab/lab-probe /usr/local/bin/probe
    if [ -e /lab/bench ]; then
        /lab/bench container || echo $? >/lab/status
    else
        # shellcheck disable=SC2046
        set -- $(cat /lab/filter)
        /lab/suite --list "$@" | grep -q ': test$' || echo 1 >/lab/status
        run_tests --skip boot:: "$@"
        # The test that reboots comes last.
        if /lab/suite --list "$@" | grep -q '^boot::'; then
            run_tests boot::
        fi
    fi
fi
echo "suite exited with $(cat /lab/status)"
