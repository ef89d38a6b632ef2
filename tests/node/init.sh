#!/bin/sh
# The guest's first process. It starts containerd, and then the script on the second disk.
set -eu
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /run
mount --make-rshared /
modprobe -a virtio_blk virtio_net overlay bridge veth
mount -o ro /dev/vda /mnt

# Pods join qemu's network by a bridge, so they need neither routes nor NAT.
ip link set lo up
ip link add cni0 type bridge
ip link set eth0 master cni0 up
ip address add 10.96.0.15/24 dev cni0
ip link set cni0 up
ip route add default via 10.96.0.2

containerd --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 1; done
ctr --namespace k8s.io images import /mnt/image.tar
. /mnt/start.sh
