"""Watching a cgroup: what it includes, how it is named, and what its removal does."""

import pytest
from harness import MS

pytestmark = [pytest.mark.needs("cgroup2"), pytest.mark.engines]


def test_members_are_counted_and_outsiders_are_not(rig, daemon, cgroup, hit, breakpoint_event):
    inside = rig.workload("gate", "tree=100", cgroup=cgroup)
    outside = rig.workload("gate", "hits=555")
    watch = daemon.watch(cgroup=cgroup.name, events=[hit, breakpoint_event], interval_ns=MS)
    outside.finish()
    inside.finish()
    stream = watch.stop()
    assert stream.totals == {hit: 2000, breakpoint_event: 2000}
    assert (stream.header["cgroup"], stream.summary["complete"]) == (cgroup.name, True)


def test_page_faults(rig, daemon, cgroup):
    workload = rig.workload("gate", "faults=1", "gate", "faults=2000", "gate", cgroup=cgroup)
    workload.advance()
    watch = daemon.watch(cgroup=cgroup.name, events="page-faults:u")
    workload.advance()
    assert watch.stop().totals == {"page-faults:u": 2000}


def test_nested_cgroups_count_towards_their_ancestors(rig, daemon, cgroup, hit):
    early = cgroup.child("early")
    parent, child = (daemon.watch(cgroup=c.name, events=hit) for c in (cgroup, early))
    late = cgroup.child("late").child("deeper")
    for place, n in ((cgroup, 1), (early, 20), (late, 300)):
        rig.workload("gate", f"hits={n}", cgroup=place).finish()
    late.remove()
    assert child.stop().totals == {hit: 20}
    assert parent.stop().totals == {hit: 321}


def test_a_process_counts_only_while_it_is_a_member(rig, daemon, cgroup, hit):
    watch = daemon.watch(cgroup=cgroup.name, events=hit)
    workload = rig.workload("hits=1", "gate", "hits=20", "gate", "hits=300", cgroup=cgroup)
    workload.advance()
    rig.cgroup("elsewhere").add(workload.pid)
    workload.finish()
    assert watch.stop().totals == {hit: 20}


def test_an_empty_cgroup_reads_a_true_zero(daemon, cgroup):
    watch = daemon.watch(cgroup=cgroup.name, events="page-faults", interval_ns=MS, samples=3)
    stream = watch.end()
    assert [sample["counts"] for sample in stream.samples] == [{"page-faults": 0}] * 3
    assert stream.summary["complete"]


def test_removal_ends_the_watch_and_frees_its_counters(rig, daemon, cgroup, hit):
    before = daemon.descriptors()
    watch = daemon.watch(cgroup=cgroup.name, events=hit, interval_ns=0)
    rig.cgroup("job-sibling").remove()
    rig.workload("gate", "hits=42", cgroup=cgroup).finish()
    cgroup.remove()
    stream = watch.end()
    assert stream.totals == {hit: 42}
    assert (stream.summary["end"], stream.summary["complete"]) == ("removed", True)
    watch.client.close()
    daemon.settle(before)


def test_the_same_path_made_again_is_another_cgroup(rig, daemon, cgroup, hit):
    old = daemon.watch(cgroup=cgroup.name, events=hit)
    rig.workload("gate", "hits=7", cgroup=cgroup).finish()
    # By the time hpcd hears of the removal, the path exists again.
    with daemon.frozen():
        cgroup.remove()
        cgroup.make()
    new = daemon.watch(cgroup=cgroup.name, events=hit)
    rig.workload("gate", "hits=50", cgroup=cgroup).finish()
    assert (old.end().totals, old.end().summary["end"]) == ({hit: 7}, "removed")
    assert new.stop().totals == {hit: 50}


def test_every_spelling_of_a_path_names_the_same_cgroup(daemon, cgroup):
    name = cgroup.name
    for spelling in (str(cgroup.path), name, name[1:], f"{name}/", f"/{name}/."):
        assert daemon.watch(cgroup=spelling, events="cs").header["cgroup"] == name
    assert daemon.status()["sources"] == 1


def test_what_is_no_cgroup_is_refused(rig, daemon, cgroup):
    before = daemon.descriptors()
    for path, name, text in [
        (str(rig.folder), "no-such-cgroup", "is not a cgroup"),
        (f"{cgroup.name}/absent", "no-such-cgroup", "is not a cgroup"),
        (f"{cgroup.name}/cgroup.procs", "no-such-cgroup", "is not a cgroup"),
        (f"{cgroup.name}/../job", "invalid-params", "'..'"),
        ("", "invalid-params", "4000"),
        ("x" * 4000, "no-such-cgroup", "is not a cgroup"),
        ("x" * 4001, "invalid-params", "4000"),
    ]:
        error = daemon.control.refused("watch.start", cgroup=path)
        assert (error.name, text in error.message) == (name, True), error
    daemon.settle(before)
