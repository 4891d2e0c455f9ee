#!/bin/sh
# Process 1 of the emulated machine. If it ends early the kernel panics, and there is no verdict.
set -eu
export PATH=/usr/bin

case ${1-boot} in
boot)
    /usr/bin/busybox --install -s /usr/bin
    mkdir -p /dev /etc /mnt /proc /run /sys /tmp /usr/local
    # pivot_root refuses to leave the kernel's first root, so put a copy of that mount on top of it.
    mount --bind / /mnt
    cd /mnt
    mount --move . /
    exec chroot . /init prepare
    ;;
prepare)
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t securityfs securityfs /sys/kernel/security
    mount -t devtmpfs devtmpfs /dev
    mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
    chmod u+s /usr/bin/sudo
    for module in /modules/*; do
        insmod "$module"
    done
    busybox ip link set lo up

    status=0
    case $LAB_PIDS in
        Host) /init test || status=$? ;;
        Container) unshare --pid --fork --mount-proc /init test || status=$? ;;
    esac
    echo "suite exited with $status"
    poweroff -f
    ;;
test)
    export HOME=/tmp
    # Shows what this kernel leaves open, and stops at once if its verifier refuses a program.
    /lab/fence doctor >/tmp/doctor || { cat /tmp/doctor; exit 1; }
    cat /tmp/doctor
    # The programs for Unix sockets must load, though nothing has mounted /sys/fs/bpf.
    # The tests would accept a limit in their place.
    case $(uname -rm) in
        6.1.*aarch64) grep -q trampolines /tmp/doctor ;;
        *) grep -q '^ok  *Unix sockets' /tmp/doctor ;;
    esac
    # shellcheck disable=SC2046
    FENCE_LAB_PATIENCE=180 /lab/suite --color never $(cat /lab/filter)

    # Last, since only a reboot undoes it.
    echo confidentiality >/sys/kernel/security/lockdown
    # The kernel checks it when a program is loaded, so the kept ones must go.
    rm -r /sys/fs/bpf/fence
    /lab/fence run -- true 2>/tmp/refusal && exit 1
    cat /tmp/refusal
    grep -q 'lockdown=integrity' /tmp/refusal && [ "$(wc -l </tmp/refusal)" = 1 ]
    ;;
esac
