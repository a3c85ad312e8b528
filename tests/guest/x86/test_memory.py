"""Memory with the controller, under the installed service: in plain cgroups, and under Slurm."""

import os
import signal
from contextlib import closing
from pathlib import Path

import pytest
import slurm
from harness import host, until
from harness.cluster import names
from service import SOCKET, Service, ctl

WORKLOAD = os.environ.get("HPCD_WORKLOAD")
MIB = 2**20
NEEDED, LIMIT = "memory.needed_bytes", "memory.limit_bytes"
KILLS, OOMS = "memory.oom_kills", "memory.limit_ooms"
SETTINGS = ("job_events = task-clock", "job_linger = 0")


@pytest.fixture(scope="module")
def shared_service():
    with closing(Service()) as made:
        made.configure(*SETTINGS)
        made.start()
        yield made


@pytest.fixture
def service(shared_service):
    return shared_service


def controlled(cgroup):
    """Give the cgroups below it the controller."""
    (cgroup.path / "cgroup.subtree_control").write_text("+memory")
    return cgroup


def limited(cgroup, mib):
    (cgroup.path / "memory.max").write_text(str(mib * MIB))
    return cgroup


@pytest.fixture
def top(rig):
    assert "memory" in (host.cgroup_mount() / "cgroup.subtree_control").read_text()
    return controlled(rig.subtree)


def report(rig, job):
    (rig.folder / "site").write_text("min_elapsed = 1ms\nmemory_growth_time = 1s\n")
    return ctl(rig, "report", "--thresholds", "site", "-f", "json", "--job", job).records[0]


def run_unseen(service, workload, then=lambda: None):
    """Let it run to its end while hpcd stands still."""
    pid = service.pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        workload.close_input()
        status = workload.wait()
        then()
    finally:
        os.kill(pid, signal.SIGCONT)
    return status


def wait_for_need(service, job, mib, *, or_bound=False):
    """A job's stop does not wait long for a look, so a test must."""

    def found():
        summary = service.call("job.show", job=job)
        bounded = or_bound and NEEDED in summary.get("measured_at_least", [])
        return bounded or (summary.get("measured", {}).get(NEEDED) or 0) >= mib * MIB

    until(found, f"a need of {mib} MiB")


def test_shared_pages_count_once_and_cache_not_at_all(rig, service, top):
    cgroup = top.child("job")
    service.call("job.start", job="held", cgroup=cgroup.name)
    script = f'dd if=/dev/zero of=/var/tmp/big bs=1M count=16; exec {WORKLOAD} "$@"'
    steps = ("hold=20", "shared=30", "workers=2", "gate")
    workload = rig.workload("gate", "exec", "sh", "-c", script, "sh", *steps, cgroup=cgroup)
    workload.advance()
    peak = int((cgroup.path / "memory.peak").read_text())
    wait_for_need(service, "held", 0.95 * 50)
    measured = service.call("job.stop", job="held")["measured"]
    Path("/var/tmp/big").unlink()
    assert measured[NEEDED] == pytest.approx(50 * MIB, rel=0.05)
    assert 66 * MIB <= peak <= measured["memory.peak_bytes"]
    assert (measured[KILLS], measured[LIMIT]) == (0, None)


def test_a_brief_peak_is_found_under_cache_that_fills_the_limit(rig, service, top):
    # The programs themselves and the kernel need about 1 MiB more, whatever the size.
    cgroup = limited(top.child("job"), 64)
    service.call("job.start", job="peak", cgroup=cgroup.name)
    fill = "dd if=/dev/zero of=/var/tmp/big bs=1M count=68"
    script = f"{fill}; {WORKLOAD} hold=52; {fill}"
    assert run_unseen(service, rig.workload("gate", "exec", "sh", "-c", script, cgroup=cgroup)) == 0
    wait_for_need(service, "peak", 0.95 * 52)
    measured = service.call("job.stop", job="peak")["measured"]
    Path("/var/tmp/big").unlink()
    assert measured[NEEDED] == pytest.approx(52 * MIB, rel=0.05)
    assert (measured[LIMIT], measured[KILLS]) == (64 * MIB, 0)


@pytest.mark.parametrize("where", ["own", "above", "below", "uncontrolled"])
def test_a_kill_at_a_limit_outlasts_the_cgroup(rig, service, top, where):
    outer = top.child("outer")
    cgroup = inner = (outer if where == "uncontrolled" else controlled(outer)).child("job")
    if where == "below":
        inner = controlled(cgroup).child("step")
    limited(outer if where in ("above", "uncontrolled") else inner, 24)
    workload = rig.workload("gate", "hold=48", cgroup=inner)
    service.call("job.start", job=where, cgroup=cgroup.name)
    assert run_unseen(service, workload, then=cgroup.remove) == -signal.SIGKILL
    service.wait_for_state(where, "idle")
    wait_for_need(service, where, 0.9 * 24, or_bound=where in ("above", "uncontrolled"))
    service.call("job.stop", job=where)
    found = report(rig, where)
    memory = found["memory"]
    assert (memory["oom_kills"], memory["oom_cause"]) == (1, "limit"), memory
    assert (memory["limit_bytes"], names(found)[0]) == (24 * MIB, "out-of-memory")
    assert memory["limit_from"] == ("cgroup" if where in ("own", "below") else "above")
    # Before Linux 6.16, the victim's own peak is hidden by that of pytest, which started it.
    bounded = where in ("above", "uncontrolled") and memory["needed_at_least"]
    assert bounded or memory["needed_bytes"] == pytest.approx(24 * MIB, rel=0.1)


def test_a_kill_by_the_node_is_told_from_one_at_the_limit(rig, service, top):
    cgroup = limited(top.child("job"), 64)
    service.call("job.start", job="node", cgroup=cgroup.name)
    workload = rig.workload("gate", "hold=8", "gate", cgroup=cgroup)
    workload.advance()
    Path(f"/proc/{workload.pid}/oom_score_adj").write_text("1000")
    Path("/proc/sysrq-trigger").write_text("f")
    until(lambda: cgroup.stat("memory.events")["oom_kill"], "the kill")
    service.call("job.stop", job="node")
    memory = report(rig, "node")["memory"]
    assert (memory["oom_kills"], memory["oom_cause"]) == (1, "node")


def test_a_command_that_is_killed_at_the_limit_around_it(rig, service, top):
    run = (os.environ["HPCCTL"], "--socket", SOCKET, "run", "-e", "cs", "-f", "json", "-o", "log")
    cgroup = limited(top.child("shell"), 32)
    workload = rig.workload("gate", "exec", *run, "--", WORKLOAD, "hold=64", cgroup=cgroup)
    workload.close_input()
    assert workload.wait() == 128 + signal.SIGKILL, workload
    (found,) = ctl(rig, "report", "-f", "json", "log").records
    memory = found["memory"]
    # A busy host can draw it out until its waits are judged too.
    waits = ("stalled", "io-wait", "many-files", "contention", "oversubscription")
    others = [name for name in names(found) if name not in waits]
    assert (others, memory["oom_cause"]) == (["out-of-memory"], "limit"), found
    assert 0.8 * 32 * MIB < memory["needed_bytes"] < 1.05 * memory["limit_bytes"] == 1.05 * 32 * MIB


def test_slurms_jobs_that_are_killed_fill_the_cache_and_leak(rig, service):
    service.configure(*SETTINGS, "measure_interval = 250ms")
    service.restart()
    lines = (*slurm.HOOK_LINES, "SelectTypeParameters=CR_Core_Memory")
    with slurm.cluster(*lines, constrain_memory=True), slurm.patient_hooks():
        killed = slurm.sbatch("alice", f"{WORKLOAD} hold=100", "--mem=48M")
        cached = slurm.sbatch(
            "bob", "dd if=/dev/zero of=big bs=1M count=40 && md5sum big && rm big", "--mem=500M"
        )
        assert (killed.wait(), cached.wait()) == ("OUT_OF_MEMORY", "COMPLETED")
        leaking = slurm.sbatch("alice", f"{WORKLOAD} leak=900", "--mem=1000M")
        for job in (killed, cached):
            service.finished(job.id)

        found = report(rig, killed.id)
        memory = found["memory"]
        assert (names(found)[0], "memory-unused" in names(found)) == ("out-of-memory", False)
        assert "--mem=100M" in found["findings"][0]["next"]
        assert (memory["limit_bytes"], memory["oom_cause"]) == (48 * MIB, "limit")

        found = report(rig, cached.id)
        memory = found["memory"]
        assert memory["needed_bytes"] < 20 * MIB < 40 * MIB < memory["peak_bytes"], memory
        assert (memory["limit_bytes"], "memory-unused" in names(found)) == (500 * MIB, True), found

        service.wait_for_state(leaking.id, "counting")
        until(lambda: "memory-growth" in names(report(rig, leaking.id)), "the leak to be found")
