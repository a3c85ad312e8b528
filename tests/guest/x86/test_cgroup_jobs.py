"""Jobs with no scheduler, on cgroups with controllers that a test may not enable on a host."""

import pytest
from harness import host, until
from service import COUNTING, RARE, command, ctl

pytestmark = pytest.mark.engines


def by_cpu(summary):
    return {row["cpu"]: row["counts"][RARE] for row in summary["cpu_totals"]}


def test_counters_follow_a_cpuset_that_shrinks_and_grows(service, rig, engine):
    service.configure(*COUNTING)
    service.start()
    resting = service.descriptors()
    cgroup = rig.cgroup("job")
    for parent in (host.cgroup_mount(), cgroup.path.parent):
        (parent / "cgroup.subtree_control").write_text("+cpuset")

    def confine(cpus, n):
        (cgroup.path / "cpuset.cpus").write_text(cpus)
        own = 3 * n if engine == "perf" else 0
        until(lambda: service.descriptors() == resting + own, f"{own} counters on CPUs {cpus}")
        assert service.call("job.show", job="elastic")["cpus"] == cpus

    ctl(rig, "job", "start", "elastic", "--cgroup", cgroup.name)
    confine("0-1", 2)
    steps = "gate pin=0 rare=100 pin=1 rare=20 gate rare=3000 gate pin=0 rare=40000"
    workload = rig.workload(*steps.split(), cgroup=cgroup)
    workload.advance()
    confine("1", 1)
    workload.advance()
    confine("0-1", 2)
    workload.finish()

    ctl(rig, "job", "stop", "elastic")
    summary = service.finished("elastic").summary
    assert summary["totals"][RARE] == 43120
    assert by_cpu(summary) == {0: 40100, 1: 3020}
    until(lambda: service.descriptors() == resting, "the counters to close")


def test_a_systemd_service_is_discovered_as_a_job(service, new_actor):
    service.configure(*COUNTING, "job_cgroups = system.slice/batch-%j.service", "job_linger = 0")
    service.start()
    actor = new_actor()
    command("systemd-run", "--unit=batch-nightly", "--collect", *actor.argv)
    service.wait_until_counting("nightly")
    assert {job: row["discovered"] for job, row in service.jobs().items()} == {"nightly": True}
    actor.do("rare=4321")
    actor.dismiss()

    summary = service.finished("nightly").summary
    assert (summary["totals"][RARE], summary["end"]) == (4321, "removed")
    assert summary["cgroups"] == ["/system.slice/batch-nightly.service"]
