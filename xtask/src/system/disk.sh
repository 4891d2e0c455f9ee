#!/bin/sh
# Builds the system lab's disk ($1), and copies out its kernel ($2) and an initramfs ($3). Runs as root.
set -eu
work=$(mktemp -d /var/tmp/fence-system.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

mmdebstrap --quiet --variant=minbase --skip=cleanup/reproducible \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --include=linux-image-cloud-amd64,tiny-initramfs,kmod,udev,systemd-sysv,dbus,dbus-user-session,libpam-systemd \
    --include=systemd-resolved,libnss-resolve,sudo,cron,iproute2,iptables,nftables,procps,logrotate,bpftool \
    --include=docker.io,docker-cli,docker-buildx,docker-compose,podman,crun,netavark,aardvark-dns,uidmap \
    --include=busybox-static,bubblewrap,ca-certificates,curl,git,iputils-ping,make,python3,python3-systemd,nodejs \
    trixie "$root" "$MIRROR"

echo labhost >"$root/etc/hostname"
printf '127.0.0.1 localhost\n::1 localhost\n127.0.1.1 labhost\n' >"$root/etc/hosts"
ln -sf ../run/systemd/resolve/stub-resolv.conf "$root/etc/resolv.conf"
rm -f "$root"/etc/apt/sources.list "$root"/etc/apt/apt.conf.d/*mmdebstrap*

# The tests come on the second disk, as a tar file.
cat >"$root/etc/systemd/system/lab.service" <<'UNIT'
[Unit]
After=dbus.service systemd-resolved.service systemd-logind.service systemd-user-sessions.service

[Service]
ExecStart=/bin/sh -c 'mkdir -p /lab && tar -xf /dev/vdb -C /lab --no-same-owner && sh /lab/run.sh; poweroff -ff'
Slice=lab.slice
StandardOutput=tty
TTYPath=/dev/ttyS0

[Install]
WantedBy=multi-user.target
UNIT
chroot "$root" systemctl --quiet enable lab.service
# Docker starts with its first client. Under emulation, the rest only takes time from the tests.
chroot "$root" systemctl --quiet disable docker.service containerd.service podman.service podman-auto-update.service
chroot "$root" systemctl --quiet mask serial-getty@ttyS0.service getty.target timers.target \
    podman-restart.service podman-clean-transient.service netavark-dhcp-proxy.service

mkdir -p "$work/initramfs/dev" "$work/initramfs/new"
cp "$root/usr/bin/busybox" "$root"/usr/lib/modules/*/kernel/drivers/block/virtio_blk.ko* "$work/initramfs"
cat >"$work/initramfs/init" <<'INIT'
#!/busybox sh
/busybox mount -t devtmpfs devtmpfs /dev
/busybox insmod /virtio_blk.ko*
/busybox mount -t ext4 /dev/vda /new
exec /busybox switch_root /new /sbin/init
INIT
chmod +x "$work/initramfs/init"
(cd "$work/initramfs" && find . | cpio --quiet --create --format=newc) >"$3"
cat "$root"/boot/vmlinuz-* >"$2"
/sbin/mke2fs -q -F -t ext4 -d "$root" "$1" 4G
