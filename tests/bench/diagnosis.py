"""Planted mistakes and healthy runs of real programs on two CPUs, and what the report says of each.

Each is run as a job on the BPF engine, and by hpcctl run with no service. $BENCH_CASES is a pattern
that chooses some, and $BENCH_KEEP a directory for their logs.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rig

PACKAGES = "lammps gromacs hpcc libopenmpi-dev libmpich-dev python3-numpy samtools g++ linux-perf"
SECONDS = 8
TIMED_OUT = 124
OPEN_MPI = "mpirun.openmpi --allow-run-as-root -np 2"
MPICH = "mpirun.mpich -bind-to core -np 2"
GROMACS = f"gmx mdrun -s water.tpr -nobackup -noconfout -maxh {SECONDS / 3600} -ntmpi 1"
IN_MPI = re.compile(r"^(libmpi|mca_|libmca|libopen-pal|libuc[mpst])")
ONE_BUSY = "one-busy-cpu idle-cpus"


@dataclass(frozen=True)
class Case:
    command: str
    found: str = ""  # any of these findings names the mistake, and any other is wrong
    cure: str = ""  # the healthy case that follows the report's advice
    cpus: int = 2
    allocated: bool = False  # it is a mistake only by what it was given, so hpcctl run is told that
    profiled: bool = False


def lammps(cells: int = 16, room: int = 1, balance: int = 0) -> str:
    values = {"cells": cells, "room": room, "balance": balance, "seconds": SECONDS}
    return "lmp -in melt.lammps " + " ".join(f"-var {k} {v}" for k, v in values.items())


def python(program: str, seconds: int = SECONDS) -> str:
    return f"/usr/bin/python3 science.py {program} {seconds}"


def mpi_cases(name: str, launcher: str) -> dict[str, Case]:
    def run(way: str) -> str:
        return f"{launcher} ./ranks.{name} {way} {SECONDS}"

    return {
        f"{name}-even": Case(run("even")),
        f"{name}-exchange": Case(run("exchange")),
        f"{name}-uneven": Case(run("uneven"), "rank-imbalance", f"{name}-even", profiled=True),
        f"{name}-serial": Case(run("serial"), "serial-phase", f"{name}-even"),
        f"{name}-chatty": Case(run("chatty"), "mpi-wait", f"{name}-even"),
        f"{name}-deadlock": Case(f"timeout {SECONDS} {run('deadlock')}", "stalled", f"{name}-even"),
    }


CASES = {
    "lammps": Case(f"{OPEN_MPI} {lammps()}", profiled=True),
    "lammps-balanced": Case(f"{OPEN_MPI} {lammps(room=2, balance=1)}"),
    "lammps-uneven": Case(
        f"{OPEN_MPI} {lammps(room=2)}", "rank-imbalance", "lammps-balanced", profiled=True
    ),
    "lammps-no-launcher": Case(lammps(), ONE_BUSY, "lammps", allocated=True),
    "lammps-one-core": Case(
        f"{OPEN_MPI} --bind-to none taskset -c $FIRST {lammps()}",
        "oversubscription one-busy-cpu",
        "lammps",
    ),
    "lammps-six-ranks": Case(
        f"{OPEN_MPI.replace('-np 2', '-np 6')} --oversubscribe {lammps()}",
        "oversubscription",
        "lammps",
    ),
    "gromacs": Case(f"{GROMACS} -ntomp 2"),
    "gromacs-six-threads": Case(f"{GROMACS} -ntomp 6", "oversubscription", "gromacs"),
    "hpcc": Case(f"OMP_NUM_THREADS=1 {OPEN_MPI} hpcc"),
    **mpi_cases("openmpi", OPEN_MPI),
    **mpi_cases("mpich", MPICH),
    "openmp": Case(f"OMP_SCHEDULE=dynamic ./threads uneven {SECONDS}"),
    "openmp-uneven": Case(
        f"OMP_SCHEDULE=static ./threads uneven {SECONDS}", "openmp-wait", "openmp"
    ),
    "openmp-serial": Case(f"./threads serial {SECONDS}", "serial-phase", "openmp"),
    "openmp-one-place": Case(
        f"OMP_NUM_THREADS=2 OMP_PLACES={{$FIRST}} ./threads even {SECONDS}",
        "oversubscription one-busy-cpu",
        "openmp",
    ),
    "numpy": Case(python("solve")),
    "numpy-pool": Case(f"seq 3 | xargs -P 3 -I x {python('solve')}", "oversubscription", "numpy"),
    "numpy-hang": Case(python("hang"), "stalled", "numpy"),
    "memory-fills": Case(python("fill", 2 * SECONDS), cpus=1),
    "memory-leak": Case(python("leak", 2 * SECONDS), "memory-growth", "memory-fills", cpus=1),
    "buffered": Case(python("buffered"), cpus=1),
    "unbuffered": Case(python("unbuffered"), "small-io", "buffered", cpus=1),
    "dd-small-blocks": Case("dd if=reads.sam of=copy bs=64", "small-io", "stream", cpus=1),
    "many-files": Case(python("files"), "many-files", "buffered", cpus=1),
    "sync-seldom": Case(python("sync-seldom"), cpus=1),
    "sync-each": Case(python("sync-each"), "io-wait", "sync-seldom", cpus=1),
    "stream": Case("for i in $(seq 12); do cp reads.sam copy; md5sum copy; done", cpus=1),
    "pipeline": Case("samtools view -u reads.sam | samtools sort -@ 2 -o sorted.bam -"),
    "pipeline-serial": Case(
        "samtools sort -o sorted.bam reads.sam", ONE_BUSY, "pipeline", allocated=True
    ),
    "build": Case("make -j 2"),
    "build-serial": Case("make", ONE_BUSY, "build", allocated=True),
}


class Corpus:
    def __init__(self, folder: Path, daemon: rig.Daemon) -> None:
        self.folder, self.daemon = folder, daemon
        self.cpus = sorted(os.sched_getaffinity(0))[:2]

    def call(self, *argv: object, cpus: int = 2) -> None:
        done = subprocess.run(
            ["taskset", "-c", ",".join(map(str, self.cpus[:cpus])), *map(str, argv)],
            cwd=self.folder,
            env=os.environ | {"FIRST": str(self.cpus[0]), "HPCD_SOCKET": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode not in (0, TIMED_OUT):
            raise SystemExit(f"{argv[-1]} failed: {(done.stdout + done.stderr).decode()[-2000:]}")

    def as_job(self, name: str, case: Case, command: str, log: Path) -> list[str]:
        with rig.cgroup(f"{rig.top()}/job_{name}") as cgroup:
            self.daemon.call("job.start", job=name, allocated_cpus=case.cpus, allocated_nodes=1)
            enter = f"echo $$ >{cgroup}/cgroup.procs; {command}"
            self.call("sh", "-c", enter, cpus=case.cpus)
        log.write_text(json.dumps(self.daemon.call("job.stop", job=name)) + "\n")
        return []

    def as_command(self, _: str, case: Case, command: str, log: Path) -> list[str]:
        run = (os.environ["HPCCTL"], "run", "-f", "json", "-o", log, "--")
        self.call(*run, "sh", "-c", command, cpus=case.cpus)
        return ["--given", str(case.cpus)] if case.allocated else []

    def peers(self, case: Case) -> str:
        """Their shares of the CPU time in MPI."""
        argv = ["perf", "script", "-i", "perf.data", "-F", "ip,dso"]
        samples = subprocess.check_output(argv, cwd=self.folder, text=True).splitlines()
        objects = [Path(line).name for line in samples]
        said = f"perf record {sum(map(bool, map(IN_MPI.search, objects))) / len(objects):.0%}"
        if "lmp" in case.command:
            table = (self.folder / "log.lammps").read_text()
            rows = re.findall(r"^(?:Comm|Sync) .*\| *([\d.]+)$", table, re.MULTILINE)
            said += f", LAMMPS {sum(map(float, rows)):.0f}%"
        return said

    def judge(self, name: str, way: str) -> bool:
        case, log = CASES[name], Path(os.environ.get("BENCH_KEEP", self.folder), f"{name}.{way}")
        command = f"perf record -o perf.data -F 199 -e cpu-clock -- {case.command}"
        command = command if case.profiled else case.command
        options = (self.as_job if way == "job" else self.as_command)(name, case, command, log)
        shutil.rmtree(self.folder / "files", ignore_errors=True)
        argv = [os.environ["HPCCTL"], "report", "-f", "json", "--thresholds=/dev/null", *options]
        report: Any = json.loads(subprocess.check_output([*argv, log]))
        found = [finding["finding"] for finding in report["findings"]]
        right = {*found} <= {*case.found.split()} and bool(found) == bool(case.found)
        line = f"  {name:22} {'right' if right else 'WRONG'}  {' '.join(found) or '-':32}"
        if case.profiled:
            time = report["time"]
            busy = sum(time[part] for part in ("computing", "kernel", "mpi", "openmp"))
            line += f" in MPI: hpcd {time['mpi'] / busy:.0%}, {self.peers(case)}"
        print(line.rstrip(), flush=True)
        return right


def main() -> None:
    if not all(map(shutil.which, ("lmp", "gmx", "hpcc", "mpicc.mpich", "samtools", "perf"))):
        raise SystemExit(f"the corpus needs these Debian packages: {PACKAGES}")
    names = [name for name in CASES if re.search(os.environ.get("BENCH_CASES", ""), name)]
    with (
        tempfile.TemporaryDirectory(dir="/var/tmp") as folder,
        rig.cgroup(rig.top()),
        rig.daemon(Path(folder), rig.shipped_config()) as daemon,
    ):
        prepare = Path(__file__).resolve().with_name("corpus") / "prepare"
        subprocess.run([prepare], cwd=folder, check=True, capture_output=True)
        corpus = Corpus(Path(folder), daemon)
        for way in os.environ.get("BENCH_WAYS", "job run").split():
            print(f"Diagnosis, by {way}")
            right = {name: corpus.judge(name, way) for name in names}
            mistakes = [name for name in names if CASES[name].found]
            healthy = [name for name in names if not CASES[name].found]
            cured = [right[name] and right.get(CASES[name].cure, False) for name in mistakes]
            print(f"  named {sum(map(right.__getitem__, mistakes))} of {len(mistakes)} mistakes,")
            print(f"  {sum(cured)} of which went with the remedy;")
            print(
                f"  {sum(map(right.__getitem__, healthy))} of {len(healthy)} healthy had no finding"
            )
