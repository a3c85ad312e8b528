"""Restarts of the service in mid-job."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import until
from service import COUNTING, RARE, command, ctl, spawn_ctl, user

HOLD = Path("/run/hpcd-test-hold")


@pytest.fixture
def holdable(service):
    """The running service. While HOLD exists, the next daemon does not start."""
    service.override(f"ExecStartPre=/bin/sh -c 'while [ -e {HOLD} ]; do sleep 0.1; done'")
    service.configure(*COUNTING)
    service.start()
    yield service
    HOLD.unlink(missing_ok=True)


def restart(_pid):
    command("systemctl", "restart", "--no-block", "hpcd")


def upgrade(pid):
    binary = Path(os.environ["HPCD"])
    Path(shutil.copy(binary, binary.with_suffix(".new"))).rename(binary)
    assert os.readlink(f"/proc/{pid}/exe") == f"{binary} (deleted)"
    command("systemctl", "daemon-reload")
    restart(pid)


def kill(pid):
    os.kill(pid, signal.SIGKILL)


def outage(service, cause, work):
    """Do the work while no daemon runs."""
    pid = service.pid()
    HOLD.touch()
    cause(pid)
    until(lambda: not Path(f"/proc/{pid}").exists(), "the daemon to exit")
    work()
    HOLD.unlink()
    assert service.pid() != pid


def wait_for_sample(watcher):
    watcher.wait_for('"type":"sample"', watcher.out.count('"type":"sample"') + 1)


@pytest.mark.parametrize("cause", [restart, upgrade, kill])
def test_jobs_and_watches_go_on_with_exact_totals(holdable, rig, cgroup, cause):
    service, alice = holdable, user("alice")
    resting = service.stored()
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name, "--uid", alice.uid, "--label", "a=b")
    steps = "gate rare=1 gate rare=20 gate rare=300 gate rare=4000 gate rare=50000"
    workload = rig.workload(*steps.split(), cgroup=cgroup)
    output = ("-I", "200ms", "-f", "json")
    watchers = [
        spawn_ctl(rig, "watch", "--job", "j", *output, user=alice),
        spawn_ctl(rig, "watch", "--pid", workload.pid, "-e", RARE, *output),
    ]
    for watcher in watchers:
        wait_for_sample(watcher)

    for _ in range(2):
        workload.advance()
        outage(service, cause, workload.advance)
        for watcher in watchers:
            wait_for_sample(watcher)
    workload.finish()
    ctl(rig, "job", "stop", "j")

    logged = service.finished("j")
    for stream in [logged, *(watcher.stream() for watcher in watchers)]:
        assert stream.totals[RARE] == 54321, stream.header
        assert stream.summary["complete"], stream.summary
    assert (logged.summary["owner"], logged.summary["labels"]) == (alice.uid, {"a": "b"})
    assert sum(row["counts"][RARE] for row in logged.summary["cpu_totals"]) == 54321
    until(lambda: service.stored() == resting, f"the store to shrink to {resting} entries")


def test_a_cgroup_that_goes_during_the_outage_keeps_its_count(holdable, rig, cgroup):
    service = holdable
    resting = service.stored()
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
    workload = rig.workload("gate", "rare=700", "gate", "rare=8000", cgroup=cgroup)
    workload.advance()

    def finish():
        workload.finish()
        cgroup.remove()

    outage(service, kill, finish)
    ctl(rig, "job", "stop", "j")
    summary = service.finished("j").summary
    assert (summary["totals"][RARE], summary["complete"]) == (8700, True)
    assert not summary["usage"]["exact"]
    until(lambda: service.stored() == resting, f"the store to shrink to {resting} entries")


def test_a_full_stop_keeps_the_totals_so_far_and_admits_the_gap(service, rig, cgroup):
    service.configure(*COUNTING)
    service.start()
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
    steps = "gate rare=100 gate rare=20 gate rare=3000"
    workload = rig.workload(*steps.split(), cgroup=cgroup)
    workload.advance()
    descriptors = service.call("status")["descriptors"]

    service.stop()
    assert service.stored() == 0
    workload.advance()
    service.start()
    until(lambda: service.call("status")["descriptors"] == descriptors, "the counters to reopen")
    workload.finish()
    ctl(rig, "job", "stop", "j")

    stream = service.finished("j")
    assert stream.totals[RARE] == 3100
    assert [gap["reason"] for gap in stream.gaps] == ["restart"]
    assert (stream.summary["complete"], stream.summary["incomplete"]) == (False, ["restart"])
    assert stream.summary["missed_cpu_ns"] > 0

    service.restart()
    assert service.history("j") == [stream.summary]
