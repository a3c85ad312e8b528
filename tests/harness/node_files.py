"""Made-up counters of a node: its interfaces, ports, mounts and sockets, as the kernel shows them.

`wrapper` runs a command in a mount namespace where /sys/class, /sys/fs, /sys/cray, debugfs,
/proc/stat and /proc/1 are those of the folder.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from . import host
from .rig import Rig
from .wait import until

_ENTER = """
node=$1
shift
for kept in bus devices kernel fs/cgroup; do
    mkdir -p "$node/sys/$kept"
    mount --rbind "/sys/$kept" "$node/sys/$kept"
done
mount --bind "$node/debug" "$node/sys/kernel/debug"
mount --rbind "$node/sys" /sys
mount --bind "$node/proc/1" /proc/1
[ ! -e "$node/proc/stat" ] || mount --bind "$node/proc/stat" /proc/stat
exec "$@"
"""

ETHERNET, INFINIBAND, LOOPBACK = 1, 32, 772
"""Types of interface."""
RAPL_RANGE_UJ = 262143328850


class NodeFiles:
    def __init__(self, rig: Rig) -> None:
        host.require("root", "namespaces")
        self.folder = rig.new_path("node")
        for name in ("sys/class/net", "debug", "proc/1"):
            (self.folder / name).mkdir(parents=True)
        self.wrapper = ["unshare", "--mount", "sh", "-ec", _ENTER, "sh", self.folder]
        self._served: list[Served] = []

    def close(self) -> None:
        for served in self._served:
            served.close()

    def write(self, name: str, text: object) -> None:
        """A reader finds the old text or the new, never a part."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.folder / "new").write_text(f"{text}\n")
        (self.folder / "new").replace(path)

    def serve(self, name: str, answer: Callable[[], object]) -> Served:
        self._served.append(Served(self.folder / name, answer))
        return self._served[-1]

    def interface(
        self, name: str, received: object, sent: object, kind: int = ETHERNET, physical: bool = True
    ) -> None:
        folder = f"sys/class/net/{name}"
        self.write(f"{folder}/type", kind)
        self.write(f"{folder}/statistics/rx_bytes", received)
        self.write(f"{folder}/statistics/tx_bytes", sent)
        if physical:
            (self.folder / folder / "device").mkdir(exist_ok=True)

    def port(self, device: str, received: object, sent: object) -> None:
        """In words of four bytes."""
        folder = f"sys/class/infiniband/{device}/ports/1/counters"
        self.write(f"{folder}/port_rcv_data", received)
        self.write(f"{folder}/port_xmit_data", sent)

    def nfs(self, calls: int, *mounts: tuple[str, int, int, int, int]) -> None:
        """Each has its place, minor number, age, and the bytes read from its server and written."""
        (self.folder / "sys/fs/nfs").mkdir(parents=True, exist_ok=True)
        info = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        stats = ["device /dev/sda1 mounted on / with fstype ext4"]
        for place, minor, age, read, written in mounts:
            info += [f"30 20 0:{minor} / {place} rw shared:7 - nfs4 server:/ rw,vers=4.2"]
            stats += [
                f"device server:/ mounted on {place} with fstype nfs4 statvers=1.1",
                f"\topts:\trw,vers=4.2\n\tage:\t{age}\n\tevents:\t1 2 3 4 5 6 7",
                f"\tbytes:\t{3 * read} {5 * written} 0 0 {read} {written} 9 9",
                "\tper-op statistics\n\t        READ: 1 1 0 2 3 4 5 6\n",
            ]
        stats += ["device nfsd mounted on /proc/fs/nfsd with fstype nfsd"]
        self.write("proc/1/mountinfo", "\n".join(info))
        self.write("proc/1/mountstats", "\n".join(stats))
        self.write("proc/1/net/rpc/nfs", f"net 0 0 0 0\nrpc {calls} 0 {calls}")

    def lustre(self, name: str, read: int, written: int, calls: int) -> None:
        """It has so many reads, as many writes, and as many opens."""
        (self.folder / "sys/fs/lustre").mkdir(parents=True, exist_ok=True)
        lines = [
            f"read_bytes                {calls} samples [bytes] 1 4096 {read} 77",
            f"write_bytes               {calls} samples [bytes] 1 4096 {written}",
            f"read                      {calls} samples [usecs] 1 9 {calls} 77",
            f"open                      {calls} samples [usecs] 1 9 {calls} 77",
            f"inode_permission          {9 * calls} samples [usecs] 1 9 {calls} 77",
        ]
        head = "snapshot_time             1700000000.123456789 secs.nsecs"
        self.write(f"debug/lustre/llite/{name}/stats", "\n".join([head, *lines * (calls > 0)]))

    def zone(self, number: str, name: str, answer: Callable[[], object]) -> Served:
        folder = f"sys/class/powercap/intel-rapl:{number}"
        self.write(f"{folder}/name", name)
        self.write(f"{folder}/max_energy_range_uj", RAPL_RANGE_UJ)
        return self.serve(f"{folder}/energy_uj", answer)


class Served:
    """A file whose text a function gives at each read. While `answering` is clear, reads hang."""

    def __init__(self, path: Path, answer: Callable[[], object]) -> None:
        self.times: list[float] = []
        """When each read had begun, and had not yet been answered."""
        self.answering = threading.Event()
        self.answering.set()
        self._held = threading.Event()
        self._path = path
        self._closed = False
        path.parent.mkdir(parents=True, exist_ok=True)
        self._renew()
        self._thread = threading.Thread(target=self._serve, args=[answer], daemon=True)
        self._thread.start()

    def hang(self) -> None:
        """Wait until a read hangs."""
        self.answering.clear()
        until(self._held.is_set, "a read to hang")

    def _renew(self) -> None:
        os.mkfifo(self._path.with_suffix(".new"))
        self._path.with_suffix(".new").replace(self._path)

    def _serve(self, answer: Callable[[], object]) -> None:
        while not self._closed:
            with self._path.open("wb", buffering=0) as file:
                self._renew()
                self.times.append(time.monotonic())
                if not self.answering.is_set():
                    self._held.set()
                    self.answering.wait()
                    self._held.clear()
                try:
                    file.write(f"{answer()}\n".encode())
                except BrokenPipeError:
                    continue

    def close(self) -> None:
        self._closed = True
        self.answering.set()
        while self._thread.is_alive():
            os.close(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK))
            self._thread.join(0.01)
        self._path.unlink()
