"""Short intervals: how many samples arrive, what they cost beside perf stat, and the target's loss.

The target is one busy thread. Its slowdown is the time that a fixed loop takes, over the time that
it takes unwatched.
"""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import rig

ROUNDS = 3
WINDOW_S = 1.0
SERIES_S = float(os.environ.get("BENCH_SERIES_S", "5"))
LOOP = "loop=400000000"
UNPRIVILEGED = ("prlimit", "--nice=0", "--rtprio=0", "setpriv", "--bounding-set=-sys_nice")


def _watch(daemon: rig.Daemon, *words: str | Path) -> list[str | Path]:
    return [os.environ["HPCCTL"], f"--socket={daemon.path}", *words]


@contextlib.contextmanager
def _busy(own_session: bool) -> Iterator[None]:
    """A session is scheduled as a group, like a job's cgroup, if the kernel has autogroups."""
    with contextlib.ExitStack() as stack:
        for cpu in os.sched_getaffinity(0):
            command = [*(["setsid"] if own_session else []), os.environ["HPCD_WORKLOAD"]]
            os.sched_setaffinity(
                stack.enter_context(rig.running(*command, "spin=600000")).pid, {cpu}
            )
        yield


def _series(daemon: rig.Daemon, out: Path, interval_us: int, title: str) -> None:
    options = ["-e", rig.EVENTS, "-I", f"{interval_us}us", "-f", "json", "-o", str(out)]
    command = ["timeout", str(SERIES_S), os.environ["HPCD_WORKLOAD"], "spin=600000"]
    if subprocess.call(_watch(daemon, "run", *options, "--", *command)) != 124:
        raise SystemExit("the target did not run until its time was up")
    *records, summary = map(json.loads, out.read_text().splitlines()[1:])
    records = [record for record in records if record["type"] in ("sample", "gap")]
    samples = sum(record["type"] == "sample" for record in records)
    longest_ms = max(record["dt_ns"] for record in records) / 1e6
    sums = {name: sum(record["counts"][name] for record in records) for name in summary["totals"]}
    exact = sums == summary["totals"] and summary["complete"]
    print(
        f"  {interval_us:4} us, {title:39}"
        f" {samples * interval_us * 1e5 / summary['elapsed_ns']:6.2f}% of the samples,"
        f" {len(records) - samples} gaps of up to {longest_ms:.1f} ms,"
        f" totals {'exact' if exact else 'WRONG'},"
        f" hpcd {100 * summary['cost']['cpu_ns'] / summary['elapsed_ns']:.1f}% of a CPU"
    )


def _all_series(who: str, launcher: tuple[str, ...]) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        rig.daemon(Path(folder), launcher=("setsid", *launcher)) as daemon,
    ):
        out = Path(folder) / "out"
        print(f"micro: a busy thread for {SERIES_S:g} s, with {who}")
        for interval_us in (100, 50):
            _series(daemon, out, interval_us, "nothing else running:")
        for own_session, whose in ((False, "the target's"), (True, "another")):
            with _busy(own_session):
                _series(daemon, out, 100, f"all CPUs busy in {whose} session:")


def _cpu_share(command: list[str | Path], out: Path, *others: int) -> float:
    """Of one CPU, once the collector is under way."""
    out.unlink(missing_ok=True)
    with rig.running(*command) as process:
        rig.wait_for("the first samples", lambda: out.exists() and out.stat().st_size > 4096)
        pids = [process.pid, *others]
        start, before = time.monotonic_ns(), sum(map(rig.cpu_ns, pids))
        time.sleep(WINDOW_S)
        return (sum(map(rig.cpu_ns, pids)) - before) / (time.monotonic_ns() - start)


def _beside_perf(daemon: rig.Daemon, out: Path, ours: list[str], theirs: list[str]) -> None:
    watch = _watch(daemon, "watch", *ours, "-e", rig.EVENTS, "-I", "1ms", "-f", "json", "-o", out)
    perf: list[str | Path] = ["perf", "stat", *theirs, "-e", rig.EVENTS, "-I1", "-x,", "-o", out]
    pairs = [(_cpu_share(watch, out, daemon.pid), _cpu_share(perf, out)) for _ in range(ROUNDS)]
    own, peer = (statistics.median(shares) for shares in zip(*pairs, strict=True))
    print(
        f"  {ours[0]:9} hpcd and hpcctl {100 * own:.2f}% of a CPU, perf stat {100 * peer:.2f}%,"
        f" ratio {own / peer:.2f}"
    )


def _loop_s(daemon: rig.Daemon, out: Path, interval: str | None) -> float:
    """From the gate to the gate, so that no start-up is timed."""
    command: list[str | Path] = [os.environ["HPCD_WORKLOAD"], "gate", LOOP, "gate"]
    if interval:
        options = ["-e", rig.EVENTS, "-I", interval, "-f", "json", "-o", str(out)]
        command = _watch(daemon, "run", *options, "--", *command)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        process.stdout.readline()
        start = time.monotonic()
        os.write(process.stdin.fileno(), b"x")
        process.stdout.readline()
        took = time.monotonic() - start
        process.stdin.close()
        return took


def _request_ms(daemon: rig.Daemon) -> str:
    times = []
    for _ in range(500):
        start = time.monotonic()
        daemon.call("watch.list")
        times.append(1000 * (time.monotonic() - start))
        time.sleep(0.001)
    return f"median {statistics.median(times):.2f} ms, 99th percentile {sorted(times)[494]:.2f} ms"


def _requests(daemon: rig.Daemon) -> None:
    with rig.running(os.environ["HPCD_WORKLOAD"], "doze=1000") as target:
        for label, interval_ns in (("1 s", 10**9), ("50 us", 50_000)):
            params = {"pid": target.pid, "interval_ns": interval_ns, "detach": True}
            watch = daemon.call("watch.start", **params)["watch"]
            print(f"  beside a watch at {label}: {_request_ms(daemon)}")
            daemon.call("watch.stop", watch=watch)


def _switch_us() -> float:
    command = ["taskset", "-c", "0", "perf", "bench", "-fsimple", "sched", "pipe", "-l50000"]
    return float(subprocess.check_output(command)) * 1e6 / 100_000


def _switches(daemon: rig.Daemon) -> None:
    pairs = []
    with rig.running(os.environ["HPCD_WORKLOAD"], "doze=1000") as target:
        params = {"pid": target.pid, "events": rig.EVENTS, "per_thread": True, "detach": True}
        for _ in range(ROUNDS):
            bare = _switch_us()
            watch = daemon.call("watch.start", **params)["watch"]
            pairs.append((bare, _switch_us()))
            daemon.call("watch.stop", watch=watch)
            time.sleep(0.1)
    bare, watched = (statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"  {bare:.2f} us bare, {watched:.2f} us beside a watch by thread")


def main() -> None:
    _all_series("root's priorities", ())
    _all_series("an ordinary user's priorities", UNPRIVILEGED)
    with tempfile.TemporaryDirectory() as folder, rig.daemon(Path(folder)) as daemon:
        out = Path(folder) / "out"
        print(f"micro: at 1 ms, the median of {ROUNDS} rounds")
        if shutil.which("perf"):
            with rig.running(os.environ["HPCD_WORKLOAD"], "spin=600000") as busy:
                _beside_perf(daemon, out, ["--pid", str(busy.pid)], ["-p", str(busy.pid)])
                _beside_perf(daemon, out, ["--system"], ["-a"])
            print("micro: a context switch of another program")
            _switches(daemon)
        else:
            print("  skipped: perf is not installed")

        print("micro: a request")
        _requests(daemon)

        print(f"micro: the target's slowdown, the median of {2 * ROUNDS + 1} rounds")
        intervals = (None, "1ms", "100us", "50us")
        rounds = [[_loop_s(daemon, out, i) for i in intervals] for _ in range(2 * ROUNDS + 1)]
        for index, interval in enumerate(intervals[1:], 1):
            ratio = statistics.median(times[index] / times[0] for times in rounds)
            print(f"  {interval:>6}: {100 * (ratio - 1):+.1f}%")
