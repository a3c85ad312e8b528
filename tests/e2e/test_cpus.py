"""Rows by CPU, and watches limited to some CPUs."""

import pytest
from harness import MS, host, tracepoint

pytestmark = pytest.mark.needs("two-cpus")

RARE = "syscalls:sys_enter_sched_rr_get_interval"


@pytest.fixture
def cpus():
    return host.usable_cpus()[:2]


@pytest.fixture(params=["pid", "cgroup"])
def split(request, rig, cpus):
    """A workload that will make 300 hits on one CPU and 40 on another, and a target for it."""
    cgroup = rig.cgroup("job") if request.param == "cgroup" else None
    steps = [f"pin={cpus[0]}", "hits=250", "forks=50", f"pin={cpus[1]}", "trickle=40", "gate"]
    workload = rig.workload("gate", *steps, cgroup=cgroup)
    return workload, {"cgroup": cgroup.name} if cgroup else {"pid": workload.pid}


def test_rows_say_where_the_work_ran_and_add_up(daemon, split, cpus, hit):
    workload, target = split
    rows = daemon.watch(**target, events=hit, per_cpu=True, interval_ns=10 * MS)
    whole = daemon.watch(**target, events=hit)
    workload.advance()
    stream = rows.stop()
    assert stream.by_cpu(hit) == dict.fromkeys(host.online_cpus(), 0) | {cpus[0]: 300, cpus[1]: 40}
    assert stream.totals == whole.stop().totals == {hit: 340}
    assert stream.summary["complete"]
    assert not any("coverage" in record for record in stream.records)


def test_a_list_of_cpus_leaves_the_others_out(daemon, split, cpus, hit):
    workload, target = split
    both = daemon.watch(**target, events=hit, cpus=f"{cpus[0]},{cpus[1]}")
    first = daemon.watch(**target, events=hit, cpus=str(cpus[0]))
    second = daemon.watch(**target, events=hit, cpus=str(cpus[1]), per_cpu=True)
    workload.advance()
    assert first.header["cpus"] == str(cpus[0])
    assert both.stop().totals == {hit: 340}
    assert first.stop().totals == {hit: 300}
    assert second.stop().by_cpu(hit) == {cpus[1]: 40}


@pytest.mark.needs("tracepoints")
def test_the_system_by_cpu(rig, daemon, cpus):
    expected = {cpus[0]: 300, cpus[1]: 40}
    # Something else on the machine may make the same call.
    with tracepoint.counted(RARE) as made:
        rows = daemon.watch(system=True, events=RARE, per_cpu=True, interval_ns=10 * MS)
        second = daemon.watch(system=True, events=RARE, cpus=str(cpus[1]))
        rig.run(rig.binaries.workload, f"pin={cpus[0]}", "rare=300", f"pin={cpus[1]}", "rare=40")
        counts, alone = rows.stop().by_cpu(RARE), second.stop().totals[RARE]
    assert sorted(counts) == host.online_cpus()
    assert all(expected.get(cpu, 0) <= n <= made[cpu] for cpu, n in counts.items()), (counts, made)
    assert 40 <= alone <= made[cpus[1]]


def test_a_number_of_samples_counts_ticks_and_not_rows(rig, daemon):
    pid = rig.workload("gate").pid
    stream = daemon.watch(pid=pid, per_cpu=True, interval_ns=2 * MS, samples=3).end()
    assert [sample["cpu"] for sample in stream.samples] == host.online_cpus() * 3


def test_hpcctl_passes_both_options_on(rig, daemon, cpus, hit):
    steps = [f"pin={cpus[0]}", "hits=300", f"pin={cpus[1]}", "hits=40"]
    options = ["-e", hit, "--per-cpu", "-C", cpus[1], "-f", "json", "-o", "-"]
    ctl = daemon.ctl("run", *options, "--", rig.binaries.workload, *steps)
    assert ctl.stream().by_cpu(hit) == {cpus[1]: 40}
