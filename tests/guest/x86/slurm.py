"""Drive the one-node Slurm of an x86-64 guest. Needs root, and refuses to run anywhere else.

    @pytest.fixture(scope="session")
    def cluster() -> Iterator[None]:
        with slurm.cluster("Prolog=/etc/slurm/prolog"):
            yield

    job = slurm.sbatch("alice", "srun true")
    assert job.wait() == "COMPLETED", job.output()

Every wait polls, and raises TimeoutError at its deadline. A command that fails raises SlurmError.
"""

import contextlib
import os
import pwd
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

NODE = "node1"
TIMEOUT_S = 90.0
POLL_S = 0.2
CONFIG_DIR = Path("/etc/slurm")
STATE_DIR = Path("/var/lib/slurm/slurmctld")
HOOK_LINES = (
    "Prolog=/etc/hpcd/hooks/slurm-prolog",
    "Epilog=/etc/hpcd/hooks/slurm-epilog",
    "TaskEpilog=/etc/hpcd/hooks/slurm-task-epilog",
)
FINAL_STATES = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY"}
)


class SlurmError(Exception):
    """A command failed, or a job ended without reaching the state that was awaited."""


@dataclass(frozen=True)
class Job:
    """A batch job. Element N of an array is `job.element(N)`."""

    id: str
    user: str

    def element(self, index: int) -> "Job":
        return Job(f"{self.id}_{index}", self.user)

    def show(self) -> dict[str, str]:
        """Return the fields of `scontrol show job`, such as JobId, Restarts and ExitCode."""
        return _show("job", self.id)

    def state(self) -> str:
        return self.show()["JobState"]

    def output(self) -> str:
        """Return stdout and stderr so far, of all runs."""
        path = _home(self.user) / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def wait(self, *states: str, timeout: float = TIMEOUT_S) -> str:
        """Return the first of the states to be seen; by default a final one, after the epilog."""
        wanted = frozenset(states) or FINAL_STATES
        state = _poll(
            f"job {self.id} to be {' or '.join(sorted(wanted))}",
            self.state,
            lambda seen: seen in wanted | FINAL_STATES,
            timeout,
        )
        if state not in wanted:
            raise SlurmError(f"job {self.id} is {state}; its output: {self.output()!r}")
        return state

    def wait_output(self, text: str, count: int = 1, timeout: float = TIMEOUT_S) -> str:
        """Return the output once it holds the text `count` times. RUNNING comes well before."""
        what = f"job {self.id} to print {text!r}"
        return _poll(what, self.output, lambda seen: seen.count(text) >= count, timeout)

    def cancel(self) -> None:
        """Cancel the job, and return when its epilog has run."""
        _check("scancel", self.id)
        self.wait()

    def control(self, verb: str) -> None:
        """Have scontrol do something to the job, such as "suspend"."""
        _check("scontrol", verb, self.id)

    def requeue(self) -> None:
        """End this run, and return when its epilog has run and the next run may start."""
        self.control("requeue")
        self.wait("PENDING")
        # Slurm holds the job back for two minutes, lest slurmd take the new run's credential for
        # the revoked one. slurmd also runs no prolog until it has forgotten the last run, and it
        # puts that off if it has looked through its credentials in the last two seconds.
        _check("scontrol", "update", f"JobId={self.id}", "StartTime=now+4")


@contextlib.contextmanager
def cluster(
    *lines: str, constrain_cores: bool = True, constrain_memory: bool = False
) -> Iterator[None]:
    """Run an idle cluster with these extra slurm.conf lines. Job ids start again at 1."""
    if "HPCD_GUEST" not in os.environ:
        raise SlurmError("this overwrites /etc/slurm: run it through tests/guest/run")
    _configure(lines, {"ConstrainCores": constrain_cores, "ConstrainRAMSpace": constrain_memory})
    try:
        _check("systemctl", "start", "munge", "slurmctld", "slurmd")
        wait_idle()
        yield
        cancel_all()
    finally:
        _check("systemctl", "stop", "slurmd", "slurmctld")


@contextlib.contextmanager
def patient_hooks(timeout: str = "15s") -> Iterator[None]:
    """Lengthen the hooks' time limits, which an emulated CPU on a busy host cannot meet."""
    installed = {hook: hook.read_text() for hook in Path("/usr/share/hpcd/hooks").glob("slurm-*")}
    assert installed
    for hook, text in installed.items():
        patient = re.sub(r"timeout -s KILL [\d.]+", "timeout -s KILL 20", text)
        hook.write_text(re.sub(r"--timeout \w+", f"--timeout {timeout}", patient))
    try:
        yield
        cancel_all()
    finally:
        for hook, text in installed.items():
            hook.write_text(text)


def sbatch(user: str, script: str, *options: str) -> Job:
    """Submit shell commands, to run in the user's home on one CPU unless the options differ."""
    submit = ("sbatch", "--parsable", "--open-mode=append", *options, f"--wrap={script}")
    return Job(_check(*submit, user=user).strip(), user)


def srun(user: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run srun to its end, whatever its status. The job's epilog may still be to come."""
    return run_as(user, "srun", *arguments)


def run_as(user: str, *command: str) -> subprocess.CompletedProcess[str]:
    """Run any command as a user, in their home, whatever its status."""
    account = pwd.getpwnam(user)
    return subprocess.run(
        command,
        user=account.pw_uid,
        group=account.pw_gid,
        extra_groups=os.getgrouplist(user, account.pw_gid),
        cwd=account.pw_dir,
        env=os.environ | {"HOME": account.pw_dir, "USER": user, "LOGNAME": user},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_S,
        check=False,
    )


def node_state() -> str:
    """Return the node's state with its flags: IDLE, MIXED, ALLOCATED, IDLE+DRAIN and so on."""
    return _show("node", NODE)["State"]


def wait_idle(timeout: float = TIMEOUT_S) -> None:
    """Wait until the node is in service, with no job running or completing."""
    _poll("the node to be IDLE", node_state, lambda seen: seen == "IDLE", timeout)


def cancel_all() -> None:
    """Cancel every job, and return when their epilogs have run."""
    _check("scancel", "--partition=main")
    _poll("an empty queue", lambda: _check("squeue", "-h"), lambda seen: not seen, TIMEOUT_S)


def _configure(lines: tuple[str, ...], constraints: dict[str, bool]) -> None:
    # The first line is the hardware as slurmd sees it: any other description drains the node.
    hardware = _check("slurmd", "-C").splitlines()[0]
    base = Path(__file__).with_name("slurm.conf").read_text()
    node = f"{hardware} NodeAddr=127.0.0.1"
    partition = f"PartitionName=main Nodes={NODE} Default=YES"
    (CONFIG_DIR / "slurm.conf").write_text("\n".join([base, node, partition, *lines, ""]))
    (CONFIG_DIR / "cgroup.conf").write_text(
        "".join(f"{name}=yes\n" for name, on in constraints.items() if on)
    )

    for folder in (STATE_DIR, STATE_DIR.with_name("slurmd")):
        if folder.exists():
            shutil.rmtree(folder)
        folder.mkdir(parents=True)
    shutil.chown(STATE_DIR, "slurm", "slurm")
    for output in Path("/home").glob("*/slurm-*.out"):
        output.unlink()


def _home(user: str) -> Path:
    return Path(pwd.getpwnam(user).pw_dir)


def _check(*command: str, user: str = "root") -> str:
    result = run_as(user, *command)
    if result.returncode != 0:
        raise SlurmError(f"{' '.join(command)}: {result.stderr}{result.stdout}")
    return result.stdout


def _show(kind: str, name: str) -> dict[str, str]:
    text = _check("scontrol", "--oneliner", "show", kind, name)
    return dict(re.findall(r"(\S+?)=(.*?)(?= +\S+=| *$)", text.splitlines()[0]))


def _poll(what: str, read: Callable[[], str], done: Callable[[str], bool], timeout: float) -> str:
    deadline = time.monotonic() + timeout
    while not done(seen := read()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}; last saw {seen!r}")
        time.sleep(POLL_S)
    return seen
