"""How much slower MPI programs on every CPU run under the shipped configuration."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import confidence
import rig

PAIRS = max(int(os.environ.get("BENCH_PAIRS", "20")), 2)
LENGTH_S = int(os.environ.get("BENCH_RUN_S", "10"))  # the default interval, so each holds a tick
CORPUS = Path(__file__).resolve().parent / "corpus"
LAMMPS = f"-log none -var cells 16 -var room 1 -var balance 0 -var seconds {LENGTH_S}"


def step_s(job: Path, command: list[str]) -> float:
    """By the program's own clock, which leaves out its start."""
    ranks = str(len(os.sched_getaffinity(0)))
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--use-hwthread-cpus", "-np", ranks]
    in_job = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', str(job)]
    output = subprocess.check_output([*in_job, *mpirun, *command], text=True)
    if not (found := re.search(r"Loop time of (\S+) on \d+ procs for (\d+) steps", output)):
        raise SystemExit(f"{command[0]} gave no time: {output}")
    return float(found[1]) / int(found[2])


def slowdown(job: Path, command: list[str], counted_first: bool) -> float:
    times = {}
    for counted in (counted_first, not counted_first):
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
            if counted:
                stack.enter_context(rig.daemon(Path(folder), rig.shipped_config())).wait_for_jobs(1)
            times[counted] = step_s(job, command)
    return times[True] / times[False] - 1


def main() -> None:
    print(f"\nA step's added time under hpcd, in {PAIRS} pairs of {LENGTH_S} s runs (95% interval)")
    if not all(map(shutil.which, ("lmp", "mpicc.openmpi"))):
        print("  not installed: lammps and libopenmpi-dev")
        return
    with tempfile.TemporaryDirectory() as folder, rig.cgroup(f"{rig.top()}/job_1") as job:
        ranks = f"{folder}/ranks"
        subprocess.run(["mpicc.openmpi", "-O2", CORPUS / "ranks.c", "-o", ranks], check=True)
        programs = {
            "LAMMPS": ["lmp", "-in", str(CORPUS / "melt.lammps"), *LAMMPS.split()],
            "MPI_Allreduce": [ranks, "chatty", str(LENGTH_S)],
        }
        for name, command in programs.items():
            change = confidence.mean(slowdown(job, command, bool(i % 2)) for i in range(PAIRS))
            print(f"  {name:14}{change:+.2%}")
