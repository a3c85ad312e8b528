"""hpcctl filter beside jq and in each format, on a log of $BENCH_LOG_MB megabytes, or 1,000.

The formats are also compared on $BENCH_LOG, if that names a log.
"""

import contextlib
import hashlib
import itertools
import json
import os
import random
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

EVENTS = ("cycles", "instructions", "task-clock", "page-faults")
JOBS = 8
THREADS = 8
START_US = 1_798_200_000_000_000
INTERVAL_US = 1000
ROUNDS = 3

# Each with its share of the log's size. jq would take minutes to rewrite every line of it all.
SELECTIONS = (
    ("-t 1003", 'select(.type != "sample" or .tid == 1003)', 1.0),
    ("-e cycles", 'if .type == "sample" then .counts |= {cycles} else . end', 0.1),
)


def write_log(path: Path, size: int) -> None:
    """Jobs that are watched by thread."""
    rng = random.Random(0)
    rows = [[rng.randrange(10**digits) for digits in (7, 7, 6, 1)] for _ in range(1009)]
    counts = [json.dumps(dict(zip(EVENTS, row, strict=True))).replace(" ", "") for row in rows]
    uses = [[0] * len(rows) for _ in range(JOBS)]
    picks = itertools.cycle(range(len(rows)))
    about = {"host": "n1", "start_us": START_US, "events": [{"name": name} for name in EVENTS]}
    with path.open("w") as log:

        def put(kind: str, job: int, tick: int, **members: object) -> None:
            common = {"type": kind, "watch": f"{job:016}", "seq": tick * THREADS, "job": str(job)}
            members["time_us"] = START_US + tick * INTERVAL_US
            record = {**common, **members, **about}
            print(json.dumps(record, separators=(",", ":")), file=log)

        for job in range(JOBS):
            put("header", job, 0, format=1, interval_ns=INTERVAL_US * 1000, per_thread=True)
        tick = written = 0
        while written < size:
            for job, thread in itertools.product(range(JOBS), range(THREADS)):
                pick, pid = next(picks), 1000 + job * THREADS
                uses[job][pick] += 1
                written += log.write(
                    f'{{"type":"sample","watch":"{job:016}","seq":{tick * THREADS + thread + 1},'
                    f'"job":"{job}","pid":{pid},"tid":{pid + thread},"comm":"solver-{thread}",'
                    f'"time_us":{START_US + (tick + 1) * INTERVAL_US},"dt_ns":1000000,'
                    f'"counts":{counts[pick]}}}\n'
                )
            tick += 1
        for job in range(JOBS):
            totals = {
                name: sum(n * row[e] for n, row in zip(uses[job], rows, strict=True))
                for e, name in enumerate(EVENTS)
            }
            put("summary", job, tick + 1, elapsed_ns=tick * 10**6, totals=totals, end="job-ended")


def measure(command: list[str | Path], out: Path) -> tuple[float, float]:
    """Seconds and peak megabytes. getrusage() would give this script's own peak as a floor."""
    out.unlink(missing_ok=True)
    peak_kb = 0
    with out.open("wb") as file:
        began = time.monotonic()
        with subprocess.Popen(command, stdout=file) as process:
            while process.poll() is None:
                with contextlib.suppress(IndexError, OSError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak_kb = int(status.split("VmHWM:")[1].split()[0])
                time.sleep(0.005)
        seconds = time.monotonic() - began
    if process.returncode != 0:
        raise SystemExit(f"{command[0]} failed")
    return seconds, peak_kb * 1024 / 1e6


def digest_of_samples(path: Path) -> bytes:
    digest = hashlib.sha1()
    with path.open("rb") as file:
        for line in file:
            digest.update(line if line.startswith(b'{"type":"sample"') else b"")
    return digest.digest()


def cpu_seconds(command: list[str | Path], out: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    measure(command, out)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare_formats(log: Path, out: Path) -> None:
    """They take turns, so that a change in the machine's load falls on all."""
    times: dict[str, list[float]] = {"json": [], "csv": [], "influx": []}
    for _, form in itertools.product(range(ROUNDS), times):
        times[form].append(cpu_seconds([os.environ["HPCCTL"], "filter", "-f", form, log], out))
    medians = {form: sorted(each)[ROUNDS // 2] for form, each in times.items()}
    for form, seconds in medians.items():
        print(
            f"  -f {form:7} {log.stat().st_size / 1e6 / seconds:5.0f} MB for a second of CPU time:"
            f" {medians['json'] / seconds:.2f} of JSON's speed"
        )


def main() -> None:
    if not shutil.which("jq"):
        raise SystemExit("the filter's benchmark needs jq")
    megabytes = int(os.environ.get("BENCH_LOG_MB", "1000"))
    version = subprocess.run(["jq", "--version"], capture_output=True, text=True, check=True)
    print(f"\nfilter, beside {version.stdout.strip()}")
    with tempfile.TemporaryDirectory(prefix="hpcd-bench-", dir="/var/tmp") as folder:
        log, out = Path(folder, "log.jsonl"), Path(folder, "out.jsonl")
        for options, program, share in SELECTIONS:
            write_log(log, int(megabytes * share * 10**6))
            command: list[str | Path] = [os.environ["HPCCTL"], "filter", *options.split(), log]
            seconds, peak = sorted(measure(command, out) for _ in range(ROUNDS))[ROUNDS // 2]
            ours = digest_of_samples(out)
            jq_seconds, _ = measure(["jq", "-c", program, log], out)
            if digest_of_samples(out) != ours or ours == hashlib.sha1().digest():
                raise SystemExit(f"{options}: hpcctl and jq kept different samples, or none")
            print(
                f"  {options:10} {megabytes * share:5.0f} MB: hpcctl {seconds:5.2f} s in"
                f" {peak:.1f} MB, jq {jq_seconds:5.1f} s: {jq_seconds / seconds:.0f} times as fast"
            )
        compare_formats(log, out)
        if own := os.environ.get("BENCH_LOG"):
            print(f"  of {own}:")
            compare_formats(Path(own), out)
