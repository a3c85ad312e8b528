"""Restarts of the service in mid-job."""

import os
import shutil
from pathlib import Path

import pytest
from harness import until
from service import COUNTING, RARE, by_step, command, ctl, kill, spawn_ctl, user


@pytest.fixture
def holdable(service):
    """The running service, ready for outages."""
    service.allow_outages()
    service.configure(*COUNTING)
    service.start()
    return service


def restart(_pid):
    command("systemctl", "restart", "--no-block", "hpcd")


def upgrade(pid):
    binary = Path(os.environ["HPCD"])
    Path(shutil.copy(binary, binary.with_suffix(".new"))).rename(binary)
    assert os.readlink(f"/proc/{pid}/exe") == f"{binary} (deleted)"
    command("systemctl", "daemon-reload")
    restart(pid)


def wait_for_sample(watcher):
    watcher.wait_for('"type":"sample"', watcher.out.count('"type":"sample"') + 1)


@pytest.mark.parametrize(
    ("engine", "cause"),
    [("bpf", restart), ("bpf", upgrade), ("bpf", kill), ("perf", upgrade), ("perf", kill)],
)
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
        with service.outage(cause):
            workload.advance()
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


@pytest.mark.engines
def test_a_cgroup_that_goes_during_the_outage_keeps_its_count(holdable, rig, cgroup, engine):
    service = holdable
    resting = service.stored()
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
    workload = rig.workload("gate", "rare=700", "gate", "rare=8000", cgroup=cgroup)
    workload.advance()
    with service.outage(kill):
        workload.finish()
        cgroup.remove()
    ctl(rig, "job", "stop", "j")
    summary = service.finished("j").summary
    assert (summary["totals"][RARE], summary["complete"]) == (8700, True)
    # BPF has a last reading if its ring still holds the making of the cgroup.
    usage = summary["usage"]
    if usage["exact"]:
        assert engine == "bpf"
        assert usage["user_ns"] + usage["system_ns"] == usage["cpu_ns"] > 0
    until(lambda: service.stored() == resting, f"the store to shrink to {resting} entries")


@pytest.mark.parametrize("cause", [restart, kill])
def test_a_registered_job_whose_cgroup_comes_and_goes_during_the_outage(holdable, rig, cause):
    service, cgroup = holdable, rig.subtree / "job"
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
    with service.outage(cause):
        for name, count in {"a": 600, "b": 7000}.items():
            step = (cgroup / name).make_with_parents()
            rig.workload("gate", f"rare={count}", cgroup=step).finish()
        cgroup.remove()
    ctl(rig, "job", "stop", "j")
    summary = service.finished("j").summary
    assert (summary["totals"][RARE], summary["complete"]) == (7600, True)
    assert by_step(summary) == {"a": 600, "b": 7000}
    # Each has read the end of its input.
    assert summary["measured"]["io.read_calls"] == 2
    assert [(row["name"], row["processes"]) for row in summary["programs"]] == [("workload", 2)]
    assert not summary["programs_sampled"]


@pytest.mark.engines
def test_a_full_stop_keeps_the_totals_so_far_and_admits_the_gap(service, rig, cgroup):
    service.configure(*COUNTING)
    service.start()
    ctl(rig, "job", "start", "j", "--cgroup", cgroup.name)
    steps = "gate rare=100 gate rare=20 gate rare=3000"
    workload = rig.workload(*steps.split(), cgroup=cgroup)
    workload.advance()
    descriptors = service.descriptors()

    service.stop()
    assert service.stored() == 0
    workload.advance()
    service.start()
    until(lambda: service.descriptors() == descriptors, "the counters to reopen")
    workload.finish()
    ctl(rig, "job", "stop", "j")

    stream = service.finished("j")
    assert stream.totals[RARE] == 3100
    assert [gap["reason"] for gap in stream.gaps] == ["restart"]
    assert (stream.summary["complete"], stream.summary["incomplete"]) == (False, ["restart"])
    assert stream.summary["missed_cpu_ns"] > 0

    service.restart()
    assert service.history("j") == [stream.summary]
