"""What the benchmarks share: a daemon, a crowd of cgroups, and what a process has cost."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

EVENTS = "task-clock,context-switches,cpu-migrations,page-faults"
INTERVAL_MS = 100
WAKE_MS = 90


def wait_for(what: str, done: Callable[[], bool], timeout_s: float = 120) -> None:
    deadline = time.monotonic() + timeout_s
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(0.01)


def cgroup_root() -> Path:
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, mount, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(mount)
    raise SystemExit("the benchmarks need a cgroup2 mount")


def _schedstat(pid: int, field: int) -> int:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[field]) for thread in threads)


def cpu_ns(pid: int) -> int:
    """CPU time of all threads, as the scheduler charged it."""
    return _schedstat(pid, 0)


def wake_ups(pid: int) -> int:
    return _schedstat(pid, 2)


def resident_mb(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 1e6


@contextlib.contextmanager
def running(*command: str | Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def crowd(count: int) -> Iterator[list[str]]:
    """Yield the names of that many cgroups, each with one process that wakes every 90 ms."""
    root = cgroup_root()
    with contextlib.ExitStack() as stack:
        top = root / f"hpcd-bench-{os.getpid()}"
        top.mkdir()
        stack.callback(top.rmdir)
        names = []
        for index in range(count):
            cgroup = top / f"job_{index:05}"
            cgroup.mkdir()
            stack.callback(cgroup.rmdir)
            sleeper = stack.enter_context(running(os.environ["HPCD_WORKLOAD"], f"doze={WAKE_MS}"))
            (cgroup / "cgroup.procs").write_text(str(sleeper.pid))
            names.append(str(cgroup.relative_to(root)))
        yield names


class Daemon:
    """A connection to a running hpcd."""

    def __init__(self, pid: int, path: Path, connection: socket.socket) -> None:
        self.pid = pid
        self.path = path
        self._stream = connection.makefile("rw")

    def call(self, method: str, **params: object) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=self._stream, flush=True)
        reply = json.loads(self._stream.readline())
        if "error" in reply:
            raise SystemExit(f"{method}: {reply['error']['message']}")
        return reply["result"]


@contextlib.contextmanager
def daemon(folder: Path, config: str = "") -> Iterator[Daemon]:
    path = folder / "hpcd.sock"
    (folder / "hpcd.conf").write_text(config)
    flags = [f"--{name}={folder / file}" for name, file in _FILES.items()]
    with (
        running(os.environ["HPCD"], *flags) as process,
        socket.socket(socket.AF_UNIX) as connection,
    ):
        wait_for("hpcd to listen", lambda: connection.connect_ex(str(path)) == 0)
        yield Daemon(process.pid, path, connection)


_FILES = {"config": "hpcd.conf", "socket": "hpcd.sock", "state-dir": "state", "log-dir": "log"}
