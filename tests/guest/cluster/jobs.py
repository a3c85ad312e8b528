"""Submit jobs on the login host, and ask Slurm and hpcctl about them."""

import json
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hosts import LOGIN, NODES, run, until, until_each

# The file server's own view, which is never stale and never hangs.
ARCHIVE, SCRATCH = Path("/export/hpcd"), Path("/export/scratch")
STARTED = ": >/cluster/scratch/$SLURM_JOB_ID"
"""A command by which a job tells Job.wait_for_start() that it has got so far."""
FIELDS = "JobID,JobIDRaw,State,ExitCode,Start,End,ElapsedRaw,TotalCPU,MaxRSS,AllocCPUS,NodeList"


@dataclass(frozen=True)
class Job:
    id: str
    user: str

    def wait_for_start(self) -> None:
        until((SCRATCH / self.id).exists, f"job {self.id} to start")

    def parts(self) -> list[str]:
        """The host of each of its parts in the archive."""
        return sorted(path.name.split(".")[0] for path in ARCHIVE.glob(f"*/0/{self.id}/[!.]*"))

    def wait_for_parts(self, count: int) -> None:
        until(lambda: len(self.parts()) >= count, f"{count} parts of job {self.id}")

    def sacct(self) -> list[dict[str, str]]:
        """A row for each run, and after it one for each of its steps, once all have ended."""

        def ended() -> list[dict[str, str]] | None:
            said = run(LOGIN, f"sacct -D -n -P --noconvert -j {self.id} -o {FIELDS}")
            names = FIELDS.split(",")
            rows = [dict(zip(names, line.split("|"), strict=True)) for line in said.splitlines()]
            return rows if all(row["End"] != "Unknown" for row in rows) else None

        return until(ended, f"sacct to have the end of job {self.id}")

    def report(self, *options: str) -> Any:
        return hpcctl(self.user, "report", "--job", self.id, *options)

    def output(self, node: str) -> str:
        """Homes are each host's own, so that a job does not need the file server."""
        return run(node, f"cat slurm-{self.id}.out", self.user)


def sbatch(user: str, script: str, *options: str) -> Job:
    command = shlex.join(["sbatch", "--parsable", *options, f"--wrap={script}"])
    return Job(run(LOGIN, command, user).strip(), user)


def wait_for_writers() -> None:
    """A node's writer stays until it has no part left."""
    until_each(NODES, "[ $(systemctl is-active hpcd-archive.service) = inactive ]")


def hpcctl(user: str, *arguments: str) -> Any:
    (answer,) = objects(run(LOGIN, shlex.join(["hpcctl", *arguments, "-f", "json"]), user))
    return answer


def objects(said: str) -> list[Any]:
    """The JSON of hpcctl's output, without its remarks, such as that the archive is slow."""
    return [json.loads(line) for line in said.splitlines() if not line.startswith("hpcctl: ")]


def seconds(text: str) -> float:
    """Of sacct's [HH:]MM:SS[.mmm]."""
    return sum(float(part) * 60.0**i for i, part in enumerate(reversed(text.split(":"))))


def epoch_s(text: str) -> float:
    return time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%S"))
