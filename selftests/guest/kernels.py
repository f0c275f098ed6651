# SPDX-License-Identifier: Apache-2.0
"""Debian's stock kernels, unpacked once per machine in the form that boots fastest."""

import dataclasses
import fcntl
import lzma
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

META_PACKAGES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
CACHE = Path(os.environ.get("OSBPF_KERNEL_CACHE", "/var/cache/osbpf-selftests"))
CACHE_FORMAT = 1

BOOT_MODULES = ["virtio_pci", "virtio_console", "virtio_blk", "9pnet_virtio", "9p", "overlay"]
KEPT_MODULES = ["arch/*", "crypto/*", "fs/*", "lib/*", "net/*", "drivers/block/*",
                "drivers/*virtio*", "drivers/net/veth*", "drivers/net/tun*"]

# Fields of the x86 boot protocol's setup header.
SETUP_SECTORS_AT, PAYLOAD_AT, SECTOR_BYTES = 0x1F1, 0x248, 512
XZ_MAGIC = b"\xfd7zXZ"


@dataclasses.dataclass(frozen=True)
class Kernel:
    """`root` holds vmlinux and lib/modules, as `modprobe -d` expects."""
    root: Path

    @property
    def image(self):
        return self.root / "vmlinux"

    def boot_modules(self):
        """The modules needed to reach the host's files, in loading order."""
        (release,) = (self.root / "lib/modules").iterdir()
        plan = _output("/sbin/modprobe", "-d", self.root, "-S", release.name, "-C", os.devnull,
                       "--show-depends", "-a", *BOOT_MODULES)
        return [Path(path) for path in dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.M))]


def fetch(series):
    """Returns the cached kernel of a series, downloading it first if need be."""
    root = CACHE / f"linux-{series}.v{CACHE_FORMAT}"
    if not root.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / "lock", "w") as lock, tempfile.TemporaryDirectory(dir=CACHE) as work:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not root.exists():
                _unpack(_download(series, Path(work)), Path(work, "root")).rename(root)
    return Kernel(root)


def _output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def _download(series, directory):
    depends = _output("apt-cache", "depends", META_PACKAGES[series])
    package = re.search(rf"Depends: (linux-image-{re.escape(series)}\.\S+)", depends)
    if not package:
        raise SystemExit(f"apt offers no Linux {series}: use Debian 12's sources, "
                         "security updates included, and run apt-get update")
    _output("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "download", package[1],
            cwd=directory)
    return next(directory.glob("*.deb"))


def _unpack(package, root):
    root.mkdir()
    members = ["./boot/vmlinuz-*", "./lib/modules/*/modules.*"]
    members += [f"./lib/modules/*/kernel/{pattern}" for pattern in KEPT_MODULES]
    with subprocess.Popen(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE) as deb:
        _output("tar", "-x", "-C", root, "--wildcards", *members, stdin=deb.stdout)

    # Decompressing is slow under emulation, so all of it is done here.
    (root / "vmlinux").write_bytes(_decompress(next(root.glob("boot/vmlinuz-*")).read_bytes()))
    shutil.rmtree(root / "boot")
    for module in root.rglob("*.ko.xz"):
        module.with_suffix("").write_bytes(lzma.decompress(module.read_bytes()))
        module.unlink()
    (release,) = (root / "lib/modules").iterdir()
    _output("/sbin/depmod", "-b", root, release.name)
    return root


def _decompress(bz_image):
    offset, length = struct.unpack_from("<II", bz_image, PAYLOAD_AT)
    start = (bz_image[SETUP_SECTORS_AT] + 1) * SECTOR_BYTES + offset
    payload = bz_image[start:start + length - 4]  # The last word is the unpacked size.
    unpacker = "xz" if payload.startswith(XZ_MAGIC) else "zstd"
    return subprocess.run([unpacker, "-dc"], input=payload, stdout=subprocess.PIPE,
                          check=True).stdout
