"""The daemon's work on wide nodes with the shipped settings, for one job and a job on each CPU.

"make bench" runs hpcd on the scripted node of wide_kernel.c. As a program, this runs the real one
on the machine's own CPUs and cpusets:

    tests/guest/run arm64 --cpus 64 --timeout 3600 --shell 'python3 tests/bench/wide.py'
"""

import contextlib
import ctypes
import mmap
import os
import re
import resource
import signal
import struct
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import rig

SIZES = [int(size) for size in os.environ.get("BENCH_CPUS", "64 256 512").split()]
WINDOW_S = float(os.environ.get("BENCH_WINDOW_S", "20"))
INTERVAL_S = 10
# Each CPU has a task with a step of its own, so that the same processes are one job or many.
SHAPES = {"one job": "job_%j", "a job on each": "job_all/step_0/task_%j"}
ENGINES = os.environ.get("BENCH_ENGINES", "bpf perf").split()
SCRIPTED = 'exec "${0%/*}/tests/bench/hpcd-wide" "$@"'
SLICED = ",".join(f"r{code:02x}" for code in range(1, 9))
# In the order of struct shared.
N_CPUS, CALL_NS, CALLS, LONGEST_NS, LONGEST_WITH_CALLS_NS, GENERATION, RUNNING = range(7)
LEVELS = 8


def measure_call_ns() -> int:
    """The median time to read a counter of another CPU, while that one is busy."""
    cpus = os.sched_getaffinity(0)
    number = {"x86_64": 298, "aarch64": 241}[os.uname().machine]
    clock = struct.pack("II", 1, 128).ljust(128, b"\0")
    fd = ctypes.CDLL(None).syscall(number, clock, -1, max(cpus), -1, 0)
    times = []
    with rig.running(os.environ["HPCD_WORKLOAD"], f"pin={max(cpus)}", "spin=10000"):
        os.sched_setaffinity(0, {min(cpus)})
        time.sleep(0.1)
        for _ in range(2001):
            before = time.perf_counter_ns()
            os.read(fd, 8)
            times.append(time.perf_counter_ns() - before)
    os.sched_setaffinity(0, cpus)
    os.close(fd)
    return sorted(times)[len(times) // 2]


class Script:
    """A scripted node's files."""

    def __init__(self, folder: Path, n_cpus: int, call_ns: int) -> None:
        self.folder = folder
        self.n_cpus = n_cpus
        pmus, cpus = "sys/bus/event_source/devices", "sys/devices/system/cpu"
        files = {f"{pmus}/cpu/type": 4, f"{pmus}/kprobe/type": 8} | {
            f"{cpus}/cpu{cpu}/topology/physical_package_id": 2 * cpu // n_cpus
            for cpu in range(n_cpus)
        }
        lists = {f"{cpus}/{name}": f"0-{n_cpus - 1}" for name in ("online", "present", "possible")}
        for name, text in (*files.items(), *lists.items()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{text}\n")
        os.mkfifo(folder / "hotplug")
        with (folder / "shared").open("w+b") as file:
            file.truncate(8 * (RUNNING + LEVELS * n_cpus))
            self.words = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
        self.words[N_CPUS], self.words[CALL_NS] = n_cpus, call_ns
        self.run([rig.cgroup_root()] * n_cpus)

    def run(self, cgroups: list[Path]) -> None:
        """Each CPU passes to its cgroup, at the end of the daemon's next turn."""
        for cpu, cgroup in enumerate(cgroups):
            line = [cgroup, *cgroup.parents][: len(cgroup.relative_to(rig.cgroup_root()).parts) + 1]
            ids = [path.stat().st_ino for path in reversed(line)] + [0] * LEVELS
            for level in range(LEVELS):
                self.words[RUNNING + cpu * LEVELS + level] = ids[level]
        self.words[GENERATION] += 1

    def set_last_online(self, online: bool) -> None:
        last = self.n_cpus - 1
        (self.folder / "sys/devices/system/cpu/online").write_text(f"0-{last - (not online)}\n")
        (self.folder / "hotplug").write_bytes(struct.pack("i", -1 if online else last))


@dataclass
class Node:
    name: str
    jobs: list[str]
    daemon: rig.Daemon
    script: Script | None
    holds: dict[str, str] = field(default_factory=dict)

    def loop_ns(self) -> int:
        return int(Path(f"/proc/{self.daemon.pid}/schedstat").read_text().split()[0])

    def calls(self) -> int:
        return self.script.words[CALLS] if self.script else 0


@contextlib.contextmanager
def node(shape: str, engine: str, n_cpus: int, call_ns: int | None) -> Iterator[Node]:
    config = rig.shipped_config().replace("/job_%j\n", f"/{SHAPES[shape]}\n")
    jobs = ["all"] if shape == "one job" else [str(cpu) for cpu in range(n_cpus)]
    with tempfile.TemporaryDirectory() as folder:
        script = Script(Path(folder), n_cpus, call_ns) if call_ns else None
        launcher = ("env", f"HPCD_WIDE={folder}", "sh", "-c", SCRIPTED) if script else ()
        with rig.daemon(Path(folder), f"{config}engine = {engine}\n", launcher) as daemon:
            daemon.call("status")
            yield Node(f"{shape}, {engine}", jobs, daemon, script)


@contextlib.contextmanager
def phase(name: str, nodes: list[Node], settle_s: float = 0.2) -> Iterator[None]:
    """Notes the longest turn. A real daemon gives only the sum of its turns, which is a bound."""
    before = [each.loop_ns() for each in nodes]
    for script in filter(None, (each.script for each in nodes)):
        script.words[LONGEST_NS] = script.words[LONGEST_WITH_CALLS_NS] = 0
    yield
    time.sleep(settle_s)
    for each, loop_ns in zip(nodes, before, strict=True):
        if each.script:
            own, whole = (each.script.words[i] / 1e6 for i in (LONGEST_NS, LONGEST_WITH_CALLS_NS))
            each.holds[name] = f"{own:.1f} ({whole:.1f})"
        else:
            each.holds[name] = f"<= {(each.loop_ns() - loop_ns) / 1e6:.1f}"


def make_tasks(stack: contextlib.ExitStack, n_cpus: int, scripted: bool) -> list[Path]:
    def confine(path: Path, cpus: str) -> None:
        if scripted:
            os.setxattr(path, "user.cpus", cpus.encode())
            return
        for above in reversed(path.parents[: len(path.relative_to(rig.cgroup_root()).parts)]):
            (above / "cgroup.subtree_control").write_text("+cpuset")
        (path / "cpuset.cpus").write_text(cpus)

    confine(stack.enter_context(rig.cgroup(f"{rig.top()}/job_all")), f"0-{n_cpus - 1}")
    leaves = []
    for cpu in range(n_cpus):
        task = f"{rig.top()}/job_all/step_0/task_{cpu}"
        confine(stack.enter_context(rig.cgroup(task)), str(cpu))
        leaves.append(stack.enter_context(rig.cgroup(f"{task}/step_0")))
        process = stack.enter_context(rig.running(os.environ["HPCD_WORKLOAD"], "doze=1000"))
        rig.place(process.pid, leaves[-1])
    return leaves


def run_on(nodes: list[Node], cgroups: list[Path]) -> None:
    for each in nodes:
        if each.script:
            each.script.run(cgroups)
        each.daemon.call("status")


def check_counted(each: Node) -> None:
    for job in each.jobs[0], each.jobs[-1]:
        summary = each.daemon.call("job.show", job=job)
        if not each.name.endswith(summary["engine"]) or not summary["totals"]["task-clock"]:
            sys.exit(f"{each.name}: job {job} is not being counted: {summary}")


def own_mb(pid: int) -> float:
    """Resident, but for shared mappings, which are pages of the maps."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    sizes = re.findall(r"^\S+ ...p .*?^Rss: +(\d+)", smaps, re.MULTILINE | re.DOTALL)
    return sum(map(int, sizes)) * 1024 / 1e6


def steady_costs(nodes: list[Node], call_ns: int) -> dict[str, list[str]]:
    """Over whole intervals, after the first tick."""
    time.sleep(INTERVAL_S - time.time() % INTERVAL_S + 0.5)
    before = [(rig.cpu_ns(each.daemon.pid), each.calls()) for each in nodes]
    with phase("ticks, polls, saves", nodes, WINDOW_S):
        pass
    rows: dict[str, list[str]] = {"CPU, % of a core": [], "calls a tick": [], "MB, own + maps": []}
    for each, (cpu_ns, calls) in zip(nodes, before, strict=True):
        own = (rig.cpu_ns(each.daemon.pid) - cpu_ns) / WINDOW_S / 1e7
        calls_a_s = (each.calls() - calls) / WINDOW_S
        whole = f" ({own + calls_a_s * call_ns / 1e7:.3f})" if each.script else ""
        maps = each.daemon.call("status")["cost"]["map_bytes"] / 1e6
        rows["CPU, % of a core"].append(f"{own:.3f}{whole}")
        rows["calls a tick"].append(f"{calls_a_s * INTERVAL_S:.0f}" if each.script else "")
        rows["MB, own + maps"].append(f"{own_mb(each.daemon.pid):.1f} + {maps:.1f}")
    return rows


def disturb(nodes: list[Node]) -> None:
    def on_each(name: str, act: Callable[[Node], object]) -> None:
        with phase(name, nodes):
            for each in nodes:
                act(each)

    def pause(each: Node) -> None:
        each.daemon.call("pause.start")
        each.daemon.call("pause.stop")

    def replug(each: Node) -> None:
        for online in False, True:
            if each.script:
                each.script.set_last_online(online)
                time.sleep(0.05)

    def take_turns(each: Node) -> None:
        watch = each.daemon.call("watch.start", system=True, events=SLICED, detach=True)["watch"]
        time.sleep(0.3)
        each.daemon.call("watch.stop", watch=watch)

    on_each("job show", check_counted)
    on_each("a pause", pause)
    on_each("a reload", lambda each: os.kill(each.daemon.pid, signal.SIGHUP))
    if nodes[0].script:
        on_each("hotplug", replug)
        on_each("events in turns", take_turns)


def measure(n_cpus: int, call_ns: int | None) -> None:
    with contextlib.ExitStack() as daemons, contextlib.ExitStack() as tasks:
        daemons.enter_context(rig.cgroup(rig.top()))
        nodes = [
            daemons.enter_context(node(shape, engine, n_cpus, call_ns))
            for engine in ENGINES
            for shape in SHAPES
        ]
        with phase("job start", nodes):
            run_on(nodes, make_tasks(tasks, n_cpus, bool(call_ns)))
            for each in nodes:
                for job in each.jobs:
                    each.daemon.call("job.start", job=job)
        rows = steady_costs(nodes, call_ns or 0)
        disturb(nodes)
        with phase("job end, release", nodes, 2):
            run_on(nodes, [rig.cgroup_root()] * n_cpus)
            tasks.close()
            for each in nodes:
                for job in each.jobs:
                    each.daemon.call("job.stop", job=job)
    rows |= {f"ms: {name}": [each.holds[name] for each in nodes] for name in nodes[0].holds}
    for title, cells in {f"{n_cpus} CPUs": [each.name for each in nodes], **rows}.items():
        print(f"  {title:24}" + "".join(f"{cell:>21}" for cell in cells))
    print(flush=True)


def main() -> None:
    call_ns = measure_call_ns()
    print(
        "\nWide nodes, scripted (goals at 256 CPUs: 0.1% of a core, 40 MB, and no turn over 5 ms)\n"
        f"In brackets: an estimate with {call_ns / 1000:.1f} us for each call to another CPU\n"
    )
    for n_cpus in SIZES:
        measure(n_cpus, call_ns)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1 << 20, 1 << 20))
    measure(len(os.sched_getaffinity(0)), None)
