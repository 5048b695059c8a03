#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Its arguments are the guest's address and the modules to load.
set -e
/bin/busybox mkdir -p /proc /sys /dev /run /tmp /mnt /sbin /var/tmp /var/lib/nfs/rpc_pipefs
/bin/busybox --install -s /bin
export PATH=/usr/sbin:/bin
ln -s /run /var/run
ln -s /proc/mounts /etc/mtab
ln -s /bin/busybox /sbin/modprobe
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev

address=$1
shift
modprobe -a "$@"
hostname guest.test
ip link set lo up
ip link set eth0 up
ip address add "$address/24" dev eth0
echo "the guest is up"
exec nc -ll -p 2323 -e /bin/sh
