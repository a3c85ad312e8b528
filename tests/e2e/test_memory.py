"""Memory, by programs that hold a known amount."""

import signal

import pytest

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"


@pytest.fixture
def daemon(rig):
    return rig.daemon(CONFIG, store=True)


def test_the_memory_and_gpus_that_were_given_survive_a_restart(daemon, cgroup):
    daemon.ctl("job", "start", "j", "--cgroup", cgroup.name, "--memory=1.5G", "--gpus=0,GPU-5f2c")
    daemon.restart(signal.SIGKILL)
    summary = daemon.jobs.stop("j")
    given = {"memory_bytes": 3 << 29, "gpus": "0,GPU-5f2c"}
    assert daemon.log(summary["watch"])[0]["allocated"] == summary["allocated"] == given


def test_the_memory_and_gpus_that_were_given_are_checked(daemon):
    for option, value, said in [
        ("--memory", "1025T", "memory on this node"),
        ("--memory", "4000", "as in 500M"),
        *(("--gpus", gpus, "indices or UUIDs") for gpus in ("0,", ",0", "0,,1", "0 1", "1" * 1025)),
    ]:
        assert said in daemon.ctl("job", "start", "j", option, value, status=2).err
    daemon.ctl("job", "start", "j", "--gpus", "")
    assert daemon.jobs.stop("j")["allocated"] == {"gpus": ""}
