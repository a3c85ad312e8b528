"""How long Slurm's prolog takes, from its start to its exit, while other jobs are being counted."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import rig

RUNNING = 100
STARTS = 1000
GOAL_MS = 10
HOOKS = Path(__file__).resolve().parents[2] / "etc" / "hooks"


def install(name: str, folder: Path) -> Path:
    """Copy a hook as "make install" does, pointing it at the hpcctl under test.

    What it would tell the machine's journal goes to the file "complaints" in the folder.
    """
    (folder / "logger").write_text(f'#!/bin/sh\necho "$*" >>"{folder}/complaints"\n')
    (folder / "logger").chmod(0o755)
    path = f'PATH="{folder}":"{Path(os.environ["HPCCTL"]).parent}":'
    text = (HOOKS / name).read_text().replace("PATH=/usr/local/bin:", path)
    (folder / name).write_text(text)
    (folder / name).chmod(0o755)
    return folder / name


def run_ms(program: Path, environment: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(program, env=environment, check=True)
    return (time.perf_counter() - started) * 1000


def describe(name: str, times_ms: list[float]) -> None:
    worst = statistics.quantiles(times_ms, n=100)[98]
    print(
        f"  {name:22} median {statistics.median(times_ms):5.2f} ms, 99th percentile {worst:5.2f} ms"
    )


def main() -> None:
    with rig.crowd(RUNNING), tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prolog, epilog = install("slurm-prolog", folder), install("slurm-epilog", folder)
        empty = folder / "empty"
        empty.write_text("#!/bin/sh\n")
        empty.chmod(0o755)
        with rig.daemon(folder, rig.shipped_config()) as hpcd:
            hpcd.wait_for_jobs(RUNNING)
            engine = hpcd.call("status")["engine"]
            times: dict[Path, list[float]] = {prolog: [], epilog: [], empty: []}
            for job in range(STARTS):
                environment = {
                    "HPCD_SOCKET": str(hpcd.path),
                    "SLURM_JOB_ID": str(job),
                    "SLURM_JOB_UID": "1000",
                    "SLURM_JOB_USER": "someone",
                }
                for program, taken in times.items():
                    taken.append(run_ms(program, environment))
            # A hook exits 0 whatever happens, so a fast one proves nothing by itself.
            finished = len(hpcd.call("job.history", limit=STARTS)["summaries"])
            if finished != STARTS:
                raise SystemExit(f"only {finished} of {STARTS} jobs were recorded")

    print(f"\n{STARTS} jobs started and stopped beside {RUNNING} that run, on {engine}", end=" ")
    print(f"(goal: {GOAL_MS} ms)")
    describe("slurm-prolog", times[prolog])
    describe("slurm-epilog", times[epilog])
    describe("an empty shell script", times[empty])
