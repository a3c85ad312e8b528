"""What the benchmarks share: a daemon, a crowd of cgroups, and what a process has cost."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

EVENTS = "task-clock,context-switches,cpu-migrations,page-faults"
INTERVAL_MS = 100
WAKE_MS = 90
_RUN = os.getpid()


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


def cpu_ns(pid: int) -> int:
    """The process's CPU clock, which also has the threads that have ended."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def wake_ups(pid: int) -> int:
    """Of the threads that live."""
    total = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            total += int((thread / "schedstat").read_text().split()[2])
    return total


def resident_mb(pid: int, field: str = "VmRSS") -> float:
    """VmHWM is the peak."""
    kib = Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]
    return int(kib) * 1024 / 1e6


def reset_peak(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


@contextlib.contextmanager
def running(
    *command: str | Path, errors: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stderr=errors) as process:
        try:
            yield process
        finally:
            process.terminate()


def top() -> str:
    """The cgroup below which a benchmark makes its own."""
    return f"hpcd-bench-{_RUN}"


def _remove(path: Path) -> None:
    """An interrupted run can leave a process behind."""
    for pid in (path / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    wait_for(f"{path} to empty", lambda: "populated 0" in (path / "cgroup.events").read_text())
    path.rmdir()


@contextlib.contextmanager
def cgroup(name: str) -> Iterator[Path]:
    """Make it, and any above it that are missing, for the time being."""
    path = cgroup_root()
    with contextlib.ExitStack() as stack:
        for part in Path(name).parts:
            path /= part
            if not path.exists():
                path.mkdir()
                stack.callback(_remove, path)
        yield path


def place(pid: int, path: Path, cpu: int | None = None) -> None:
    (path / "cgroup.procs").write_text(str(pid))
    if cpu is not None:
        os.sched_setaffinity(pid, {cpu})


@contextlib.contextmanager
def crowd(count: int, wake_ms: int = WAKE_MS, first: int = 0) -> Iterator[list[str]]:
    """Yield the names of that many cgroups, each with one process that wakes now and then."""
    names = [f"{top()}/job_{index:05}" for index in range(first, first + count)]
    with contextlib.ExitStack() as stack:
        for name in names:
            path = stack.enter_context(cgroup(name))
            sleeper = stack.enter_context(running(os.environ["HPCD_WORKLOAD"], f"doze={wake_ms}"))
            place(sleeper.pid, path)
        yield names


def shipped_config() -> str:
    """etc/hpcd.conf, looking for jobs where the benchmarks make them."""
    text = (Path(__file__).resolve().parents[2] / "etc" / "hpcd.conf").read_text()
    return f"{text}\njob_cgroups = {top()}/job_%j\n"


def jobs_config(engine: str) -> str:
    """Makes a job of each cgroup of a crowd, with EVENTS every INTERVAL_MS."""
    return (
        f"engine = {engine}\njob_discovery = yes\njob_cgroups = {top()}/job_%j\n"
        f"job_events = {EVENTS}\njob_interval = {INTERVAL_MS}ms\n"
    )


class Daemon:
    """A connection to a running hpcd."""

    def __init__(self, pid: int, path: Path, connection: socket.socket) -> None:
        self.pid = pid
        self.path = path
        self._stream = connection.makefile("rw")

    def close(self) -> None:
        self._stream.close()

    def call(self, method: str, **params: object) -> Any:
        self.send(method, **params)
        return self.receive()

    def send(self, method: str, **params: object) -> None:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(request), file=self._stream, flush=True)

    def receive(self) -> Any:
        reply = json.loads(self._stream.readline())
        if "error" in reply:
            raise SystemExit(f"hpcd: {reply['error']['message']}")
        return reply["result"]

    def wait_for_jobs(self, count: int) -> None:
        """Until that many are being counted, all by the daemon's own engine."""

        def counted() -> bool:
            status = self.call("status")
            sources = status["bpf"]["cgroups"] if status["engine"] == "bpf" else status["sources"]
            return bool(min(status["jobs"], sources) >= count)

        wait_for(f"{count} jobs to be counted", counted)


@contextlib.contextmanager
def daemon(folder: Path, config: str = "", launcher: tuple[str, ...] = ()) -> Iterator[Daemon]:
    path = folder / "hpcd.sock"
    (folder / "hpcd.conf").write_text(config)
    flags = [f"--{name}={folder / file}" for name, file in _FILES.items()]
    with (
        (folder / "journal").open("wb") as journal,
        running(*launcher, os.environ["HPCD"], *flags, errors=journal.fileno()) as process,
        socket.socket(socket.AF_UNIX) as connection,
    ):

        def listening() -> bool:
            if process.poll() is not None:
                raise SystemExit(f"hpcd did not start: {(folder / 'journal').read_text()}")
            return connection.connect_ex(str(path)) == 0

        wait_for("hpcd to listen", listening)
        yield Daemon(process.pid, path, connection)


_FILES = {"config": "hpcd.conf", "socket": "hpcd.sock", "state-dir": "state", "log-dir": "log"}
