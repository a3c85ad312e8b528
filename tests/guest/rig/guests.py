"""The table of guests: what each one is made of, and the machine that it runs on."""

import platform
from dataclasses import dataclass


@dataclass(frozen=True)
class Guest:
    name: str
    family: str  # names recipe/FAMILY, boot/FAMILY and the folder of default tests
    suite: str
    packages: tuple[str, ...]
    bootstrap: tuple[str, ...]  # mmdebstrap's options
    programs: tuple[str, ...]  # built for the tests, and put below /hpcd
    cross: str | None  # the GNU triplet, where the host's own binaries will not run
    qemu: tuple[str, ...]  # the first serial port is the console; "output" is the other one
    console: str
    kernel_arguments: str
    cpus: int


# iproute2 also brings the libbpf that hpcd loads.
TOOLS = ("python3-pytest", "socat", "jq", "procps", "iproute2", "util-linux", "mount", "zstd")


def _x86(name: str, suite: str) -> Guest:
    return Guest(
        name=name,
        family="x86",
        suite=suite,
        packages=(
            *TOOLS,
            *("libsystemd0", "libpfm4", "libjansson4"),
            *("libdw1", "libzstd1", "libmicrohttpd12", "libncursesw6", "libtinfo6"),
            *("linux-image-cloud-amd64", "tiny-initramfs", "systemd", "dbus"),
            *("munge", "slurmctld", "slurmd", "slurm-client"),
            # For a cluster. A second image would take longer to build than these do.
            *("slurmdbd", "mariadb-server-core", "mariadb-client-core"),
            *("nfs-kernel-server", "libmpich12", "libsqlite3-0", "sudo"),
        ),
        bootstrap=(
            *("--architectures=amd64", "--variant=apt"),
            '--customize-hook=chroot "$1" mariadb-install-db --force --user=root --skip-test-db'
            " --datadir=/var/lib/mysql --innodb-log-file-size=8M",
        ),
        programs=("tests/workload", "tests/library/caller", "tests/regions"),
        cross=None,
        qemu=(
            *("qemu-system-x86_64", "-M", "q35", "-device", "isa-serial,chardev=output,index=1"),
            # Two cards on a hub, which in a cluster reaches the other hosts. Tests load the driver.
            *("-netdev", "hubport,id=a,hubid=0", "-device", "virtio-net-pci,netdev=a,romfile="),
            *("-netdev", "hubport,id=b,hubid=0", "-device", "virtio-net-pci,netdev=b,romfile="),
        ),
        console="ttyS0",
        # At random addresses, QEMU has to translate each of the many brief processes anew.
        kernel_arguments="norandmaps",
        cpus=2,
    )


def _arm64() -> Guest:
    return Guest(
        name="arm64",
        family="arm64",
        # The host's release, so that its cross compiler and its Python match the guest's.
        suite=platform.freedesktop_os_release().get("VERSION_CODENAME", "stable"),
        packages=(
            *TOOLS,
            *("libc6-dev", "libsystemd-dev", "libpfm4-dev", "libjansson-dev", "libbpf-dev"),
            *("libdw-dev", "libzstd-dev", "libcmocka-dev"),
            *("linux-image-cloud-arm64", "linux-perf", "?essential", "mawk"),
        ),
        # Unpacking runs no arm64 code, so the host needs no binfmt handler.
        bootstrap=("--architectures=arm64", "--variant=extract"),
        programs=(
            "tests/workload",
            "tests/library/caller",
            "tests/regions",
            "tests/unit/test_accounting",
        ),
        cross="aarch64-linux-gnu",
        qemu=(
            *("qemu-system-aarch64", "-M", "virt,gic-version=3", "-cpu", "neoverse-n1"),
            # The emulated PMU counts instructions only under a fixed shift.
            *("-icount", "shift=0,sleep=off"),
            *("-device", "pci-serial,chardev=output"),
        ),
        console="ttyAMA0",
        # Page table isolation makes QEMU empty its TLB at every system call.
        kernel_arguments="kpti=0",
        cpus=1,
    )


GUESTS = {g.name: g for g in (_x86("debian12", "bookworm"), _x86("debian13", "trixie"), _arm64())}
