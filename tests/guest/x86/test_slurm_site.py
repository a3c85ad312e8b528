"""What a site does is not held against its users' jobs.

Slurm has its default, ConstrainCores=no, and the site has a slow prolog of its own.
"""

import os
import time
from pathlib import Path

import pytest
import slurm
from harness import SECOND, until
from service import COUNTING, HOOKS, LOG_DIR, ctl

WORKLOAD = os.environ.get("HPCD_WORKLOAD")
PROLOG, SLOW = Path("/run/site-prolog"), Path("/run/site-prolog-is-slow")
# Either delay by itself would take a job that is always busy below the 60% of idle-cpus.
WORK_S, DELAY_S = 5, 7


@pytest.fixture(scope="module", autouse=True)
def cluster():
    PROLOG.write_text(
        f"#!/bin/sh -e\n{HOOKS}/slurm-prolog\n[ ! -e {SLOW} ] || /bin/sleep {DELAY_S}\n"
    )
    PROLOG.chmod(0o755)
    with slurm.cluster(f"Prolog={PROLOG}", f"Epilog={HOOKS}/slurm-epilog", constrain_cores=False):
        yield
    PROLOG.unlink()


@pytest.fixture
def slow_prolog():
    SLOW.touch()
    yield
    SLOW.unlink()


def test_a_busy_job_on_one_cpu_is_not_blamed_for_the_node_a_prolog_or_a_suspension(
    service, rig, slow_prolog
):
    service.configure(*COUNTING)
    service.start()
    with slurm.patient_hooks():
        done = rig.folder / "done"
        # Slurm sends SIGTSTP two seconds before it freezes the job, which is much of one so short.
        script = f"trap '' TSTP; {WORKLOAD} spin={WORK_S * 1000}; echo busy; "
        script += f"until [ -e {done} ]; do :; done"
        job = slurm.sbatch("alice", script, "-c1")
        job.wait_output("busy")
        (name,) = service.jobs()[job.id]["cgroups"]
        tasks = Path(f"/sys/fs/cgroup{name}/step_batch/user/cgroup.events")
        job.control("suspend")
        until(lambda: "frozen 1" in tasks.read_text(), "the job to freeze")
        service.wait_for_state(job.id, "suspended")
        time.sleep(DELAY_S)
        job.control("resume")
        done.touch()
        assert job.wait() == "COMPLETED", job.output()

    summary = service.finished(job.id).summary
    assert (summary["allocated"], summary["confined"]) == ({"cpus": 1, "nodes": 1}, False)
    assert summary["waiting_ns"] >= DELAY_S * SECOND, summary
    assert summary["suspended_ns"] >= (DELAY_S - 1) * SECOND, summary
    active_ns = summary["elapsed_ns"] - summary["waiting_ns"] - summary["suspended_ns"]
    assert active_ns >= WORK_S * SECOND, summary
    for logs in ([], [LOG_DIR]):
        (report,) = ctl(rig, "report", "--job", job.id, "-f", "json", *logs).records
        assert report["cpu"]["given"] == 1 and report["cpu"]["use"] > 0.6, (report, summary)
        assert "idle-cpus" in [check["finding"] for check in report["passed"]], report
