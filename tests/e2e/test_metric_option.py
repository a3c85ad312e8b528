"""-M and metric:NAME, with tables of the tests' own, whose events can be counted exactly."""

import csv
import io
import json
import re
import signal
from dataclasses import replace

import pytest
from harness import ALICE, HYBRID, INTEL, TRACEPOINT, Machine
from harness.cluster import write_log
from test_upgrade import released  # noqa: F401

HITS = TRACEPOINT.replace(":", ".")
READS = "uncore_imc@cas_count_read@"


def metric(name, formula, **fields):
    return {"MetricName": name, "MetricExpr": formula, **fields}


METRICS = [
    metric(
        "doubled",
        f"2 * {TRACEPOINT} if #num_cpus_online > 0 else page\\-faults",
        MetricGroup="Calls;Other",
        BriefDescription="Twice the calls",
        MetricThreshold="doubled > 5",
    ),
    metric(
        "share",
        f"d_ratio(min({TRACEPOINT}, doubled), 4*doubled-doubled-doubled)",
        MetricGroup="Calls",
        ScaleUnit="100%",
    ),
    metric("rate", "doubled / duration_time", ScaleUnit="1e-3calls/ms"),
    metric("lacking", "doubled / no_such_event", MetricGroup="Other"),
    metric("guarded", "nothing / 2 if has_event(nothing) else 7"),
    metric("in_kernel", "system_time / cs"),
    metric("no_slots", "doubled / (#slots - #slots)"),
    metric("tsc_seconds", "TSC / #system_tsc_freq"),
    metric("reads_a_box", f"{READS} / (source_count({READS}) * #num_packages)"),
]


def write_tables(rig, metrics=METRICS):
    """Gives the environment of a daemon that takes them."""
    folder = rig.folder / "tables"
    (folder / "x86/any").mkdir(parents=True, exist_ok=True)
    (folder / "x86/mapfile.csv").write_text("Family-model,Version,Filename,Type\n.*,v1,any,core\n")
    (folder / "x86/any/metrics.json").write_text(json.dumps(metrics))
    return {"HPCD_PMU_EVENTS": str(folder)}


@pytest.fixture
def daemon(rig, hit):
    return Machine(rig, INTEL, env=write_tables(rig), store=True).daemon


def run(rig, daemon, *options, **more):
    output = rig.new_path("output")
    daemon.ctl("run", "-o", output, *options, "--", rig.binaries.workload, "hits=50", **more)
    return output.read_text()


def test_metrics_and_groups_show_in_each_format(rig, daemon):
    text = run(rig, daemon, "-f", "json", "-M", "calls, RATE", "-M", "doubled,guarded")
    summary = json.loads(text.splitlines()[-1])
    assert summary["totals"].keys() == {HITS, "task-clock"}
    rate = pytest.approx(100 / summary["elapsed_ns"] * 1e6, rel=1e-5)
    assert summary["metrics"] == {"doubled": 100, "share": 25, "rate": rate, "guarded": 7}
    table = run(rig, daemon, "-M", "share,Other")
    assert re.search(r"^ +25.0 ?% +share$", table, re.M), table
    assert re.search(r"lacking +an input is unavailable", table), table
    assert re.search(r"no_such_event.*knows no such event", table, re.S), table
    *_, last = csv.DictReader(io.StringIO(run(rig, daemon, "-f", "csv", "-e", "metric:Calls")))
    assert (float(last["doubled"]), float(last["share"])) == (100, 25)


def test_a_name_that_the_tables_lack_may_be_a_sets(daemon):
    def formulas(events):
        return daemon.control.call("events.explain", events=events)["formulas"]

    assert formulas("metric:IPC") == formulas("metric:basic") == formulas("@basic")
    assert "did you mean doubled?" in daemon.ctl("watch", "--system", "-M", "dubled", status=1).err


def test_metrics_are_listed_completed_and_explained(rig, daemon):
    def found(pattern):
        events = daemon.control.call("events.list", pattern=pattern)["events"]
        return {event["name"]: event["kind"] for event in events}

    assert found("twice the calls") == {"metric:doubled": "metric"}
    assert found("doubl?d") == {"metric:doubled": "metric"}
    assert found("metric:Calls") == {"metric:Calls": "group"}
    argv = [rig.binaries.hpcctl, "--complete", "hpcctl run -M rate,doub", "rate,doub"]
    offers = rig.run(*argv, env={"HPCD_SOCKET": str(daemon.socket)})
    assert offers.out.split() == ["words", "rate,doubled"]
    text = daemon.ctl("events", "--explain", "doubled").out
    assert text == daemon.ctl("events", "-M", "doubled").out
    for line in ("description +Twice the calls", "groups +Calls;Other", f"formula +2 \\* {HITS}$"):
        assert re.search(line, text, re.M), text
    names = ["metric:lacking", "metric:no_slots", "metric:share"]
    formulas = daemon.control.call("events.explain", events=names)["formulas"]
    assert [formula.get("unavailable") for formula in formulas] == [
        "it needs no_such_event: this machine knows no such event, set or term",
        "it needs slots: this machine does not give the value of that constant",
        None,
    ]


def test_times_are_in_seconds_and_a_mode_reaches_the_events(daemon):
    plan = daemon.control.call("events.explain", events="metric:in_kernel", target="pid")
    assert plan["formulas"][0]["formula"] == "(system_time / 1000000000) / cs"
    plan = daemon.control.call("events.explain", events="metric:ipc:u")
    assert {e["name"]: e["mode"] for e in plan["events"]}["cycles"] == "user"


def test_an_events_scale_in_the_tables_does_not_reach_a_formula(rig, daemon):
    lines = {"EventName": "L2.LINES", "EventCode": "0x25", "ScaleUnit": "64Bytes"}
    misses = {"EventName": "L2.MISS", "EventCode": "0x24"}
    write_tables(rig, [lines, misses, metric("m", "L2.LINES / L2.MISS")])
    plan = daemon.control.call("events.explain", events="metric:m")
    assert plan["formulas"][0]["formula"] == "(L2.LINES / 64) / L2.MISS"


def chain(n):
    return [metric(f"m{i}", f"m{i + 1} + 1" if i < n else "cs") for i in range(n + 1)]


def test_a_bad_formula_is_refused_by_name_and_spoils_no_other(rig, daemon):
    many = " + ".join(f"r{i:x}" for i in range(1, 513))
    cases = [
        ([metric("m0", "cs +")], "'m0': expected a number, a name or '(' at the end of 'cs +'"),
        ([metric("m0", "b"), metric("b", "(cs")], "'m0': in 'b', which it uses: expected ')'"),
        ([metric("m0", "1 + m0")], "'m0': it is circular, and leads back to 'm0'"),
        ([metric("m0", "b"), metric("b", "M0")], "'b', which it uses: it is circular"),
        ([metric("m0", "#moons")], "'m0': hpcd knows no constant '#moons'"),
        ([metric("m0", "(" * 33 + "cs" + ")" * 33)], "'m0': the formula is nested more than 32"),
        ([metric("m0", "cs" + " + cs" * 2048)], "'m0': with the metrics that it uses"),
        ([metric("m0", "b + cs"), metric("b", "cs" + " + cs" * 2047)], "'m0': with the met"),
        ([metric("m0", "x" * 256)], "'m0': expected a name of up to 255 bytes"),
        ([metric("m0", many)], "'m0': with it, the metrics need 512 events or more"),
        (chain(33), "'m0': in 'm32', which it uses: metrics may refer to each other only 32 deep"),
        ([metric(f"g{i}", "cs", MetricGroup="m0") for i in range(65)], "'m0' has more than 64"),
    ]
    for metrics, message in cases:
        write_tables(rig, [*metrics, metric("sound", "2 * cs")])
        assert message in str(daemon.control.refused("events.explain", events="metric:m0"))
        daemon.control.call("events.explain", events="metric:sound")
    write_tables(rig, chain(32))
    daemon.control.call("events.explain", events="metric:m0")


def test_a_whole_nodes_metric_has_raw_counts_and_no_value_for_a_part(daemon):
    watch = daemon.watch(system=True, events="metric:reads_a_box", per_socket=True)
    stream = watch.stop()
    (reads,) = stream.totals.values()
    assert reads > 0
    assert stream.summary["metrics"]["reads_a_box"] == pytest.approx(reads / 12)
    assert {sample["metrics"]["reads_a_box"] for sample in stream.samples} == {None}
    plan = daemon.control.call("events.explain", events="metric:reads_a_box", target="job")
    assert "only for a whole node" in plan["formulas"][0]["unavailable"]
    table = daemon.ctl("watch", "--system", "-C", "0", "-M", "reads_a_box", "-n", "1", "-I", "10ms")
    assert re.search(r"\? +reads_a_box +it holds only for a whole node", table.out), table.out


def test_an_ordinary_user_gets_the_tsc_from_the_clock_and_learns_which_metric_is_denied(rig):
    machine = Machine(rig, INTEL, env=write_tables(rig))
    cpuinfo = machine.folder / "cpuinfo"
    cpuinfo.write_text(cpuinfo.read_text().replace("modelled CPU", "CPU @ 2.50GHz"))
    alice, pid = machine.daemon.connect(ALICE), rig.workload("gate", user=ALICE).pid
    header = alice.watch(pid=pid, events="metric:tsc_seconds").stop().header
    assert header["formulas"][0]["formula"] == "task-clock * 2.5 / 2500000000"
    refusal = str(alice.refused("watch.start", pid=pid, events="metric:reads_a_box"))
    assert "the metric 'reads_a_box': only admins may count uncore events" in refusal


def test_with_no_pmu_only_the_metrics_that_need_one_are_listed_as_unavailable(rig):
    metrics = [
        metric("soft", "cs / duration_time", MetricGroup="Mixed"),
        metric("hard", "soft / cycles", MetricGroup="Mixed;Core"),
        metric("through", "2 * hard", MetricGroup="Core"),
        metric("constant", "cycles if #num_cpus < 1 else 0", MetricGroup="Core"),
    ]
    daemon = Machine(rig, replace(INTEL, pmus=()), env=write_tables(rig, metrics)).daemon
    listed = daemon.control.call("events.list", pattern="metric:*")["events"]
    assert len(listed) == 6
    assert {e["name"]: e["unavailable"] for e in listed if "unavailable" in e} == dict.fromkeys(
        ["metric:hard", "metric:through", "metric:Core"], "this machine exposes no hardware PMU"
    )


def test_repeats_count_towards_a_limit_and_a_clash_is_never_excused(rig, daemon):
    write_tables(rig, [metric("m", " + ".join(f"r{i:x}" for i in range(1, 65)))])
    daemon.control.call("events.explain", events=["metric:m"] * 64)
    refusal = daemon.control.refused("events.explain", events="?" + "metric:m," * 64 + "metric:m")
    assert "more than 4096 events" in str(refusal)
    refusal = daemon.control.refused("events.explain", events="?metric:m:u,metric:m:k")
    assert "two different" in str(refusal)


def test_each_type_of_core_has_its_own_metric(rig):
    metrics = [
        metric(name, formula, Unit=unit)
        for unit in ("cpu_core", "cpu_atom")
        for name, formula in (("clocks", f"{unit}@cpu\\-cycles@"), ("half", "clocks / 2"))
    ]
    daemon = Machine(rig, HYBRID, env=write_tables(rig, metrics)).daemon
    formulas = daemon.control.call("events.explain", events="metric:half")["formulas"]
    assert {formula["name"]: formula["inputs"] for formula in formulas} == {
        "half.cpu_core": ["cpu_core.cpu-cycles"],
        "half.cpu_atom": ["cpu_atom.cpu-cycles"],
    }


def test_a_job_keeps_its_metrics_over_a_restart_and_the_release_reads_its_log(
    rig,
    hit,
    released,  # noqa: F811
):
    config = "job_events = metric:Calls,metric:later\n"
    daemon = Machine(rig, INTEL, config, env=write_tables(rig), store=True).daemon
    cgroup = rig.cgroup("job")
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 30)
    write_tables(rig, [metric("later", "cs"), metric("doubled", "cs", MetricGroup="Calls")])
    daemon.restart(signal.SIGTERM)
    daemon.jobs.work(cgroup, 20)
    summary = daemon.jobs.stop("7")
    assert summary["totals"] == {HITS: 50, "metric:later": None}
    assert summary["metrics"] == {"doubled": 100, "share": 25}
    daemon.stop()

    records = daemon.log(summary["watch"])
    other = [{**r, "watch": "0" * 16} | ({"host": "other"} if "host" in r else {}) for r in records]
    log = write_log(rig.new_path("log"), records, other)
    (report,) = rig.run(rig.binaries.hpcctl, "report", "-f", "json", log).records
    assert report["metrics"] == {"doubled": 200, "share": 25}
    # It works out what it can parse, and leaves the rest unknown.
    (report,) = rig.run(released / "hpcctl", "report", "-f", "json", log).records
    assert (report["totals"][HITS], report["metrics"]) == (100, {"doubled": 200, "share": None})
    kept = rig.run(released / "hpcctl", "filter", "-f", "json", "--job", "7", log).records
    assert kept[-1]["metrics"] == summary["metrics"]
