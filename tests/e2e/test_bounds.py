"""Every output gives a job one CPU time, marks each bound, and never shows an unknown as 0."""

import csv
import io
import re
import signal
from decimal import Decimal

import pytest
from harness import MS, SECOND, host, until
from harness.metrics import Endpoint, Prometheus
from harness.replay import answered, event, gap, header, replay, sample, summary, watched

EVENTS = [event("task-clock", unit="ns"), event("faults"), event("cycles", group=0)]
TOTALS = {"task-clock": 4 * SECOND, "faults": 1234, "cycles": 5678}
UNREAD = {"cpu_ns": None, "user_ns": None, "system_ns": None, "exact": False}
NO_CLOCK = {"events": EVENTS[1:], "totals": {"faults": 1234, "cycles": 5678}}


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def fields(line):
    """Those of a point with no blank in its tags."""
    return dict(re.findall(r'([^ ,=]+)=("[^"]*"|[^ ,]+)', line.split(" ", 1)[1]))


def job(**more):
    """Ten seconds on two CPUs."""
    return summary(10, more.pop("totals", TOTALS), **more) | {
        "system": False,
        "job": "7",
        "events": more.get("events", EVENTS),
        "cpus": "0-1",
        "confined": more.get("confined", True),
        "usage": more.get("usage", UNREAD),
    }


def show(rig, whole):
    return answered(rig, whole, "job", "show", "7").out


def usage(seconds, exact):
    return {"cpu_ns": seconds * SECOND, "user_ns": 0, "system_ns": 0, "exact": exact}


@pytest.mark.parametrize(
    ("more", "seconds", "exact"),
    [
        ({}, 4, True),
        ({"usage": usage(0, False)}, 4, True),
        ({"usage": usage(3, False)}, 4, True),
        ({"usage": usage(5, True)}, 4, True),
        ({"incomplete": ["paused"]}, 4, True),
        ({"incomplete": ["late-attach"], "missed_cpu_ns": 2 * SECOND}, 6, True),
        ({"incomplete": ["missed-work"], "missed_cpu_ns": SECOND}, 5, True),
        ({"incomplete": ["map-full"]}, 4, False),
        ({"incomplete": ["restart"], "usage": usage(3, False)}, 4, False),
        ({"incomplete": ["restart"], "usage": usage(9, True)}, 9, True),
        ({"counted_cpus": "0", "usage": usage(9, True)}, 9, True),
        (NO_CLOCK | {"usage": usage(3, True)}, 3, True),
        (NO_CLOCK | {"usage": usage(3, False)}, 3, False),
        (NO_CLOCK, None, None),
        (NO_CLOCK | {"usage": usage(0, False)}, None, None),
    ],
)
def test_a_job_has_one_cpu_time(rig, more, seconds, exact):
    whole = job(**more)
    history = ({"summaries": [whole]}, "job", "history")
    (row,) = rows(answered(rig, *history, "-f", "csv").out)
    point = fields(watched(rig, [header(EVENTS), whole], "-f", "influx").out.splitlines()[1])
    found = (
        re.search(r"CPU time ((at least )?[\d.]+ \w+|unknown)", show(rig, whole))[1],
        re.split("  +", answered(rig, *history).out.splitlines()[1])[-3],
        (row["cpu_ns"], row.get("cpu_exact")),
        (point.get("cpu_ns"), point.get("cpu_exact")),
    )
    if seconds is None:
        assert found == ("unknown", "?", ("", ""), (None, None))
        assert not {"usage.cpu_ns", "usage.user_ns", "usage.system_ns"} & set(point)
        return
    assert found == (
        f"{'' if exact else 'at least '}{seconds}.00 s",
        f"{'' if exact else '>='}{seconds}.00 s",
        (str(seconds * SECOND), str(exact).lower()),
        (f"{seconds * SECOND}i", str(exact).lower()),
    )


@pytest.mark.parametrize(
    ("more", "phrases"),
    [
        ({}, ["4.00 s, 20% of CPUs 0-1\n"]),
        ({"confined": False}, ["20% of CPUs 0-1 (the whole node: it has no allocation or cpuset)"]),
        (
            {"confined": False, "allocated": {"cpus": 1, "nodes": 3}},
            ["40% of the 1 CPU allocated", "one of its 3 nodes"],
        ),
        (
            {"suspended_ns": 6 * SECOND, "waiting_ns": 2 * SECOND},
            ["100% of CPUs 0-1", "leaves out 6.00 s suspended and 2.00 s with no cgroup"],
        ),
        ({"incomplete": ["map-full"]}, ["at least 4.00 s, at least 20% of"]),
        (
            {"incomplete": ["missed-work"], "missed_cpu_ns": SECOND},
            ["at least 20% of", "than was counted, by 1.00 s", "includes the 1.00 s"],
        ),
        ({"counted_cpus": "0"}, ["counting only CPU 0", "CPU time at least 4.00 s"]),
        ({"usage": UNREAD | {"memory_peak_bytes": 2**20}}, ["at least 1.00 MiB at its peak"]),
    ],
)
def test_use_is_of_the_cpus_and_the_time_that_it_was_given(rig, more, phrases):
    text = show(rig, job(**more))
    assert [phrase for phrase in phrases if phrase not in text] == [], text


@pytest.mark.parametrize(
    ("reason", "short"),
    [
        ("shared-socket", ["reads"]),
        *[(reason, ["cycles", "reads"]) for reason in ("paused", "not-scheduled", "disturbed")],
        *[
            (reason, ["faults", "cycles", "reads"])
            for reason in ("late-attach", "missed-work", "mixed-slices", "withdrawn")
        ],
    ],
)
def test_a_total_that_is_short_says_at_least(rig, reason, short):
    events = [*EVENTS[1:], event("reads", pmu="uncore_imc")]
    totals = {"faults": 1234, "cycles": 5678, "reads": 9}
    steps = [{"step": "step_0", "elapsed_ns": SECOND, "totals": totals}]
    whole = job(events=events, totals=totals, steps=steps, incomplete=[reason])
    text = show(rig, whole)
    assert re.findall(r"at least [\d,]+  (\w+)", text) == short
    assert re.search(r"step_0 .*", text)[0].count(">=") == len(short)
    assert f"incomplete: {reason}" not in text and "incomplete: " in text
    points = watched(rig, [header(events), whole], "-f", "influx").out.splitlines()[1:]
    assert [fields(point).get("incomplete") for point in points] == [f'"{reason}"'] * 2


def test_a_count_that_lacks_a_stretch_is_not_called_an_estimate(rig):
    text = show(rig, job(incomplete=["paused"], coverage={"cycles": 0.5}))
    assert re.search(r"at least 5,678  cycles .* counted 50% of the time", text)


def test_no_imbalance_is_shown_among_cpus_that_were_not_all_its_own(rig):
    by_cpu = [{"cpu": cpu, "counts": {"task-clock": 4 * SECOND * cpu}} for cpu in (0, 1)]
    for cpus in (1, 2):
        text = show(rig, job(cpu_totals=by_cpu, confined=False, allocated={"cpus": cpus}))
        assert ("least on CPU 0" in text) == (cpus == 2)


def test_a_pid_watch_names_what_it_lost(rig):
    lost = {"missed_cpu_ns": 410 * MS, "lost_programs": ["solver", "a\x1b[2J"], "pid": 5}
    stream = [header(EVENTS), summary(1, TOTALS, incomplete=["lost-program"], **lost)]
    line = "not counted: at least 410 ms of CPU time, in solver, a\\x1b[2J\n"
    assert line in watched(rig, stream).out
    point = fields(watched(rig, stream, "-f", "influx").out.splitlines()[1])
    assert (point["lost_programs"], point["missed_cpu_ns"]) == ('"solver a%1B[2J"', "410000000i")


def test_a_suspension_is_shown_and_adds_no_time(rig):
    suspended = sample(2, {}, type="suspended", dt_ns=900 * MS)
    del suspended["counts"]
    first = header(EVENTS[1:2], per_cpu=True, rows=[{"cpu": 0, "socket": 0}])
    ticks = [sample(second, {"faults": 1}, cpu=0) for second in (1, 3)]
    stream = [first, ticks[0], suspended, ticks[1], summary(4, {"faults": 2})]
    table = watched(rig, stream).out
    assert "suspended for 900 ms" in table and " 2.000 " in table
    assert "suspended for 900 ms" in watched(rig, stream, "-f", "pcm").err
    row = rows(watched(rig, stream, "-f", "csv").out)[1]
    assert (row["type"], row["dt_ns"], row["faults"]) == ("suspended", str(900 * MS), "")
    point = watched(rig, stream, "-f", "influx").out.splitlines()[2]
    assert point.startswith("hpcd_suspended,")
    assert fields(point) == {"seq": "2i", "overlap_ns": f"{900 * MS}i"}


def test_a_gap_and_the_summary_that_hpcctl_makes_keep_their_reason(rig):
    with replay(rig, "watch", "--id", "w") as daemon:
        daemon.answer({"watch": "w"})
        daemon.send(header(EVENTS[1:2]), gap(1, "map-full", {"faults": 5}))
        daemon.send(gap(2, "slow-reader", {"faults": 7}))
        daemon.ctl.wait_for("slow-reader")
        daemon.ctl.signal(signal.SIGINT)
        assert daemon.ctl.wait() == 0
    text = daemon.ctl.out
    assert "(map-full); its counts are lower bounds\n" in text and "(slow-reader)\n" in text
    assert "at least 12  faults" in text and "the BPF engine had no room" in text


def test_counts_of_user_mode_alone_say_so_in_every_format(rig):
    first = header([event("faults", mode="user")], per_cpu=True, rows=[{"cpu": 0, "socket": 0}])
    stream = [first, summary(1, {"faults": 1})]
    for form in ("csv", "pcm"):
        assert "user mode only" in watched(rig, stream, "-f", form).err
    assert 'mode.faults="user"' in watched(rig, stream, "-f", "influx").out


def test_a_list_has_the_interval_that_is_in_force(rig):
    slowed = header(EVENTS, lengthened_ns=4 * SECOND)
    assert " 4s " in answered(rig, {"watches": [slowed]}, "list").out


def test_regions_that_are_short_say_so_in_line_protocol(rig):
    regions = {"regions": [{"region": "r", "calls": 1}], "regions_incomplete": ["damaged"]}
    text = watched(rig, [header([]), summary(1, {}, **regions)], "-f", "influx").out
    assert fields(text.splitlines()[2])["regions_incomplete"] == '"damaged"'


@pytest.mark.engines
@pytest.mark.parametrize("late", [False, True], ids=["in-time", "late"])
def test_a_real_job_whose_cgroup_goes_at_once(rig, daemon, cgroup, late):
    if late:
        rig.workload("gate", "spin=40", cgroup=cgroup).finish()
    daemon.jobs.start("7", cgroup, events="task-clock")
    workload = rig.workload("gate", "spin=20", cgroup=cgroup)
    with daemon.frozen():
        workload.finish()
        cgroup.remove()
    (polled,) = daemon.control.call("job.counts")["jobs"]
    whole = daemon.jobs.stop("7")
    cpu_ns = whole["totals"]["task-clock"] + whole["missed_cpu_ns"]
    assert (whole["complete"], cpu_ns > (50 if late else 15) * MS) == (not late, True)
    (row,) = rows(daemon.ctl("job", "history", "-f", "csv").out)
    assert (row["cpu_ns"], polled["cpu_ns"]) == (str(cpu_ns), cpu_ns)
    text = daemon.ctl("job", "show", "7").out
    shown = re.search(r"CPU time ([\d.]+) ms", text)[1]
    assert float(shown) * MS == pytest.approx(cpu_ns, rel=0.01)
    assert bool(re.search(r"at least [\d.]+ ms  task-clock", text)) == late


@pytest.mark.needs("metrics", "prometheus")
@pytest.mark.engines("perf")
def test_the_allocation_and_a_suspension_reach_top_and_the_alerts(rig):
    endpoint = Endpoint()
    daemon = rig.daemon(endpoint.with_jobs + "job_events = task-clock\njob_interval = 100ms\n")
    given = len(host.online_cpus()) + 5
    daemon.jobs.start("waiting", rig.subtree / "absent", allocated_cpus=given)
    for name in ("idle", "suspended", "unconfined"):
        cgroup = rig.cgroup(name)
        daemon.jobs.start(name, cgroup, allocated_cpus=None if name == "unconfined" else given)
        rig.workload("gate", cgroup=cgroup)
    ((rig.subtree / "suspended").path / "cgroup.freeze").write_text("1")
    until(lambda: daemon.jobs.running()["suspended"]["state"] == "suspended", "the suspension")
    prometheus = Prometheus(rig, [endpoint])

    lines = daemon.ctl("top", "-I", "100ms", "-n1").out.splitlines()[2:]
    shown = {cells[0]: cells[4:6] + cells[-1:] for cells in map(str.split, lines)}
    assert shown["idle"][:2] == [str(given), "0%"]
    assert shown["suspended"] == [str(given), "-", "suspended"]
    assert shown["unconfined"] == [str(len(host.online_cpus())), "0%", "node"]
    listed = {row["job"]: row for row in rows(daemon.ctl("job", "list", "-f", "csv").out)}
    assert [listed[name]["allocated_cpus"] for name in ("idle", "unconfined")] == [str(given), ""]

    def pending():
        found = prometheus.get("query", query='ALERTS{alertname=~"HpcdJob.*"}')["result"]
        return [(item["metric"]["alertname"], item["metric"]["jobid"]) for item in found]

    prometheus.wait_for("count(jobid:hpcd_job_busy_cpus:rate5m)", 3)
    assert until(pending, "an alert") == [("HpcdJobIdle", "idle")]

    whole = daemon.jobs.stop("suspended")
    page = endpoint.scrape()
    assert page.value("hpcd_job_cpus", jobid="suspended") == given
    suspended = page.value("hpcd_job_suspended_seconds", jobid="suspended")
    assert 0 < suspended == Decimal(whole["suspended_ns"]) / SECOND
