"""A node in qemu. The kubelet and containerd run only there, since they rewrite sysctls and cgroups."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

from cachesvc.localcluster.process import Process, free_ports
from tests.node import debian, image
from tests.support.waiting import wait_until

# The apiserver reaches the kubelet by the node's name, through a port that qemu forwards.
NODE = "localhost"
_SERVICE_ADDRESS = "10.96.0.1:443"
_PACKAGES = (
    *("base-files", "dash", "coreutils", "mount", "util-linux", "iproute2", "kmod", "liblzma5"),
    *("linux-image-cloud-amd64", "containerd", "runc", "containernetworking-plugins"),
)
_ADDRESSES = {"subnet": "10.96.0.0/24", "rangeStart": "10.96.0.100", "gateway": "10.96.0.15"}
_BRIDGE = {"type": "bridge", "bridge": "cni0", "ipam": {"type": "host-local", "ranges": [[_ADDRESSES]]}}
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
    "etc/machine-id": "0" * 32,
    "etc/cni/net.d/pods.conflist": json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [_BRIDGE]}),
    "etc/containerd/config.toml": f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image.PAUSE_IMAGE}"
cni.bin_dir = "/usr/lib/cni"
""",
    "init": Path(__file__).with_name("init.sh").read_text(),
}
_KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "makeIPTablesUtilChains": False,
    # Walking the file systems costs much under emulation.
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    # The guest is slow enough as it is.
    "cpuCFSQuota": False,
    "runtimeRequestTimeout": "10m",
}
# qemu runs this for each connection to the Service's address, which is its standard input.
_RELAY = """
import os, socket, sys, threading
def pump(source, target):
    try:
        while data := source.recv(65536):
            target.sendall(data)
    finally:
        os._exit(0)
guest, apiserver = socket.socket(fileno=0), socket.create_connection(("127.0.0.1", int(sys.argv[1])))
guest.setblocking(True)
threading.Thread(target=pump, args=(guest, apiserver)).start()
pump(apiserver, guest)
"""


class Guest:
    def __init__(self, binaries):
        """Builds whatever is not cached."""
        self._qemu = debian.unpacked("qemu", "qemu-system-x86")
        self._system = debian.unpacked("guest", *_PACKAGES)
        self._kubelet = binaries / "kubelet"
        pause, self._image = image.archives()
        inputs = (_PACKAGES, _FILES, pause.stat().st_mtime)
        self._disk = debian.cached("disk", inputs, lambda folder: self._make_disk(folder, pause)) / "root.img"

    @contextlib.contextmanager
    def joining(self, cluster, folder):
        """Runs the kubelet. What it writes to the disk is forgotten afterwards."""
        (port,) = free_ports(1)
        cluster_entry = {"server": f"https://{_SERVICE_ADDRESS}", "certificate-authority": "/mnt/ca.crt"}
        kubeconfig = json.loads(cluster.kubeconfig.read_text())
        kubeconfig["clusters"][0]["cluster"] = cluster_entry
        files = {
            "image.tar": self._image,
            "kubelet": self._kubelet,
            "ca.crt": cluster.ca_file,
            "kubeconfig": json.dumps(kubeconfig),
            "kubelet.json": json.dumps(_KUBELET_CONFIG | {"port": port}),
            "start.sh": "/mnt/kubelet --config=/mnt/kubelet.json --kubeconfig=/mnt/kubeconfig"
            f" --hostname-override={NODE} --node-ip=10.96.0.15 --housekeeping-interval=1m",
        }
        (relay := folder / "relay.py").write_text(_RELAY)
        forwards = (
            f",guestfwd=tcp:{_SERVICE_ADDRESS}-cmd:{sys.executable} -IS {relay} {cluster.port}"
            f",hostfwd=tcp:127.0.0.1:{port}-10.96.0.15:{port}"
        )
        qemu = self._boot(f"{self._disk},snapshot=on", files, folder, forwards)
        try:
            yield qemu
        finally:
            qemu.stop(grace=10)

    def _make_disk(self, folder, pause):
        debian.copy(self._system, root := folder / "root")
        for name, text in _FILES.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "init").chmod(0o755)
        (root / "mnt").mkdir()
        debian.run_in(root, "depmod $(ls /lib/modules)")
        _pack(root, disk := folder / "root.img", "4G")
        start = (
            "sync; echo imported; echo u >/proc/sysrq-trigger; sleep 3; echo o >/proc/sysrq-trigger; sleep 60"
        )
        qemu = self._boot(disk, {"image.tar": pause, "start.sh": start}, folder)
        try:
            wait_until(lambda: not qemu.running, timeout=3600, interval=1)
        finally:
            qemu.stop()
        assert "imported" in qemu.log.read_text(errors="replace"), qemu.log_tail()
        (folder / "files.img").unlink()

    def _boot(self, disk, files, folder, forwards=""):
        (content := folder / "files").mkdir()
        for name, each in files.items():
            shutil.copy(each, content / name) if isinstance(each, Path) else (content / name).write_text(each)
        _pack(content, folder / "files.img", "1G")
        libraries = self._qemu / "usr/lib/x86_64-linux-gnu"
        command = [
            *(libraries / "ld-linux-x86-64.so.2", "--library-path", libraries),
            self._qemu / "usr/bin/qemu-system-x86_64",
            *("-L", self._qemu / "usr/share/qemu", "-L", self._qemu / "usr/share/seabios"),
            *("-accel", "tcg", "-cpu", "qemu64", "-smp", "1", "-m", "3G"),
            *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
            *("-kernel", *self._system.glob("boot/vmlinuz-*")),
            *(
                "-append",
                "root=/dev/nvme0n1 rw rootwait init=/init console=ttyS0 quiet panic=-1 mitigations=off",
            ),
            # The kernel needs no initrd for NVMe. Two disks of one kind would swap their names now and then.
            *("-drive", f"id=root,if=none,format=raw,cache=unsafe,file={disk}"),
            *("-device", "nvme,serial=root,drive=root"),
            *("-drive", f"if=virtio,format=raw,file={folder / 'files.img'}"),
            # With `restrict`, the guest reaches nothing but what is forwarded.
            *("-netdev", f"user,id=net,net=10.96.0.0/24,ipv6=off,restrict=on{forwards}"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
        ]
        return Process(command, folder / "guest.log", {"TMPDIR": str(folder)})


def _pack(folder, disk, size):
    mke2fs = shutil.which("mke2fs", path=f"{debian.PATH}:/sbin")
    subprocess.run([mke2fs, "-q", "-t", "ext4", "-d", folder, disk, size], check=True)
    shutil.rmtree(folder)
