"""hpcctl report: a bound says that it is one, and a verdict rests on sound numbers."""

import csv
import json
import re

import pytest
from harness import SECOND
from harness.cluster import EVENTS, START_US, Reporter, job_stream, names, usage

MINUTE = 60 * SECOND
OF_THE_CGROUP = ["oversubscription", "contention", "paging"]


@pytest.fixture
def report(rig):
    return Reporter(rig)


def why(report, finding):
    return next(check["why"] for check in report["unchecked"] if check["finding"] == finding)


def prose(process):
    return " ".join(process.out.split())


def forms(report, *logs):
    """The text and the page, as words."""
    page = re.sub(r"<[^>]*>", " ", report("--html", "-", *logs).out)
    return prose(report(*logs)), " ".join(page.split())


def read_early(**members):
    """Usage that was last read a tenth of the way through four busy CPUs' minute."""
    return {"usage": usage(24 * SECOND, **members) | {"cpu_ns": 4 * MINUTE, "exact": False}}


def test_a_stale_reading_passes_no_check_and_is_a_bound(report):
    stream = job_stream(**read_early(cpu_some_ns=6 * SECOND, major_faults=5))
    found = report.json(stream)
    assert names(found, "unchecked") == OF_THE_CGROUP
    assert all("lower bounds" in check["why"] for check in found["unchecked"])
    cpu, memory = found["cpu"], found["memory"]
    assert (cpu["time_ns"], cpu["at_least"], cpu["kernel"]) == (4 * MINUTE, False, None)
    assert (cpu["wait_own"], cpu["wait_others"], cpu["wait_at_least"]) == (0.1, None, True)
    assert (memory["at_least"], memory["faults_at_least"], memory["wait"]) == (True, True, None)
    for text in forms(report, stream):
        assert "at least 3.00 GiB at its peak; at least 5 major page faults" in text
        assert "at least 10% of the time" in text
        assert "None" not in text
    assert "(not all checked)" in report(stream, job_stream(job="8")).out


@pytest.mark.parametrize("most_ns", [SECOND, None])
def test_time_that_no_job_was_charged_for_gets_no_advice(report, most_ns):
    header, *_, summary = job_stream(job="/uncounted")
    for key in ("usage", "cpu_totals", "allocated"):
        summary.pop(key, None)
    header |= {"events": []}
    summary |= {"events": [], "totals": {}, "seq": 1, "max_missed_cpu_ns": most_ns}
    found = report.json([header, summary])
    assert (found["findings"], found["passed"]) == ([], [])
    assert {check["why"] for check in found["unchecked"]} == {
        "this is no job, but CPU time that no job was charged for"
    }


def test_a_lower_bound_can_prove_a_finding(report):
    found = report.json(job_stream(**read_early(cpu_some_ns=MINUTE // 2, major_faults=30000)))
    assert names(found) == ["oversubscription", "paging"]
    assert "at least 50%" in found["findings"][0]["evidence"]
    assert found["findings"][1]["evidence"].startswith("At least 500 ")


def test_a_reading_that_lacks_only_the_clean_up_is_judged(report):
    found = report.json(job_stream(usage=usage(4 * MINUTE - SECOND) | {"exact": False}))
    assert (found["unchecked"], found["memory"]["at_least"]) == ([], True)


@pytest.mark.parametrize("unread", [0, None])
def test_usage_that_was_never_read_is_unknown(report, unread):
    nothing = usage(0) | dict.fromkeys(("cpu_ns", "user_ns", "system_ns"), unread)
    stream = job_stream(usage=nothing | {"exact": False, "memory_peak_bytes": None})[-1:]
    del stream[0]["totals"]["task-clock"]
    found = report.json(stream)
    assert [found["cpu"][key] for key in ("time_ns", "use", "kernel", "wait_own")] == [None] * 4
    assert [found["memory"][key] for key in ("peak_bytes", "major_faults", "wait")] == [None] * 3
    assert (found["nodes"][0]["cpu_ns"], names(found)) == (None, [])
    assert not {"idle-cpus", *OF_THE_CGROUP} & set(names(found, "passed"))
    assert "CPU time not known" in prose(report(stream))


def test_totals_steps_and_regions_that_lack_something_are_bounds(report):
    step = {"step": "s", "totals": {"task-clock": SECOND}}
    region = {"region": "r", "calls": 3, "max_wall_ns": SECOND}
    parts = {"steps": [step], "regions": [region]}
    flaws = {"incomplete": ["map-full"], "regions_incomplete": ["quota"], "usage": None}
    whole, short = job_stream(**parts), job_stream(**parts, **flaws)
    for stream, bound in ((whole, False), (short, True)):
        found = report.json(stream)
        items = [found["cpu"], *found["events"], *found["steps"], *found["regions"]]
        assert {item["at_least"] for item in items + found["nodes"]} == {bound}
        assert found["steps"][0]["elapsed_ns"] is None
    for text in forms(report, short):
        for words in ("page-faults at least 60", "s ? at least 1.00 s", "r at least 3"):
            assert words in text
        assert "at least 4.00 of 4 CPUs" in text and "regions are incomplete" in text
    assert "at least 100%" in report(short, job_stream(job="8")).out
    assert "quota" in report("-fregions", short).out


def test_a_pause_leaves_only_hardware_events_short(report):
    stream = job_stream(incomplete=["paused"])
    stream[-1]["events"][2]["group"] = 0
    assert [event["name"] for event in report.json(stream)["events"] if event["at_least"]] == [
        "cycles"
    ]


def test_missed_time_is_in_the_cpu_time_and_lost_programs_are_named(report):
    lost = {"missed_cpu_ns": 54 * SECOND, "lost_programs": ["solver"]}
    stream = [
        {key: value for key, value in record.items() if key not in ("job", "usage")} | {"pid": 5}
        for record in job_stream(cpus=1, busy=lambda *_: 0.1, incomplete=["missed-work"], **lost)
    ]
    found = report.json(stream)
    assert (found["cpu"]["time_ns"], found["cpu"]["use"], names(found)) == (MINUTE, 1, [])
    assert ({key: found[key] for key in lost}, found["cpu"]["at_least"]) == (lost, True)
    for text in forms(report, stream):
        assert "could not be counted: solver." in text and "includes 54.0 s" in text
    late = report.json(job_stream(incomplete=["late-attach"], missed_cpu_ns=SECOND))["cpu"]
    assert (late["time_ns"], late["use"], late["use_at_least"]) == (241 * SECOND, 1, True)


@pytest.mark.parametrize(("most", "words"), [(SECOND, "at most 1.00 s"), (None, "unknown")])
def test_time_that_no_job_was_charged_for_is_an_upper_bound(report, most, words):
    found = report.json(job_stream(totals={}, usage=None, max_missed_cpu_ns=most)[-1:])
    assert found["cpu"]["time_ns"] is None
    assert f"CPU time that no job was charged for: {words}." in found["notes"]


def held(busy_ticks, **summary):
    def works(tick, _cpu=None):
        return int(tick in busy_ticks)

    return job_stream(ticks=11, busy=works, faults=works, **summary)


@pytest.mark.parametrize("kind", ["suspended_ns", "waiting_ns"])
def test_time_that_the_scheduler_took_is_left_out(report, kind):
    stream = held({0, 10}, **{"suspended_ns": 0, "waiting_ns": 0, kind: 90 * SECOND})
    found = report.json(stream)
    assert (found["cpu"]["use"], found["cpu"][kind]) == (1, 90 * SECOND)
    assert (found["elapsed_ns"], found["findings"], found["unchecked"]) == (110 * SECOND, [], [])
    assert [cpu["use"] for cpu in found["cpus"]] == [1] * 4
    assert re.search("Held 90.0 s [a-z ]+, which CPU use leaves out", prose(report(stream)))


def test_a_job_that_slept_by_itself_is_still_idle(report):
    assert names(report.json(held({0, 10}, waiting_ns=0, suspended_ns=0))) == ["idle-cpus"]


def test_a_run_with_no_stop_loses_its_tail_only_once(report):
    stream = held({0, 1}, end="expired", waiting_ns=90 * SECOND, suspended_ns=0)
    for log in (stream, stream[-1:]):
        found = report.json(log)
        assert (found["cpu"]["use"], found["unchecked"]) == (1, [])


def test_the_records_tell_what_no_summary_does(report):
    released = held({4, 5})
    for sample in released[1:4]:
        sample |= {"type": "gap", "reason": "no-cgroup", "counts": dict.fromkeys(EVENTS)}
    cpu = report.json(released)["cpu"]
    assert (cpu["use"], cpu["waiting_ns"], cpu["suspended_ns"]) == (1, 90 * SECOND, None)
    running = report.json("--given", 4, released[:7])
    assert (running["cpu"]["use"], "idle-cpus" in names(running, "passed")) == (1, True)

    frozen = held({0, 10}, allocated={"cpus": 4})
    for log in (frozen, [frozen[0] | {"allocated": {"cpus": 4}}, *frozen[1:-1]]):
        found = report.json(log)
        assert (names(found), found["cpu"]["use_at_least"]) == ([], True)
        assert "if it was suspended" in why(found, "idle-cpus")
    note = {key: frozen[-1][key] for key in ("watch", "job", "seq")}
    note |= {"type": "suspended", "time_us": START_US + 100 * 10**6, "dt_ns": 90 * SECOND}
    told = report.json("--given", 4, [*frozen[:-1], note, note])["cpu"]
    assert (told["use"], told["use_at_least"]) == (1, False)
    assert "Gap: <b>suspended</b>" in report("--html", "-", [*frozen[:-1], note]).out


ONE_OF_FOUR = {"busy": lambda _, cpu: cpu == 2, "confined": False}


def test_the_allocation_is_what_was_given(report):
    found = report.json(job_stream(**ONE_OF_FOUR, allocated={"cpus": 1}))
    assert [found["cpu"][key] for key in ("given", "use", "assumed")] == [1, 1, False]
    assert (found["findings"], found["unchecked"]) == ([], [])
    assert names(report.json(job_stream(**ONE_OF_FOUR, allocated={"cpus": 3}))) == ["one-busy-cpu"]
    # The two may be the threads of one core.
    assert names(report.json(job_stream(**ONE_OF_FOUR, allocated={"cpus": 2}, cores=2))) == []


def test_a_job_with_no_allocation_or_cpuset_has_not_wasted_the_node(report):
    stream = job_stream(**ONE_OF_FOUR)
    found = report.json(stream, job_stream("n2", confined=False))
    assert (names(found), names(found, "unchecked")) == ([], ["one-busy-cpu", "uneven-nodes"])
    assert "no allocation" in why(report.json(stream), "idle-cpus")
    assert "CPU use 1.00 CPUs on average (no allocation" in prose(report(stream))
    (row,) = csv.DictReader(report("-fcsv", stream).out.splitlines())
    assert (row["cpu_use"], row["unchecked"]) == ("", "one-busy-cpu idle-cpus")


def test_more_use_than_was_given_is_never_no_finding(report):
    for args in ([job_stream(cpus=16, allocated={"cpus": 1})], ["--given", 1, job_stream(cpus=16)]):
        found = report.json(*args)
        assert (found["cpu"]["use"], names(found)) == (16, ["excess-cpus"])
    shrunk = job_stream(cpus=16)
    shrunk[-1]["cpus"] = "0"
    found = report.json(shrunk)
    assert (found["cpu"]["use"], "more CPUs than" in why(found, "idle-cpus")) == (None, True)
    assert "None" not in report(shrunk).out


def test_two_of_three_nodes(report):
    streams = [job_stream(host, allocated={"nodes": 3}) for host in "abc"]
    found = report.json(*streams[:2])
    assert (found["nodes_expected"], found["complete"], found["passed"]) == (3, False, [])
    assert {item["at_least"] for item in [found["cpu"], found["memory"], *found["events"]]} == {
        True
    }
    for text in forms(report, *streams[:2]):
        assert "Job 7 on 2 of 3 nodes" in text and "totals are incomplete" in text
    assert "uneven-nodes" in names(report.json(streams[0]), "unchecked")
    found = report.json(*streams)
    assert (found["complete"], found["unchecked"]) == (True, [])
    assert "The totals are complete" in report(*streams).out
    assert report.json(job_stream())["nodes_expected"] is None
    assert "The totals are complete" not in report(job_stream()).out


def test_no_check_passes_for_a_node_that_it_could_not_judge(report):
    found = report.json(*(job_stream(host) for host in "abc"), job_stream("d", usage=None))
    assert names(found, "unchecked") == OF_THE_CGROUP
    assert "3 of 4 nodes" in why(found, "paging")


@pytest.mark.parametrize(
    ("affinity", "words"),
    [({"affinity": "2"}, "are bound to it"), ({"affinity": "0-3"}, "free"), ({}, "not say why")],
)
def test_tasks_are_bound_only_if_their_affinity_says_so(report, affinity, words):
    queued = usage(MINUTE, cpu_some_ns=MINUTE)
    found = report.json(job_stream(busy=lambda _, cpu: cpu == 2, usage=queued, **affinity))
    assert words in found["findings"][0]["next"]
    assert "seem bound" not in found["findings"][0]["next"]


def test_contention_does_not_pass_if_it_may_explain_the_low_use(report):
    stalls = usage(2 * MINUTE, cpu_some_ns=12 * SECOND, cpu_full_ns=12 * SECOND)
    found = report.json(job_stream(busy=lambda *_: 0.5, usage=stalls))
    assert names(found, "unchecked") == ["idle-cpus", "contention"]
    assert why(found, "idle-cpus") == why(found, "contention")


def faults(reports):
    return [(found.get("cluster"), found["totals"]["page-faults"]) for found in reports]


def test_two_clusters_jobs_of_one_id_stay_apart(report):
    def on(host, n, **labels):
        return job_stream(host, faults=lambda _: n, labels=labels)

    follower = [
        {key: value for key, value in record.items() if key not in ("labels", "owner")}
        for record in on("b1", 1000)
    ]
    logs = [on("a1", 1, cluster="a"), on("a2", 2, cluster="a"), on("b1", 10, cluster="b"), follower]
    assert faults(report("-fjson", "-j7", *logs).records) == [("a", 18), ("b", 60)]
    assert faults([report.json("-j7", "--cluster", "b", *logs)]) == [("b", 60)]
    listed = report(*logs)
    assert [line.split()[-1] for line in listed.out.splitlines()] == ["CLUSTER", "a", "b"]
    assert "--cluster" in listed.err and "cluster 'c'" in report("--cluster=c", *logs, status=1).err
    # A node whose hooks are older has no label.
    assert faults([report.json(*logs[:2], on("a3", 4))]) == [("a", 42)]


def test_another_owner_or_restart_is_another_run(report):
    first = job_stream("a", ticks=20, labels={"cluster": "c"})
    for other in (
        {"owner": 1001, "labels": {"cluster": "c"}},
        {"labels": {"cluster": "c", "restarts": "1"}},
    ):
        found = report.json(first, job_stream("b", start_s=30, **other))
        assert (found["runs"], [node["node"] for node in found["nodes"]]) == (2, ["b"])


def test_a_whole_log_outweighs_its_filtered_copy(rig, report):
    stream = job_stream(per_cpu=True)
    log = "".join(f"{json.dumps(record)}\n" for record in stream).encode()
    part = rig.run(rig.binaries.hpcctl, "filter", "-C0", stdin=log).out.encode()
    for joined in (part + log, log + part):
        found = report.json(stdin=joined)
        assert (found["totals"], found["complete"]) == (stream[-1]["totals"], True)


def test_oversubscription_does_not_pass_where_other_work_hides_it(report):
    stalls = usage(MINUTE, cpu_some_ns=52 * SECOND, cpu_full_ns=43 * SECOND)
    found = report.json(job_stream(busy=lambda *_: 0.25, usage=stalls))
    assert "oversubscription" in names(found, "unchecked")


def test_low_use_with_unread_waits_is_not_put_down_to_the_program(report):
    unread = usage(0) | dict.fromkeys(("user_ns", "system_ns", "pressure")) | {"exact": False}
    assert "hardly computed" not in prose(report(job_stream(busy=lambda *_: 0.02, usage=unread)))


def test_a_job_that_was_never_counted_has_no_length(report):
    summary = job_stream()[-1] | {"elapsed_ns": 0, "complete": False}
    text = prose(report([summary | {"incomplete": ["not-attached"]}]))
    assert ("for an unknown time" in text, "too briefly" in text) == (True, False)
