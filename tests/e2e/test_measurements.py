"""Measurements, by the cgroup's CPU time. check_stream() holds every stream's to its summary."""

import csv
import json
import re
import signal
from decimal import Decimal
from pathlib import Path

import pytest
from harness import MS, check_stream, parse_lines, until
from harness.metrics import Endpoint

pytestmark = pytest.mark.needs("cgroup2")

CONFIG = "job_events = task-clock\njob_interval = 20ms\nmeasure_interval = 20ms\nlog_delay = 0\n"
USER, SYSTEM = "cpu.user_ns", "cpu.system_ns"


@pytest.fixture
def daemon(rig):
    return rig.daemon(CONFIG, store=True)


def work(rig, cgroup):
    rig.workload("gate", "spin=30", "hits=30000", cgroup=cgroup).finish()


def kernels(cgroup):
    """Its own figures, once the last task to exit has been charged."""
    readings = [None]

    def still():
        readings.append(cgroup.stat("cpu.stat"))
        return readings[-1] == readings[-2]

    until(still, "the cgroup to stand still")
    return {USER: readings[-1]["user_usec"] * 1000, SYSTEM: readings[-1]["system_usec"] * 1000}


def cpu_of(record):
    return {name: record["measured"][name] for name in (USER, SYSTEM)}


def wait_until_logged(daemon, watch, cgroup):
    def logged():
        stream = check_stream(daemon.log(watch), ended=False)
        return {name: sum(stream.measured(name)) for name in (USER, SYSTEM)} == kernels(cgroup)

    until(logged, "the samples to have all of it")


@pytest.fixture
def finished(rig, daemon, cgroup):
    watch = daemon.jobs.start("7", cgroup)["watch"]
    for _ in range(2):
        work(rig, cgroup)
        wait_until_logged(daemon, watch, cgroup)
    return daemon.jobs.stop("7")


@pytest.mark.engines
def test_a_jobs_samples_add_up_to_the_kernels_figures(daemon, cgroup, finished):
    stream = daemon.logged_stream(finished["watch"])
    assert cpu_of(finished) == kernels(cgroup)
    assert cpu_of(finished) == {
        USER: finished["usage"]["user_ns"],
        SYSTEM: finished["usage"]["system_ns"],
    }
    assert sum(sample.get("measured", {}).get(USER, 0) > 0 for sample in stream.samples) >= 2
    assert finished["measured_ns"] <= finished["elapsed_ns"]
    assert not {USER, SYSTEM} & {*finished.get("measured_at_least", [])}
    described = {item["name"]: item for item in stream.header["measurements"]}
    assert described[USER] == {
        "name": USER,
        "unit": "ns",
        "kind": "sum",
        "title": "CPU time in user mode",
    }
    assert described["memory.peak_bytes"]["kind"] == "peak"


def test_what_is_unknown_has_a_reason_and_no_number(daemon, finished):
    for item in daemon.logged_stream(finished["watch"]).header["measurements"]:
        name, reasons = item["name"], finished.get("unmeasured", {})
        known = finished["measured"].get(name) is not None
        assert known != (name in reasons or name.split(".")[0] in reasons), name


def test_the_manual_has_every_measurement(daemon, cgroup):
    manual = (Path(__file__).parents[2] / "docs/reference/measurements.md").read_text()
    header = daemon.watch(cgroup=cgroup.name, events="task-clock").stop().header
    assert [
        item["name"] for item in header["measurements"] if f"`{item['name']}`" not in manual
    ] == []


def test_a_watch_of_a_cgroup_has_only_its_own_stretch(rig, daemon, cgroup):
    work(rig, cgroup)
    before = kernels(cgroup)
    watch = daemon.watch(cgroup=cgroup.name, events="task-clock", interval_ns=0)
    work(rig, cgroup)
    after = kernels(cgroup)
    assert cpu_of(watch.stop().summary) == {name: after[name] - before[name] for name in after}


@pytest.mark.engines
def test_a_jobs_cgroups_add_up_for_it_and_for_a_follower(rig, daemon):
    daemon.jobs.start("7", f"{rig.subtree.name}/part*")
    follower = daemon.watch(job="7", events="task-clock", interval_ns=20 * MS)
    total = 0
    for name in ("part1", "part2"):
        cgroup = (rig.subtree / name).make()
        until(lambda name=name: name in str(daemon.jobs.show("7")["cgroups"]), "the cgroup")
        work(rig, cgroup)
        total += kernels(cgroup)[USER]
        daemon.jobs.show("7")
        cgroup.remove()
    for summary in (daemon.jobs.stop("7"), follower.end().summary):
        # The reading at a cgroup's removal is in nanoseconds, and its files have microseconds.
        assert summary["measured"][USER] == pytest.approx(total, abs=10_000)
        assert USER not in summary.get("measured_at_least", [])


def test_a_cgroup_that_goes_unread_gives_lower_bounds(rig, cgroup):
    daemon = rig.daemon(CONFIG + "engine = perf\n")
    watch = daemon.jobs.start("7", cgroup)["watch"]
    work(rig, cgroup)
    wait_until_logged(daemon, watch, cgroup)
    read = kernels(cgroup)
    with daemon.frozen():
        work(rig, cgroup)
        cgroup.remove()
    until(lambda: daemon.jobs.running()["7"]["state"] == "idle", "the removal to be seen")
    summary = daemon.jobs.stop("7")
    assert (summary["measured"][USER], USER in summary["measured_at_least"]) == (read[USER], True)
    row = next(csv.DictReader(daemon.ctl("job", "show", "7", "-f", "csv").out.splitlines()))
    assert f">={USER}" in row["inexact"].split()


def test_a_tick_of_several_rows_has_them_in_a_record_of_their_own(rig, daemon, cgroup):
    watch = daemon.watch(cgroup=cgroup.name, events="task-clock", per_cpu=True, interval_ns=20 * MS)
    work(rig, cgroup)
    expected = kernels(cgroup)
    stream = watch.stop()
    assert {r["type"] for r in stream.records[:-1] if "measured" in r} == {"measured"}
    assert sum(stream.measured(USER)) == expected[USER]


def test_a_slow_readers_gap_has_what_it_missed(rig, cgroup):
    daemon = rig.daemon(CONFIG + "subscriber_queue = 4K\n")
    padding = [f"task-clock:{'u' * n}" for n in range(200, 240)]
    slow = daemon.watch(cgroup=cgroup.name, events=padding, interval_ns=2 * MS)
    daemon.reload(CONFIG + "subscriber_queue = 256M\n")
    prompt = daemon.connect().subscribe(slow.id)
    prompt.take(200)
    work(rig, cgroup)
    expected = kernels(cgroup)
    daemon.control.call("watch.stop", watch=slow.id)
    assert [cpu_of(gap) for gap in slow.end().gaps] == [expected]


@pytest.mark.engines
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_a_restart_loses_and_doubles_nothing(rig, daemon, cgroup, number):
    watch = daemon.jobs.start("7", cgroup)["watch"]
    ctl = daemon.spawn_ctl(
        "watch", "--cgroup", cgroup.name, "-e", "task-clock", "-I20ms", "-f", "json"
    )
    ctl.wait_for('"header"')
    daemon.wait_until_saved()

    def received():
        return sum(check_stream(ctl.records, ended=False).measured(USER)) == kernels(cgroup)[USER]

    # So that the log and the client are both ahead of the state.
    work(rig, cgroup)
    wait_until_logged(daemon, watch, cgroup)
    until(received, "hpcctl to have all of it")
    with daemon.down(number):
        work(rig, cgroup)
    until(received, "hpcctl to have the outage too")
    work(rig, cgroup)
    expected = kernels(cgroup)
    ctl.signal(signal.SIGINT)
    for summary in (daemon.jobs.stop("7"), ctl.stream().summary):
        # Nobody knows what other jobs ran during the outage, so the node's figures leave it out.
        short = {name.split(".")[0] for name in summary.get("measured_at_least", [])}
        polled = {"io", "memory"} if daemon.engine == "perf" else set()
        assert (cpu_of(summary), short - {"network", "energy"} - polled) == (expected, set())


def test_every_output_has_them(rig, daemon, finished):
    log, total = daemon.log_files()[-1], finished["measured"][USER]
    rows = list(csv.DictReader(daemon.ctl("filter", "-f", "csv", log).out.splitlines()))
    assert sum(int(row[USER] or 0) for row in rows if row["type"] == "sample") == total
    assert int(rows[-1][USER]) == total
    points = daemon.ctl("filter", "-f", "influx", log).out
    assert (
        sum(map(int, re.findall(rf"^hpcd_measured,.*,measured\.{USER}=(\d+)i", points, re.M)))
        == total
    )
    report = json.loads(daemon.ctl("report", "-f", "json", log).out)
    (item,) = (item for item in report["measured"] if item["name"] == USER)
    assert (item["value"], item["at_least"]) == (total, False)
    (row,) = csv.DictReader(daemon.ctl("report", "-f", "csv", log).out.splitlines())
    assert int(row[USER]) == total


def test_a_report_adds_up_a_stream_that_has_no_summary(rig, daemon, finished):
    log = rig.new_path("cut.jsonl")
    log.write_text("".join(json.dumps(r) + "\n" for r in daemon.log(finished["watch"])[:-1]))
    report = json.loads(daemon.ctl("report", "-f", "json", log).out)
    (item,) = (item for item in report["measured"] if item["name"] == USER)
    assert (item["value"], item["at_least"]) == (finished["measured"][USER], True)


def test_a_filter_by_time_does_not_pass_the_whole_for_the_part(daemon, finished):
    first = next(r for r in daemon.log(finished["watch"]) if r.get("measured", {}).get(USER))
    since = f"@{Decimal(first['time_us'] + 1) / 10**6}"
    log = daemon.log_files()[-1]
    text = daemon.ctl("filter", "--since", since, log).out
    stream = check_stream(parse_lines(text))
    assert "measured" in stream.summary["unfiltered"]
    left = finished["measured"][USER] - first["measured"][USER]
    report = json.loads(daemon.ctl("report", "-f", "json", "-", stdin=text.encode()).out)
    assert [item["value"] for item in report["measured"] if item["name"] == USER] == [left]


@pytest.mark.needs("metrics")
def test_prometheus_has_them_while_a_job_runs_and_after(rig, cgroup):
    endpoint = Endpoint()
    daemon = rig.daemon(CONFIG + endpoint.with_jobs)
    daemon.jobs.start("7", cgroup)
    work(rig, cgroup)
    seconds = Decimal(kernels(cgroup)[USER]) / 10**9
    page = endpoint.wait_for("hpcd_job_cpu_user_seconds_total", seconds, jobid="7")
    assert b"# TYPE hpcd_job_cpu_user_seconds_total counter" in page.body
    daemon.jobs.stop("7")
    assert endpoint.scrape().value("hpcd_job_cpu_user_seconds_total", jobid="7") == seconds
