"""Real interfaces and a real NFS mount, seen from within the unit's sandbox."""

import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import until
from service import command, ctl

SENT, RECEIVED = "network.ethernet_sent_bytes", "network.ethernet_received_bytes"
READ, WRITTEN, CALLS = (f"network.nfs_{name}" for name in ("read_bytes", "write_bytes", "calls"))
NFSD = Path("/proc/fs/nfsd")
SIZE = 1 << 18


@pytest.fixture
def vlan():
    """It is over eth0, and a hub joins that to eth1 and to nothing else."""
    command("modprobe", "-a", "virtio_pci", "virtio_net", "8021q")
    command("ip", "link", "add", "link", "eth0", "name", "vlan7", "type", "vlan", "id", "7")
    for name in ("eth0", "eth1", "vlan7"):
        Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")
        command("ip", "link", "set", name, "promisc", "on", "up")
    until(lambda: Path("/sys/class/net/vlan7/operstate").read_text() == "up\n", "the link")
    yield "vlan7"
    command("ip", "link", "delete", "vlan7")


@pytest.fixture
def nfs():
    """A folder below /home, mounted twice. The kernel's server is told what mountd would say."""
    export, first, second = (Path(name) for name in ("/srv/export", "/home/nfs", "/srv/again"))
    command("modprobe", "-a", "nfsd", "nfsv4")
    with ExitStack() as stack:

        def mount(*arguments):
            Path(arguments[-1]).mkdir(parents=True, exist_ok=True)
            command("mount", "-i", *map(str, arguments))
            stack.callback(command, "umount", "-i", str(arguments[-1]))

        mount("-t", "nfsd", "nfsd", NFSD)
        mount("-t", "tmpfs", "tmpfs", export)
        Path("/var/lib/nfs/v4recovery").mkdir(parents=True, exist_ok=True)
        for name, text in (("versions", "-3 +4"), ("portlist", "tcp 2049"), ("threads", "1")):
            (NFSD / name).write_text(f"{text}\n")
        stack.callback((NFSD / "threads").write_text, "0\n")
        (NFSD / "v4_end_grace").write_text("Y\n")
        expiry = int(time.time()) + 3600
        flags = 0x2412  # fsid, no_subtree_check, async, insecure
        for cache, line in (
            ("auth.unix.ip", f"nfsd 127.0.0.1 {expiry} here"),
            ("nfsd.export", f"here {export} {expiry} {flags} 65534 65534 0"),
            ("nfsd.fh", f"here 1 \\x00000000 {expiry} {export}"),
        ):
            Path(f"/proc/net/rpc/{cache}/channel").write_text(f"{line}\n")
        (export / "input").write_bytes(bytes(3 * SIZE))
        mount("-t", "nfs4", "-o", "vers=4.2,addr=127.0.0.1", "127.0.0.1:/", first)
        mount("--bind", first, second)
        yield first


def kernels(name):
    return sum(int(Path(f"/sys/class/net/eth{n}/statistics/{name}").read_text()) for n in (0, 1))


def test_a_job_has_the_nodes_traffic_through_the_sandbox(service, rig, cgroup, vlan, nfs):
    # As systemd 254 and later make it for a service with PrivateNetwork=.
    service.override("TemporaryFileSystem=/sys/class/net")
    service.configure("measure_interval = 1s")
    service.start()
    assert "/home/nfs" not in Path(f"/proc/{service.pid()}/mounts").read_text()
    before = kernels("tx_bytes"), kernels("rx_bytes")
    ctl(rig, "job", "start", "7", "--cgroup", cgroup.name)

    def is_counted():
        measured = service.call("job.show", job="7").get("measured", {})
        return measured.get(SENT) == measured.get(READ) == 0

    until(is_counted, "the first readings")
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
        raw.bind((vlan, 0))
        for _ in range(100):
            raw.send(b"\xff" * 6 + b"\x02" * 6 + b"\x88\xb5" + bytes(986))
    assert len((nfs / "input").read_bytes()) == 3 * SIZE
    with (nfs / "output").open("wb", buffering=0) as file:
        file.write(bytes(SIZE))
        os.fsync(file.fileno())
    until(lambda: kernels("rx_bytes") - before[1] >= 100_000, "the frames to arrive")

    def has_all():
        measured = service.call("job.show", job="7")["measured"]
        after = kernels("tx_bytes") - before[0], kernels("rx_bytes") - before[1]
        return (measured[SENT], measured[RECEIVED]) == after and measured[WRITTEN] >= SIZE

    until(has_all, "the traffic")
    ctl(rig, "job", "stop", "7")
    measured = service.finished("7").summary["measured"]
    assert 100_000 <= measured[RECEIVED] < 101_000
    assert (measured[READ], measured[WRITTEN]) == (3 * SIZE, SIZE)
    assert measured[CALLS] >= 4
