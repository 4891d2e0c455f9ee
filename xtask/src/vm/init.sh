#!/bin/sh
# Process 1 of the emulated machine. If it ends early the kernel panics, and there is no verdict.
set -eu
export PATH=/usr/bin

if [ $# -eq 0 ]; then
    /usr/bin/busybox --install -s /usr/bin
    mkdir -p /dev /etc /mnt /proc /run /sys /tmp /usr/local
    # pivot_root refuses to leave the kernel's first root, so put a copy of that mount on top of it.
    mount --bind / /mnt
    cd /mnt
    mount --move . /
    exec chroot . /init moved
fi

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
chmod u+s /usr/bin/sudo
for module in /modules/*; do
    insmod "$module"
done

# Shows what this kernel leaves open, and stops at once if its verifier refuses a program.
busybox ip link set lo up
HOME=/tmp /lab/fence doctor >/tmp/doctor || { cat /tmp/doctor; exit 1; }
cat /tmp/doctor
# These kernels take the programs for Unix sockets. The tests would accept a limit in their place.
if grep -E 'abstract_sockets|late_sockets' /tmp/doctor; then
    exit 1
fi

status=0
# shellcheck disable=SC2046
FENCE_LAB_PATIENCE=180 /lab/suite --color never $(cat /lab/filter) || status=$?
echo "suite exited with $status"
poweroff -f
