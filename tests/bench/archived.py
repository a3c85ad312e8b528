"""Reports and hpcctl usage on an archive of $BENCH_JOBS jobs in one month, or 1,000,000."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import month
from harness.archive import compressed
from harness.long_job import LongJob, archive_stream
from merge import children_cpu_s
from sift import measure

ROUNDS = 3
WIDE_NODES = 1000
DAY_TICKS = 8640
NEW_JOBS = 100


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder, self.archive, self.index = folder, folder / "archive", folder / "index.sqlite"

    def run(self, title: str, *args: object, rounds: int = ROUNDS) -> str:
        """Prints the median time, and returns the output."""
        command: list[str | Path] = [
            os.environ["HPCCTL"],
            *map(str, args),
            "--thresholds=/dev/null",
        ]
        before_s = children_cpu_s()
        runs = sorted(measure(command, self.folder / "out") for _ in range(rounds))
        cpu_s = (children_cpu_s() - before_s) / rounds
        print(f"  {title:52} {runs[rounds // 2][0]:7.3f} s, {cpu_s:7.3f} s of CPU,", end=" ")
        print(f"{max(peak for _, peak in runs):6.1f} MB", flush=True)
        return (self.folder / "out").read_text()

    def usage(self, title: str, *args: object, inset_s: int = 0, rounds: int = ROUNDS) -> Any:
        since_s, until_s = month.START_S + inset_s, month.START_S + month.LENGTH_S - inset_s
        period = ("--since", f"@{since_s}", "--until", f"@{until_s}")
        where = ("--archive", self.archive, "--index", self.index)
        return json.loads(
            self.run(title, "usage", "-f", "json", *where, *period, *args, rounds=rounds)
        )

    def report(self, title: str, job: object) -> Any:
        where = ("--archive", self.archive, "--socket", self.folder / "absent")
        return json.loads(self.run(title, "report", "-f", "json", "--job", job, *where))


def check(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong answer: {what}")


def sum_up(bench: Bench, n_jobs: int, cpu_ns: int) -> None:
    bench.usage("usage, with no index", rounds=1)
    print(f"    the index has {bench.index.stat().st_size / 1e6:.0f} MB")
    for by in ("user", "account", "partition", "program", "node"):
        answer = bench.usage(f"usage --by {by}", "--by", by)
        hours = sum(row["cpu_used_hours"] for row in answer["rows"])
        check(answer["total"]["jobs"] == n_jobs, "the number of jobs")
        check(abs(hours * 3.6e12 / cpu_ns - 1) < 1e-6, f"the CPU time by {by}")
    named = [row["node"] for row in answer["rows"] if row["straggler"]]
    print(f"    stragglers: {' '.join(named) or 'none'}, where the truth is {month.STRAGGLER}")
    bench.usage("usage --by node, from 01:00 to 23:00", "--by", "node", inset_s=3600)
    bench.usage("usage --user, for the one with most jobs", "--user", month.FIRST_UID)
    bench.usage("usage --by job", "--by", "job", rounds=1)
    month.write_jobs(bench.archive, range(n_jobs, n_jobs + NEW_JOBS), n_jobs + NEW_JOBS)
    answer = bench.usage(f"usage, after {NEW_JOBS} more jobs", rounds=1)
    check(answer["total"]["jobs"] == n_jobs + NEW_JOBS, "the number of jobs, with the new ones")


def report_one(bench: Bench) -> None:
    """The peers read one user's directory, since all of them would take too long."""
    own = bench.archive / str(month.FIRST_UID + 5)
    jobs = sorted(path.name for path in own.glob("*/*"))
    check(bench.report("report --job, by an admin", jobs[-1])["job"] == jobs[-1], "the job")
    bench.run(f"report --job, scanning only {len(jobs):,} jobs", "report", "--job", jobs[-1], own)
    bench.run(f"report -f csv, listing those {len(jobs):,}", "report", "-f", "csv", own, rounds=1)


def report_wide(bench: Bench) -> None:
    job = LongJob(os.geteuid(), cpus=128, steps=8)
    job.samples(DAY_TICKS)
    records = job.end()
    part = archive_stream(Path(os.environ["HPCCTL"]), bench.folder / "day", records)
    text = subprocess.run(["zstd", "-dcq", part], check=True, capture_output=True).stdout
    print(
        f"  a day's part, with 128 CPUs and every measurement: {part.stat().st_size / 1e3:.1f} KB"
    )
    watch, job_id = records[0]["watch"].encode(), int(records[0]["job"])
    parts = (
        (
            f"n{n}.{n:016}",
            compressed(text.replace(watch, b"%016d" % n).replace(b'"n1"', b'"n%d"' % n)),
        )
        for n in range(WIDE_NODES)
    )
    month.write_parts(month.job_folder(bench.archive, os.geteuid(), job_id), parts)
    report = bench.report(f"report --job, of {WIDE_NODES:,} such parts", job_id)
    faults = WIDE_NODES * records[-1]["totals"]["page-faults"]
    check(report["totals"]["page-faults"] == faults, "the wide job's total")
    bench.usage("usage, after that job has come", rounds=1)


def main() -> None:
    n_jobs = int(os.environ.get("BENCH_JOBS", "1000000"))
    with tempfile.TemporaryDirectory(prefix="hpcd-bench-", dir="/var/tmp") as folder:
        if shutil.disk_usage(folder).free < 12_000 * n_jobs:
            raise SystemExit(
                f"{n_jobs:,} jobs need {12e-6 * n_jobs:.0f} GB in /var/tmp; set BENCH_JOBS"
            )
        bench, began = Bench(Path(folder)), time.monotonic()
        n_parts, cpu_ns = month.write_month(bench.archive, n_jobs)
        os.sync()
        print(
            f"\nan archive of {n_jobs:,} jobs in {n_parts:,} parts, from {month.NODES} nodes",
            end="",
        )
        print(f", made in {time.monotonic() - began:.0f} s", flush=True)
        report_one(bench)
        sum_up(bench, n_jobs, cpu_ns)
        report_wide(bench)
