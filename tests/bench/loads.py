"""The loads that floods.py, growth.py and soak.py put on a daemon.

Each is bounded by its arguments, leaves nothing behind, and returns a line for the report. It ends
the run if a count differs from the known answer, or a stream does not add up to its summary.
"""

import contextlib
import json
import os
import selectors
import socket
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import prolog
import rig

ENGINES = ("perf", "bpf")
HIT = "syscalls:sys_enter_getppid"
EVENTS = f"{HIT},task-clock"
MS = 1_000_000
USER = 61_000
PATIENCE_S = 120
HOOK_LIMIT_MS = 500
TOGETHER = 50  # hooks that wait for their replies at once


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {complaint}")


@contextlib.contextmanager
def daemon(engine: str, config: str = "") -> Iterator[rig.Daemon]:
    """One that discovers jobs, and that an ordinary user can reach."""
    config += (
        f"engine = {engine}\njob_discovery = yes\njob_cgroups = {rig.top()}/job_%j\n"
        f"job_events = {EVENTS}\njob_interval = 1s\n"
    )
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, rig.cgroup(rig.top()):
        Path(name).chmod(0o755)
        with rig.daemon(Path(name), config) as hpcd:
            yield hpcd


@contextlib.contextmanager
def connect(hpcd: rig.Daemon) -> Iterator[rig.Daemon]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(hpcd.path))
        connection.settimeout(PATIENCE_S)
        with contextlib.closing(rig.Daemon(hpcd.pid, hpcd.path, connection)) as client:
            yield client


class Flood:
    """A run of flood.c, which is ready and waits."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self.pid, self._input, self._output = process.pid, process.stdin, process.stdout
        require(self.read() == "ready", f"{process.args!r} did not start")

    def read(self) -> str:
        return self._output.readline().strip()

    def write(self, text: str = "\n") -> None:
        print(text, end="", file=self._input, flush=True)

    def finish(self) -> list[int]:
        self._input.close()
        made = [int(word) for word in self.read().split()]
        require(made, "a load has died")
        return made


@contextlib.contextmanager
def flood(*arguments: object) -> Iterator[Flood]:
    program = Path(os.environ["HPCCTL"]).parent / "tests/bench/flood"
    command = [str(word) for word in (program, *arguments)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield Flood(process)
        finally:
            process.kill()


class Subscriber:
    """A connection that adds up its streams, and checks each against its summary."""

    def __init__(self, hpcd: rig.Daemon) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(hpcd.path))
        self.socket.settimeout(PATIENCE_S)
        self.summaries: dict[str, Any] = {}
        self.kinds: Counter[str] = Counter()  # of samples and gaps
        self._sums: dict[str, Counter[str]] = {}
        self._rest = b""

    def close(self) -> None:
        self.socket.close()

    def join(self, method: str, **params: object) -> str:
        """Start or subscribe to a watch, and return its id once the header has come."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        known = len(self._sums)
        self.socket.sendall(json.dumps(request).encode() + b"\n")
        while len(self._sums) == known:
            self.read()
        return list(self._sums)[-1]

    def read(self) -> None:
        data = self.socket.recv(1 << 20)
        require(data, "hpcd closed a subscriber's connection")
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            message = json.loads(line)
            require("error" not in message, f"hpcd says {message.get('error')}")
            if "params" in message:
                self._take(message["params"])

    def _take(self, record: dict[str, Any]) -> None:
        watch = record["watch"]
        known = {k: n for k, n in record.get("counts", record.get("totals", {})).items() if n}
        if record["type"] == "header":
            self._sums[watch] = Counter(known)
        elif record["type"] == "summary":
            require(self._sums[watch] == known, f"{self._sums[watch]} is not the sum in {record}")
            self.summaries[watch] = record
        elif record["type"] in ("sample", "gap"):
            self._sums[watch].update(known)
            self.kinds[record.get("reason", "sample")] += 1

    def drain(self) -> None:
        while len(self.summaries) < len(self._sums):
            self.read()


def check_hits(summary: dict[str, Any], hits: int) -> None:
    require(summary["totals"][HIT] == hits and summary["complete"], f"not {hits} hits: {summary}")


def subscribers(hpcd: rig.Daemon, count: int, seconds: float) -> str:
    """They follow one cgroup. A tenth also follow it every millisecond, and read nothing."""
    name = f"{rig.top()}/subscribed"
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(rig.cgroup(name))
        target = stack.enter_context(flood("threads", 4))
        rig.place(target.pid, path)
        control = stack.enter_context(connect(hpcd))
        crowd = [stack.enter_context(contextlib.closing(Subscriber(hpcd))) for _ in range(count)]
        deaf, readers = crowd[: count // 10], crowd[count // 10 :]
        watches = []
        for interval_ms, members in ((100, crowd), (1, deaf)):
            params = {"cgroup": name, "events": EVENTS, "interval_ns": interval_ms * MS}
            watches.append(control.call("watch.start", detach=True, **params)["watch"])
            for member in members:
                member.join("watch.subscribe", watch=watches[-1])

        target.write()
        selector = stack.enter_context(selectors.DefaultSelector())
        for reader in readers:
            selector.register(reader.socket, selectors.EVENT_READ, reader)
        # A busy daemon skips ticks, and then the queues take longer to fill.
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline or not _has_overflowed(control, watches[-1]):
            require(time.monotonic() < deadline + PATIENCE_S, "the fast watch does not tick")
            until = time.monotonic() + 0.25
            while time.monotonic() < until:
                for key, _ in selector.select(0.1):
                    key.data.read()
        [hits] = target.finish()
        for watch in watches:
            check_hits(control.call("watch.stop", watch=watch), hits)
        for member in crowd:
            member.drain()
    require(all(member.kinds["slow-reader"] for member in deaf), "a full queue made no gap")
    require(not any(reader.kinds["slow-reader"] for reader in readers), "a reader got a gap")
    samples = sum(reader.kinds["sample"] for reader in readers)
    return f"{len(readers):,} readers got {samples:,} samples and no gap; {len(deaf)} got gaps"


def _has_overflowed(control: rig.Daemon, watch: str) -> bool:
    """Whether it has sent more than a socket and a subscriber's queue hold together."""
    [item] = (item for item in control.call("watch.list")["watches"] if item["watch"] == watch)
    socket_bytes = int(Path("/proc/sys/net/core/wmem_default").read_text())
    return bool(item["seq"] * 200 > socket_bytes + (256 << 10))


class Prologs(NamedTuple):
    times_ms: list[float]
    failed: int

    @property
    def worst_ms(self) -> float:
        """The 99th percentile."""
        return sorted(self.times_ms)[len(self.times_ms) * 99 // 100]

    def __str__(self) -> str:
        return (
            f"{len(self.times_ms)} prologs, {self.failed} failed:"
            f" median {statistics.median(self.times_ms):.1f} ms,"
            f" 99th percentile {self.worst_ms:.1f}, longest {max(self.times_ms):.1f}"
        )


def _prologs(hpcd: rig.Daemon, seconds: float) -> Prologs:
    """Root's, one after another."""
    times_ms, failed = [], 0
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder, connect(hpcd) as control:
        hook = prolog.install("slurm-prolog", Path(folder))
        complaints = Path(folder, "complaints")
        while time.monotonic() < deadline:
            job = f"hooked{time.monotonic_ns()}"
            environment = {"HPCD_SOCKET": str(hpcd.path), "SLURM_JOB_ID": job, "SLURM_JOB_UID": "1"}
            times_ms.append(prolog.run_ms(hook, environment))
            # A hook exits 0 whatever happens, and one that gave up may have started its job anyway.
            if complaints.exists() or times_ms[-1] > HOOK_LIMIT_MS:
                complaints.unlink(missing_ok=True)
                failed += 1
                with connect(hpcd) as later, contextlib.suppress(SystemExit):
                    later.call("job.stop", job=job)
            else:
                control.call("job.stop", job=job)
    return Prologs(times_ms, failed)


def user(hpcd: rig.Daemon, kinds: tuple[str, ...], seconds: float) -> tuple[str, Prologs]:
    """One user's floods, beside root's prologs."""
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(flood("threads", 4))
        bystander = stack.enter_context(contextlib.closing(Subscriber(hpcd)))
        watch = bystander.join("watch.start", pid=target.pid, events=EVENTS, interval_ns=100 * MS)
        floods = {kind: stack.enter_context(flood(kind, hpcd.path, USER)) for kind in kinds}
        for one in (target, *floods.values()):
            one.write()
        prologs = _prologs(hpcd, seconds)
        made = {kind: one.finish() for kind, one in floods.items()}
        [hits] = target.finish()
        bystander.drain()
    check_hits(bystander.summaries[watch], hits)
    told = [f"{n:,} connections" for n in made.get("connections", [])]
    if "watches" in made:
        told.append("{:,} watches and {:,} refusals".format(*made["watches"]))
    return ", ".join(told) or "no flood", prologs


def _call_for_each(clients: list[rig.Daemon], method: str, ids: list[str]) -> list[Any]:
    results = []
    for first in range(0, len(ids), len(clients)):
        turn = list(zip(clients, ids[first:], strict=False))
        for client, job in turn:
            client.send(method, job=job)
        results += [client.receive() for client, _ in turn]
    return results


def jobs(hpcd: rig.Daemon, count: int, at_once: int = TOGETHER) -> str:
    """Each is discovered, started, works and is stopped: half of them before the cgroup goes."""
    top = rig.cgroup_root() / rig.top()
    prefix = time.monotonic_ns()
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(hpcd)) for _ in range(TOGETHER)]
        worker = stack.enter_context(flood("jobs"))
        for first in range(0, count, at_once):
            hits = {f"{prefix}.{n}": 1 + n % 97 for n in range(first, min(first + at_once, count))}
            ids = list(hits)
            early, late = ids[::2], ids[1::2]
            with contextlib.ExitStack() as outer:
                with contextlib.ExitStack() as inner:
                    for job in early:
                        outer.enter_context(rig.cgroup(f"{rig.top()}/job_{job}"))
                    for job in late:
                        inner.enter_context(rig.cgroup(f"{rig.top()}/job_{job}"))
                    _call_for_each(clients, "job.start", ids)
                    for job in ids:
                        worker.write(f"{hits[job]} {top}/job_{job}\n")
                        require(worker.read() == str(hits[job]), "a job did not run")
                summaries = _call_for_each(clients, "job.stop", early + late)
            for summary in summaries:
                check_hits(summary, hits[summary["job"]])
    return f"each of {count:,} summaries is complete and exact"


def _watched(hpcd: rig.Daemon, seconds: float, *load: object) -> tuple[int, str]:
    """Watch a target both by its pid and by its cgroup. Returns its hits, and how that went."""
    name = f"{rig.top()}/{load[0]}"
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(rig.cgroup(name))
        target = stack.enter_context(flood(*load))
        rig.place(target.pid, path)
        client = stack.enter_context(contextlib.closing(Subscriber(hpcd)))
        control = stack.enter_context(connect(hpcd))
        counting = {"events": EVENTS, "interval_ns": 100 * MS}
        started = time.monotonic()
        client.join("watch.start", pid=target.pid, **counting)
        attach_s = time.monotonic() - started
        of_cgroup = client.join("watch.start", cgroup=name, **counting)
        target.write()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            client.read()
        [hits] = target.finish()
        control.call("watch.stop", watch=of_cgroup)
        client.drain()
    for summary in client.summaries.values():
        check_hits(summary, hits)
    return hits, f"attached in {attach_s * 1000:.0f} ms, {client.kinds['sample']} samples"


def threads(hpcd: rig.Daemon, count: int, seconds: float) -> str:
    hits, how = _watched(hpcd, seconds, "threads", count)
    return f"{how}, all {hits:,} hits counted"


def forks(hpcd: rig.Daemon, seconds: float) -> str:
    children, how = _watched(hpcd, seconds, "forks")
    return f"{how}, all {children:,} children counted"
