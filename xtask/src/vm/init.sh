#!/bin/sh
# The first process of a machine that is made of this one's programs. It runs /task.
set -eu
export PATH=/usr/bin HOME=/root LANG=C.UTF-8

busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
busybox mount -t devtmpfs devtmpfs /dev
busybox mount -t tmpfs tmpfs /tmp
mkdir /dev/pts
busybox mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
for module in /modules/*; do
    [ ! -e "$module" ] || busybox insmod "$module"
done
busybox ip link set lo up
busybox sysctl -qw kernel.pid_max=4194304

status=0
setsid -w /task </dev/null >/dev/ttyS1 2>&1 || status=$?
echo "$status" >/dev/ttyS2
busybox poweroff -f
