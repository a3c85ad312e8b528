"""What a monitor on one CPU takes from a job on another. The performance page gives the method.

Times are nanoseconds on the monotonic clock.
"""

import bisect
import contextlib
import functools
import itertools
import os
import random
import shutil
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import confidence
import peers
import rig

US, MS, S = 10**3, 10**6, 10**9
LENGTH_S = int(os.environ.get("BENCH_NOISE_S", "300"))
INTERVAL_S = int(os.environ.get("BENCH_INTERVAL_S", "1"))
INTERVAL = INTERVAL_S * S
SHIPPED_INTERVAL = 10 * S
BUSY_TICKS = 3
JOB = f"{rig.top()}/job_1"
KNOWN = 50 * US
COARSE_CLOCK = 6  # CLOCK_MONOTONIC_COARSE, which moves at the kernel's tick
KERNEL_TICK = round(time.clock_getres(COARSE_CLOCK) * S)
# A multiple of the kernel's tick, and of the hypervisor's, at any HZ.
CYCLE = 20 * MS
JITTER = 12 * US
# The hypervisor takes milliseconds now and then, which would drown the gaps that have no phase.
LONG_GAP = 100 * US

Ticks = list[int]


class Gap(NamedTuple):
    start: int
    length: int


def within(gaps: list[Gap], start: int, end: int) -> list[Gap]:
    return gaps[bisect.bisect(gaps, (start,)) : bisect.bisect(gaps, (end,))]


class Interrupts(NamedTuple):
    """In one interval."""

    all: float
    from_cpus: float


@functools.cache
def kernel_tick_phase() -> int:
    """Where the coarse clock moves, which is a little after the tick has begun."""
    phases, last = list[int](), time.clock_gettime_ns(COARSE_CLOCK)
    while len(phases) < 51:
        if (coarse := time.clock_gettime_ns(COARSE_CLOCK)) != last:
            phases.append(time.monotonic_ns() % KERNEL_TICK)
            last = coarse
    return max(phases, key=lambda a: sum((b - a) % KERNEL_TICK < 2 * JITTER for b in phases))


@dataclass
class Block:
    began: int
    ended: int
    gaps: list[Gap]
    interrupts: list[Interrupts]

    def per_tick(self, amount: float) -> float:
        return amount * INTERVAL / (self.ended - self.began)

    @functools.cached_property
    def irregular(self) -> list[Gap]:
        """The gaps that are no tick of the kernel's or the hypervisor's, which recur each cycle."""

        def recurs(gap: Gap) -> bool:
            moments = (gap.start + cycles * CYCLE for cycles in (-2, -1, 1, 2))
            return sum(bool(within(self.gaps, at - JITTER, at + JITTER)) for at in moments) >= 2

        return [gap for gap in self.gaps if not recurs(gap)]

    def excess(self, start: int, end: int, weight: Callable[[Gap], int]) -> float:
        """What a window's gaps weigh beyond those of such windows around it."""

        def lost(shift: int) -> int:
            return sum(map(weight, within(self.irregular, start + shift, end + shift)))

        return lost(0) - statistics.median(
            lost(shift)
            for shift in range(-INTERVAL // 2, INTERVAL // 2, CYCLE)
            if abs(shift) >= end - start and self.began <= start + shift <= self.ended - end + start
        )

    @functools.cached_property
    def kernel_ticks(self) -> list[Gap]:
        """The hypervisor's fold as well as these do, so only the coarse clock tells them apart."""
        first = self.began + (kernel_tick_phase() - self.began) % KERNEL_TICK
        moments = range(first, self.ended, KERNEL_TICK)
        near = (within(self.gaps, at - 5 * JITTER, at + JITTER) for at in moments)
        found = [max(gaps, key=lambda gap: gap.length) for gaps in near if gaps]
        return found if len(found) > len(moments) / 4 else []  # under nohz_full they are chance

    def kernel_tick_length(self) -> float:
        """The mean, without the longest tenth."""
        lengths = sorted(gap.length for gap in self.kernel_ticks)
        return statistics.fmean(lengths[: len(lengths) * 9 // 10] or [0])

    def elsewhere(self, windows: list[tuple[int, int]]) -> float:
        """The share of the time outside the windows that short irregular gaps took."""
        lost = sum(
            gap.length
            for gap in self.irregular
            if gap.length < LONG_GAP and not any(a <= gap.start < b for a, b in windows)
        )
        inside = sum(max(min(b, self.ended) - max(a, self.began), 0) for a, b in windows)
        return lost / (self.ended - self.began - inside)

    def share(self) -> float:
        return sum(gap.length for gap in self.gaps) / (self.ended - self.began)


class Recorder:
    def __init__(self, process: subprocess.Popen[str], cpu: int) -> None:
        assert process.stdin and process.stdout
        self.pid, self._cpu = process.pid, cpu
        self._orders, self._results = process.stdin, process.stdout

    def _interrupts(self) -> tuple[int, int]:
        head, *lines = Path("/proc/interrupts").read_text().splitlines()
        column, n_cpus = head.split().index(f"CPU{self._cpu}") + 1, len(head.split())
        counts = {row[0]: int(row[column]) for row in map(str.split, lines) if len(row) > n_cpus}
        sent = (n for name, n in counts.items() if name.startswith(("RES", "CAL", "TLB", "IPI")))
        return sum(counts.values()), sum(sent)

    def _count(self, ticks: int) -> list[Interrupts]:
        began, counts = time.monotonic(), [self._interrupts()]
        for tick in range(1, ticks + 1):
            time.sleep(max(began + tick * INTERVAL_S - time.monotonic(), 0))
            counts.append(self._interrupts())
        return [Interrupts(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(counts)]

    def busy(self, ticks: int) -> Block:
        print(ticks * INTERVAL + 2 * CYCLE, file=self._orders, flush=True)
        time.sleep(CYCLE / S)  # for the interrupt that wakes it
        interrupts = self._count(ticks)
        if not (head := self._results.readline()):
            raise SystemExit("the gap recorder failed")
        began, ended, n = map(int, head.split())
        gaps = [Gap(*map(int, line.split())) for line in itertools.islice(self._results, n)]
        return Block(began, ended, gaps, interrupts)

    def idle(self) -> Interrupts:
        time.sleep(INTERVAL_S)  # for a tick to read what the CPU last did
        return self._count(1)[0]


@contextlib.contextmanager
def on_wall_ticks(action: Callable[[], object] = lambda: None) -> Iterator[Ticks]:
    """Acts at each multiple of the interval in wall time, which is when hpcd ticks."""
    ticks, over = Ticks(), threading.Event()

    def run() -> None:
        while True:
            wait = INTERVAL - time.time_ns() % INTERVAL
            ticks.append(time.monotonic_ns() + wait)
            if over.wait(wait / S):
                return
            action()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield ticks
    finally:
        over.set()
        thread.join()


def known(pid: int) -> contextlib.AbstractContextManager[Ticks]:
    def disturb() -> None:
        os.kill(pid, signal.SIGUSR1)
        time.sleep(random.uniform(0.05, 0.25))
        os.kill(pid, signal.SIGUSR1)

    return on_wall_ticks(disturb)


@contextlib.contextmanager
def hpcd(engine: str, folder: Path) -> Iterator[Ticks]:
    """Each daemon takes over the last one's state, so that the job grows older."""
    (folder / engine).mkdir(exist_ok=True)
    config = f"{rig.shipped_config()}engine = {engine}\n"
    config += "".join(f"{name}_interval = {INTERVAL_S}s\n" for name in ("node", "job", "measure"))
    with rig.daemon(folder / engine, config) as daemon, on_wall_ticks() as ticks:
        daemon.wait_for_jobs(1)
        yield ticks


@contextlib.contextmanager
def node_exporter(program: str) -> Iterator[Ticks]:
    with peers.node_exporter(program) as (_, port), on_wall_ticks(lambda: peers.scrape(port)) as t:
        yield t


@contextlib.contextmanager
def printing(*command: str) -> Iterator[Ticks]:
    """A program that keeps its own time has ticked when its output begins."""
    ticks = Ticks()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def read() -> None:
            assert process.stdout
            last = time.monotonic_ns()
            while os.read(process.stdout.fileno(), 1 << 16):
                if (now := time.monotonic_ns()) - last > INTERVAL / 2:
                    ticks.append(last := now)

        thread = threading.Thread(target=read)
        thread.start()
        try:
            yield ticks
            if process.poll() is not None:
                raise SystemExit(f"{command[0]} failed")
        finally:
            process.kill()
            thread.join()


class Monitor(NamedTuple):
    start: Callable[[], contextlib.AbstractContextManager[Ticks]]
    window_ms: tuple[int, int] = (0, 4)  # around a tick


def monitors(recorder: Recorder, folder: Path) -> dict[str, Monitor]:
    found = {
        "no monitor": Monitor(on_wall_ticks),
        "known": Monitor(lambda: known(recorder.pid)),
        "hpcd, bpf": Monitor(lambda: hpcd("bpf", folder)),
        "hpcd, perf": Monitor(lambda: hpcd("perf", folder)),
    }
    if shutil.which("perf"):
        perf = f"perf stat -a -x, --log-fd 1 -I{INTERVAL_S}000 -e {rig.EVENTS} --for-each-cgroup"
        found["perf stat"] = Monitor(lambda: printing(*perf.split(), JOB), (-18, 2))
    if exporter := peers.find_node_exporter():
        found["node_exporter"] = Monitor(functools.partial(node_exporter, exporter), (0, 40))
    if shutil.which("pidstat"):
        pidstat = f"pidstat -t -u -r -d -w {INTERVAL_S}"
        found["pidstat"] = Monitor(lambda: printing(*pidstat.split()), (-38, 2))
    for name in sorted({"perf stat", "node_exporter", "pidstat"} - set(found)):
        print(f"  not installed: {name}")
    return found


@dataclass
class Turn:
    """A monitor's block, between two that had none."""

    block: Block
    bare: tuple[Block, Block]
    windows: list[tuple[int, int]]
    idle: Interrupts

    def added(self, figure: Callable[[Block], float]) -> float:
        return figure(self.block) - statistics.fmean(map(figure, self.bare))

    def added_elsewhere(self) -> float:
        return self.added(lambda block: block.elsewhere(self.windows))

    def excesses(self, weight: Callable[[Gap], int] = lambda gap: gap.length) -> list[float]:
        block = self.block
        inside = ((a, b) for a, b in self.windows if block.began <= a < b <= block.ended)
        return [block.excess(a, b, weight) for a, b in inside]


def measure(recorder: Recorder, found: dict[str, Monitor]) -> dict[str, list[Turn]]:
    """Rounds, each in a new order, until the next would overrun; at least two."""
    turns: dict[str, list[Turn]] = {name: [] for name in found}
    began, after = time.monotonic(), recorder.busy(1)
    for n_rounds in itertools.count(1):
        for name in random.sample(list(found), len(found)):
            with found[name].start() as ticks:
                recorder.busy(1)  # for its start and its first tick to be over
                block, idle = recorder.busy(BUSY_TICKS), recorder.idle()
            time.sleep(0.15)  # for the kernel to take down what it had attached
            before, after = after, recorder.busy(1)
            early, late = found[name].window_ms
            windows = [(tick + early * MS, tick + late * MS) for tick in ticks]
            turns[name].append(Turn(block, (before, after), windows, idle))
        if n_rounds > 1 and (time.monotonic() - began) * (1 + 1 / n_rounds) > LENGTH_S:
            break
    return turns


def added(turns: list[Turn], figure: Callable[[Block], float]) -> confidence.Estimate:
    return confidence.mean(turn.added(figure) for turn in turns)


def times(turns: list[Turn]) -> dict[str, str]:
    tick = confidence.median(excess for turn in turns for excess in turn.excesses())
    kernel = added(turns, Block.kernel_tick_length)
    rest = confidence.mean(map(Turn.added_elsewhere, turns))
    shipped = tick.times(1 / SHIPPED_INTERVAL)
    derived = confidence.total(shipped, kernel.times(1 / KERNEL_TICK), rest)
    return {
        "its tick, us": f"{tick.times(1 / US):.1f}",
        "kernel tick, us": f"{kernel.times(1 / US):.2f}",
        "elsewhere, ppm": f"{rest.times(1e6):.0f}",
        "unfolded, ppm": f"{added(turns, Block.share).times(1e6):.0f}",
        "*its ticks, ppm": f"{shipped.times(1e6):.1f}",
        "*sum, ppm": f"{derived.times(1e6):.0f}",
    }


def counts(turns: list[Turn]) -> dict[str, str]:
    """Medians, since anything else on the machine interrupts in bursts."""
    busy = [each for turn in turns for each in turn.block.interrupts]
    found = {
        "gaps at its tick": [n for turn in turns for n in turn.excesses(lambda gap: 1)],
        "busy: interrupts": [each.all for each in busy],
        "busy: from CPUs": [each.from_cpus for each in busy],
        "idle: interrupts": [turn.idle.all for turn in turns],
        "idle: from CPUs": [turn.idle.from_cpus for turn in turns],
    }
    return {name: f"{statistics.median(values):.1f}" for name, values in found.items()}


def table(title: str, rows: dict[str, dict[str, str]]) -> None:
    print(f"  {title}")
    print(" " * 17 + "".join(f"{head:>18}" for head in next(iter(rows.values()))))
    for name, row in rows.items():
        print(f"    {name:13}" + "".join(f"{cell:>18}" for cell in row.values()))


def report(turns: dict[str, list[Turn]]) -> None:
    bare = turns["no monitor"]

    def usual(figure: Callable[[Block], float]) -> float:
        return statistics.median(figure(turn.block) for turn in bare)

    print(
        f"  With no monitor, a busy CPU loses {usual(Block.share) * 1e6:.0f} ppm. In an interval it"
        f" has {usual(lambda b: b.per_tick(len(b.gaps))):.0f} gaps for"
        f" {usual(lambda b: b.interrupts[0].all):.0f} interrupts.\n "
        f" {usual(lambda b: b.per_tick(len(b.irregular))):.0f} gaps are irregular, and"
        f" {usual(lambda b: b.per_tick(len(b.kernel_ticks))):.0f} are the kernel's"
        f" {INTERVAL / KERNEL_TICK:.0f} ticks, of {usual(Block.kernel_tick_length) / US:.2f} us."
        f"\n  'known': two signals a tick, one on its phase, of {KNOWN // US} us plus delivery."
    )
    table(
        f"Time added, over {len(bare)} rounds, with 95% intervals. * is derived from the first"
        " three, for a tick every 10 s (goal: under 2 ppm)",
        {name: times(its) for name, its in turns.items()},
    )
    table(
        "In an interval (goal: at most 1 more interrupt on a busy CPU, and none on an idle one)",
        {name: counts(its) for name, its in turns.items()},
    )


def main() -> None:
    cpus = os.sched_getaffinity(0)
    if len(cpus) < 2:
        raise SystemExit("the noise benchmark needs two CPUs")
    cpu = int(os.environ.get("BENCH_CPU", max(cpus)))
    print(f"\nNoise on CPU {cpu} from monitors on the others, which tick every {INTERVAL_S} s")
    command = [str(Path(os.environ["HPCD_WORKLOAD"]).parent / "bench" / "gaps"), str(KNOWN)]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        job = stack.enter_context(rig.cgroup(JOB))
        os.sched_setaffinity(0, {cpu})
        stack.callback(os.sched_setaffinity, 0, cpus)
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        os.sched_setaffinity(0, cpus - {cpu})  # which the monitors inherit
        rig.place(process.pid, job)
        kernel_tick_phase()
        recorder = Recorder(process, cpu)
        report(measure(recorder, monitors(recorder, folder)))
