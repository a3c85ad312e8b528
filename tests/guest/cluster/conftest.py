"""The cluster's life, in stages that each build on the last.

A job is costly under emulation, so the tests share them. Jobs that need no care run together.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import guide
import pytest
from hosts import LOGIN, NODES, attempt, clock_error_s, run, run_on_each, until, until_each
from jobs import ARCHIVE, STARTED, Job, hpcctl, sbatch, wait_for_writers

HERE = Path(__file__).parent
WORKLOAD = os.environ.get("HPCD_WORKLOAD")
WRITE = "dd if=/dev/zero of=/dev/null bs=1k status=none count"
# They then find the commands of patient/.
PATIENT_HOOKS = "sed -i 's|^PATH=|&/usr/local/bin:|' /usr/share/hpcd/hooks/slurm-*"


@pytest.fixture(scope="session")
def bare():
    """Slurm and NFS, with no hpcd."""
    run(LOGIN, f"{HERE}/start")
    until_each(NODES, "true")
    run_on_each(NODES, f"{HERE}/start")


@pytest.fixture(scope="session")
def clock_error(bare):
    """In seconds, between a node's times and sacct's, which are also rounded down."""
    return 1 + max(map(clock_error_s, NODES))


@pytest.fixture(scope="session")
def deployed(bare):
    """The guide's job, and what each of its steps said on each host, by the step's commands."""
    said = {}
    for step in guide.steps():
        said[step.script.strip()] = step.follow()
        if "./hpcd_" in step.script:
            run_on_each(NODES, PATIENT_HOOKS)
        if "sbatch" in step.script:
            job = Job(said[step.script.strip()][0].split()[-1], step.user)
            job.wait_for_parts(2)
            wait_for_writers()
    return SimpleNamespace(said=said, job=job)


@pytest.fixture(scope="session")
def timeout(deployed):
    """It takes over a minute, which it spends beside all the others."""
    job = sbatch("alice", f"{WRITE}=7; {STARTED}; sleep inf", "--nodelist=node2")
    job.wait_for_start()
    run(LOGIN, f"scontrol update JobId={job.id} TimeLimit=1")
    return job


@pytest.fixture(scope="session")
def jobs(timeout):
    """These have ended, and their parts are in the archive."""
    again = f'[ -z "$SLURM_RESTART_COUNT" ] || exec {WRITE}=50; {WRITE}=3; {STARTED}; sleep inf'
    requeued = sbatch("alice", again, "--requeue", "--nodelist=node1")
    rank = f"{WRITE}=$((100 + SLURM_PROCID)); {WORKLOAD} spin=1000; exec {HERE}/allreduce"
    mpi = sbatch("alice", f"srun --mpi=pmi2 sh -c '{rank}'", "-N2", "--job-name=all reduce")
    element = f"{WRITE}=$((10 + SLURM_ARRAY_TASK_ID)); exit $((SLURM_ARRAY_TASK_ID == 2 ? 3 : 0))"
    array = sbatch("bob", element, "--array=1-3", "--export=ALL,HPCD_TASK_EPILOG=off")

    requeued.wait_for_start()
    run(LOGIN, f"scontrol requeue {requeued.id}")
    # Slurm holds it back, lest slurmd take the new run's credential for the revoked one.
    requeued.wait_for_parts(1)
    until(lambda: run(LOGIN, f"squeue -ho %T -j {requeued.id}") == "PENDING\n", "the requeue")
    mpi.wait_for_parts(2)
    until(lambda: len(list(ARCHIVE.glob("2002/0/*/[!.]*"))) >= 3, "the array's parts")
    # slurmd skips the prolog of a run this early, if another job has just begun or ended there.
    run(LOGIN, f"scontrol update JobId={requeued.id} StartTime=now+5")
    requeued.wait_for_parts(2)
    return SimpleNamespace(requeued=requeued, mpi=mpi, array=array)


@pytest.fixture(scope="session")
def running(jobs):
    """A job on both nodes that holds 64 MiB on the first, and its owner's latest report."""
    hold = f"mkfifo gate; {WORKLOAD} hold=64 spin=1000 gate <>gate | {{ read -r _; {STARTED}; }}"
    # The script does not wait for the other node's prolog, but srun does.
    job = sbatch("alice", f"srun true; {hold}", "-N2")
    job.wait_for_start()
    # Slurm samples memory, and this makes it take a sample.
    run(LOGIN, f"sstat -j {job.id}.batch")
    return SimpleNamespace(job=job, report=hpcctl("alice", "report"))


@pytest.fixture(scope="session")
def outage(running):
    """The running job is cancelled while the file server is down. This is what was seen then."""
    job = running.job

    def is_over():
        return job.id not in run(LOGIN, "squeue -ho %A").split()

    run(LOGIN, "systemctl stop nfs-server")
    try:
        run(LOGIN, f"scancel {job.id}", job.user)
        # A job stays in the queue, as COMPLETING, until the epilogs of all its nodes have run.
        until(is_over, f"job {job.id} to leave the queue")
        until_each(NODES, "ls /var/lib/hpcd/archive/site/*.2001")
        seen = SimpleNamespace(
            job=job,
            parts=job.parts(),
            states=run(LOGIN, "sinfo -Nho %T").split(),
            # With its own time limits, which it must use.
            doctor=attempt(NODES[0], "/usr/bin/hpcctl doctor -f json")[1],
        )
    finally:
        run(LOGIN, "systemctl start nfs-server")
    job.wait_for_parts(2)
    return seen
