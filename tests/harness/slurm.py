"""Stand-ins for sacct, squeue and srun, which print what Slurm 22.05's print.

This file is also those programs. They refuse any option or field that they do not know.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

# By sacct's names.
USUAL = {
    "Cluster": "east", "UID": 1000, "State": "COMPLETED", "ExitCode": "0:0", "NNodes": 1,
    "Timelimit": "UNLIMITED", "NodeList": "n1", "AllocTRES": "billing=4,cpu=4,node=1",
    "Account": "physics", "Partition": "batch", "JobName": "wrap", "Restarts": 0,
}  # fmt: skip
SQUEUE_FIELDS = {
    "JobID": "JobIDRaw", "JobArrayID": "JobID", "Cluster": "Cluster", "UserID": "UID",
    "State": "State", "exit_code": "ExitCode", "SubmitTime": "Submit", "StartTime": "Start",
    "EndTime": "End", "TimeLimit": "Timelimit", "NumNodes": "NNodes", "NodeList": "NodeList",
    "tres-alloc": "AllocTRES", "Account": "Account", "Partition": "Partition", "Name": "JobName",
    "RestartCnt": "Restarts",
}  # fmt: skip


def job(raw: int, start: int, end: int | str = "Unknown", **fields: object) -> dict[str, Any]:
    """Times are seconds since 1970."""
    times = {"Submit": start, "Start": start, "End": end}
    return USUAL | {"JobIDRaw": raw, "JobID": raw} | times | fields


class Slurm:
    """Run hpcctl with `env`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        folder.chmod(0o755)
        for name in ("sacct", "squeue", "srun"):
            (folder / name).write_text(f"#!{sys.executable} -IS\n{Path(__file__).read_text()}")
            (folder / name).chmod(0o755)
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}", "HPCD_SLURM_TIMEOUT": "60s"}
        self.know()

    def know(
        self,
        history: list[dict[str, Any]] | str | None = None,
        queue: list[dict[str, Any]] | str = [],  # noqa: B006
        nodes: list[dict[str, str]] = [],  # noqa: B006
    ) -> None:
        """The database's jobs, or None for no database, and the controller's; either may be
        "hung". srun runs a task for each of `nodes`, with those variables."""
        known = {"history": history, "queue": queue, "nodes": nodes}
        (self.folder / "known.json").write_text(json.dumps(known))
        (self.folder / "known.json").chmod(0o644)


def parse(switches: str, options: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in switches.split():
        parser.add_argument(f"--{name}", action="store_true")
    for name in options.split():
        parser.add_argument(f"--{name}")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args()


def choose(jobs: list[dict[str, Any]] | str, args: argparse.Namespace) -> list[dict[str, Any]]:
    while isinstance(jobs, str):
        time.sleep(1)
    assert os.environ["SLURM_TIME_FORMAT"] == "%s"

    def names(one: dict[str, Any]) -> set[str]:
        return {str(one["JobIDRaw"]), str(one["JobID"]), re.split("[_+]", str(one["JobID"]))[0]}

    return [one for one in jobs if args.jobs in names(one) or args.user == str(one["UID"])]


def sacct(known: dict[str, Any]) -> None:
    switches = "noheader parsable noconvert allocations duplicates local allusers"
    args = parse(switches, "delimiter format jobs user starttime clusters")
    if known["history"] is None:
        sys.exit("Slurm accounting storage is disabled")
    for one in choose(known["history"], args):
        if one["Cluster"] == (args.clusters or USUAL["Cluster"]):
            print("".join(f"{one[name]}{args.delimiter}" for name in args.format.split(",")))


def squeue(known: dict[str, Any]) -> None:
    args = parse("noheader all local", "states Format jobs user")
    jobs = choose(known["queue"], args)
    if args.jobs and not jobs:
        sys.exit("slurm_load_jobs error: Invalid job id specified")
    fields = [field.split(":0") for field in args.Format.split(",")]
    for one in jobs:
        code, signal = map(int, one["ExitCode"].split(":"))
        shown = one | {"ExitCode": code << 8 | signal}
        print("".join(f"{shown[SQUEUE_FIELDS[name]]}{suffix}" for name, suffix in fields))


def srun(known: dict[str, Any]) -> None:
    """The tasks' output is mixed as badly as it can be."""
    options = "jobid nodes ntasks ntasks-per-node immediate time gres mem mpi cpu-bind het-group"
    options += " kill-on-bad-exit job-name chdir export input clusters"
    args = parse("overlap label quiet", options)
    assert args.overlap and args.label and int(args.ntasks) == len(known["nodes"])
    pieces = []
    for task, variables in enumerate(known["nodes"]):
        out = subprocess.check_output(args.command, env=os.environ | variables).rstrip(b"\n")
        pieces += [(at, task, out[at : at + 1024]) for at in range(0, len(out), 1024)]
    for _, task, piece in sorted(pieces):
        sys.stdout.buffer.write(b"%2d: %s\n" % (task, piece))


if __name__ == "__main__":
    ours = {name for name in os.environ if re.match("SLURM_|SRUN_|SQUEUE_|SACCT_", name)}
    assert ours <= {"SLURM_CONF", "SLURM_TIME_FORMAT", "SLURM_BITSTR_LEN"}, ours
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(errors="surrogateescape")
    program = Path(sys.argv[0])
    commands = {"sacct": sacct, "squeue": squeue, "srun": srun}
    commands[program.name](json.loads(program.with_name("known.json").read_text()))
