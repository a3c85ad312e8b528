"""What the metrics endpoint says of the node, of jobs and of hpcd."""

import signal
import time
from decimal import Decimal

import pytest
from harness import INTEL, MS, SECOND, Machine, host, until
from harness.metrics import Endpoint, measurement_series

pytestmark = pytest.mark.needs("metrics", "cgroup2")

EVENTS = "hpcd_job_events_total"
NODE_EVENTS = "hpcd_node_events_total"


@pytest.fixture
def endpoint():
    return Endpoint()


@pytest.fixture
def config(endpoint, hit):
    return endpoint.with_jobs + f"job_events = task-clock,{hit}\njob_interval = 20ms\n"


def test_jobs_show_only_while_they_are_opted_in(rig, endpoint, config, cgroup):
    daemon = rig.daemon(config.replace("metrics_jobs = yes", ""))
    daemon.jobs.start("secret", cgroup, labels={"user": "secret"})
    page = endpoint.scrape()
    assert (page.value("hpcd_jobs"), b"secret" in page.body) == (1, False)
    daemon.reload(config)
    daemon.jobs.start("secret-too", rig.cgroup("other"))
    daemon.jobs.stop("secret-too")
    assert len(endpoint.scrape().select("hpcd_job_info")) == 2
    daemon.reload(endpoint.config)
    assert b"secret" not in endpoint.scrape().body


@pytest.mark.engines
def test_a_runs_series_are_its_summary_and_a_requeue_gets_its_own(
    rig, endpoint, config, cgroup, hit
):
    daemon = rig.daemon(config)
    daemon.jobs.start("7", cgroup, uid=1000, labels={"partition": "big"})
    daemon.jobs.work(cgroup, 500)
    live = endpoint.wait_for(EVENTS, 500, jobid="7", run="1", event=hit)
    summary = daemon.jobs.stop("7")
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 30)
    page = endpoint.wait_for(EVENTS, 30, run="2")

    peak = summary["usage"]["memory_peak_bytes"]
    measured = {}
    for item in summary["measurements"]:
        series, divisor = measurement_series(item)
        if item["kind"] != "level" and summary["measured"][item["name"]] is not None:
            measured[series] = Decimal(summary["measured"][item["name"]]) / divisor
    assert "hpcd_job_cpu_user_seconds_total" in measured
    if "measured_at_least" in summary or "measured_estimates" in summary:
        measured["hpcd_job_measurement_inexact"] = 1
    absent = dict.fromkeys(["hpcd_job_memory_peak_bytes", "hpcd_job_memory_peak_exact"])
    assert absent | {
        name: value for name, labels, value in page.samples if labels.get("run") == "1"
    } == measured | {
        "hpcd_job_info": 1,
        "hpcd_job_running": 0,
        "hpcd_job_complete": 1,
        "hpcd_job_start_time_seconds": Decimal(summary["start_us"]) / 10**6,
        "hpcd_job_elapsed_seconds_total": Decimal(summary["elapsed_ns"]) / SECOND,
        "hpcd_job_cpus": len(host.parse_cpus(summary["cpus"])),
        "hpcd_job_cpus_given": summary["confined"],
        "hpcd_job_waiting_seconds": Decimal(summary["waiting_ns"]) / SECOND,
        "hpcd_job_suspended_seconds": 0,
        "hpcd_job_memory_peak_bytes": peak,
        "hpcd_job_memory_peak_exact": peak and summary["usage"]["exact"],
        EVENTS: 500,
        "hpcd_job_event_seconds_total": Decimal(summary["totals"]["task-clock"]) / SECOND,
        "hpcd_job_event_coverage_ratio": 1,
    }
    for name in ("hpcd_job_info", "hpcd_job_cpus", "hpcd_job_complete"):
        assert live.select(name) == page.select(name, run="1")
    assert page.value("hpcd_job_info", uid="1000", label_partition="big") == 1
    assert page.value("hpcd_job_running", run="2") == 1


@pytest.mark.needs("no-pmu")
def test_what_is_unknown_is_absent(rig, endpoint, cgroup):
    events = "node_watch = yes\nnode_events = faults,cycles\njob_events = faults,cycles\n"
    daemon = rig.daemon(endpoint.with_jobs + events)
    daemon.jobs.start("counted", cgroup)
    daemon.jobs.start("homeless", rig.subtree / "absent")
    for _ in ("running", "ended"):
        page = endpoint.scrape()
        assert [(labels["jobid"], labels["event"], n) for labels, n in page.select(EVENTS)] == [
            ("counted", "faults", 0)
        ]
        assert {name: n for name, labels, n in page.samples if labels.get("event") == "cycles"} == {
            "hpcd_node_event_available": 0
        }
        homeless = {name for name, labels, _ in page.samples if labels.get("jobid") == "homeless"}
        assert homeless == {
            f"hpcd_job_{name}" for name in ("info", "running", "complete", "start_time_seconds")
        }
        assert page.value("hpcd_job_complete", jobid="homeless") == 0
        daemon.control.call("job.stop", job="counted")
        daemon.control.call("job.stop", job="homeless")


def test_paused_counters_are_absent_and_do_not_stand_at_a_rate_of_0(rig, endpoint):
    node = "node_watch = yes\nnode_events = cycles,faults\nnode_interval = 20ms\n"
    machine = Machine(rig, INTEL, endpoint.with_jobs + node)
    cgroup = machine.job("7", [0, 1], events="cycles,faults", interval_ns=20 * MS)
    rig.workload("gate", "spin=60000", cgroup=cgroup).release()
    endpoint.wait_for("hpcd_job_event_coverage_ratio", 1, event="cycles")
    holder = machine.daemon.pause()
    endpoint.wait_for(NODE_EVENTS, None, event="cycles")
    page = endpoint.wait_for(EVENTS, None, event="cycles")
    assert page.value("hpcd_paused_cpus") == page.value("hpcd_node_cpus")
    assert None not in (page.value(name, event="faults") for name in (EVENTS, NODE_EVENTS))
    holder.finish()
    page = endpoint.wait_for("hpcd_node_event_coverage_ratio", 1, event="cycles")
    assert 0 <= page.value("hpcd_job_event_coverage_ratio", event="cycles") < 1
    coverage = machine.daemon.jobs.stop("7")["coverage"]["cycles"]
    page = endpoint.scrape()
    assert page.value("hpcd_job_event_coverage_ratio", event="cycles") == Decimal(str(coverage))
    assert (page.value("hpcd_job_complete"), page.value("hpcd_paused_cpus")) == (0, 0)


def test_scaled_events_are_in_base_units(rig, endpoint):
    reads, energy = "uncore_imc/cas_count_read/", "power/energy-pkg/"
    node = f"node_watch = yes\nnode_events = {reads},{energy}\nnode_interval = 20ms\n"
    daemon = Machine(rig, INTEL, endpoint.config + node).daemon
    watch = daemon.node_watch()["watch"]
    until(lambda: endpoint.scrape().value("hpcd_node_elapsed_seconds_total"), "a tick")
    page = endpoint.scrape()
    daemon.reload("")
    left, counts = page.value("hpcd_node_elapsed_seconds_total") * SECOND, {reads: 0, energy: 0}
    for sample in daemon.logged_stream(watch).samples:
        if left > 0:
            left -= sample["dt_ns"]
            counts = {event: n + sample["counts"][event] for event, n in counts.items()}
    assert left == 0
    assert page.value("hpcd_node_event_bytes_total", event=reads) == 64 * counts[reads] > 0
    joules = float(page.value("hpcd_node_event_joules_total", event=energy))
    assert joules == pytest.approx(counts[energy] * 2**-32, rel=1e-12)


def test_event_names_stay_text(rig, endpoint, cgroup):
    names = {'=<b>"x\\': '=<b>"x\\', "a\x1b[2J": "a\\x1b[2J", "a\\x1b[2J": "a\\x5cx1b[2J"}
    daemon = rig.daemon(endpoint.with_jobs)
    daemon.jobs.start("7", cgroup, events=[f"software/config=2,name={name}/" for name in names])
    for _ in ("running", "ended"):
        found = [labels["event"] for labels, _ in endpoint.scrape().select(EVENTS)]
        assert found == list(names.values())
        daemon.control.call("job.stop", job="7")


def test_event_names_that_are_not_utf8_are_one_series_or_refused(rig, endpoint, cgroup):
    daemon = rig.daemon(start=False)
    config = endpoint.with_jobs.encode() + b"job_events = software/config=2,name=a\xff/"
    daemon.config.write_bytes(config + b",software/config=3,name=a\xfe/")
    assert "two different events are called" in rig.run(*daemon.argv, status=1).err
    daemon.config.write_bytes(config)
    daemon.start()
    daemon.jobs.start("7", cgroup)
    for _ in ("running", "ended"):
        assert [labels["event"] for labels, _ in endpoint.scrape().select(EVENTS)] == ["a\ufffd"]
        daemon.control.call("job.stop", job="7")


def test_a_finished_run_goes_after_its_time(rig, endpoint, config, cgroup):
    daemon = rig.daemon(config + "metrics_job_keep = 500ms\n")
    daemon.jobs.start("7", cgroup)
    before = time.monotonic()
    daemon.jobs.stop("7")
    endpoint.wait_for("hpcd_job_info", None)
    assert time.monotonic() - before >= 0.5


def test_a_runs_number_that_comes_round_again_is_one_series(rig, endpoint, config, cgroup):
    daemon = rig.daemon(config + "job_keep_size = 4K\n")
    for hits in (50, 3):
        assert daemon.jobs.start("7", cgroup)["run"] == 1
        daemon.jobs.work(cgroup, hits)
        endpoint.wait_for(EVENTS, hits, jobid="7")
        daemon.jobs.stop("7")
        assert endpoint.scrape().value(EVENTS, jobid="7") == hits
        daemon.jobs.start("large", cgroup, labels=dict.fromkeys("abcd", "x" * 1024))
        daemon.jobs.stop("large")


def test_a_lead_in_shows_even_a_brief_job_at_0_first(rig, endpoint, config, cgroup):
    daemon = rig.daemon(config)
    daemon.jobs.start("earlier", cgroup)
    daemon.jobs.work(cgroup, 5)
    endpoint.wait_for(EVENTS, 5, jobid="earlier")
    daemon.reload(config + "metrics_job_lead_in = 10m\n")
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 100)
    daemon.jobs.stop("7")
    page = endpoint.wait_for(EVENTS, 105, jobid="earlier")
    assert page.value(EVENTS, jobid="7") == 0
    assert page.value("hpcd_job_elapsed_seconds_total", jobid="7") == 0

    daemon.reload(config + "metrics_job_lead_in = 300ms\n")
    before = time.monotonic()
    daemon.jobs.start("8", cgroup)
    daemon.jobs.work(cgroup, 20)
    assert endpoint.wait_for(EVENTS, 20, jobid="8").value(EVENTS, jobid="7") == 100
    assert time.monotonic() - before >= 0.3


@pytest.mark.needs("tracepoints")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_counters_go_on_across_a_reload_and_a_restart(rig, endpoint, config, cgroup, hit, number):
    config += f"node_watch = yes\nnode_events = {hit}\nnode_interval = 20ms\n"
    daemon = rig.daemon(config, store=True)
    daemon.jobs.start("ended", cgroup)
    daemon.jobs.start("7", cgroup)
    daemon.jobs.work(cgroup, 1000)
    daemon.jobs.stop("ended")
    endpoint.wait_for("hpcd_job_time_mpi_seconds_total", 0, jobid="7")
    daemon.wait_until_saved()
    pages = [endpoint.wait_for(EVENTS, 1000, jobid="7")]
    daemon.reload(config + "metrics_job_keep = 1h\n")
    pages.append(endpoint.scrape())
    daemon.wait_until_saved()
    with daemon.down(number):
        daemon.jobs.work(cgroup, 234)
    pages.append(endpoint.scrape())
    assert [pages[-1].value(EVENTS, jobid=job) for job in ("7", "ended")] == [1234, 1000]
    assert pages[-1].value(NODE_EVENTS) >= 1234
    for name, labels, _ in pages[0].samples:
        if name.startswith(("hpcd_node", "hpcd_job")) and name.endswith("_total"):
            values = [page.value(name, **labels) for page in pages]
            assert values == sorted(values), (name, labels)

    daemon.reload(config.replace("node_interval = 20ms", "node_interval = 1d"))
    start = endpoint.wait_for(NODE_EVENTS, 0).value("hpcd_node_start_time_seconds")
    assert start > pages[0].value("hpcd_node_start_time_seconds")


@pytest.mark.engines
def test_health_agrees_with_status(rig, endpoint, config, cgroup):
    daemon = rig.daemon(config)
    daemon.jobs.start("7", cgroup)
    until(lambda: (now := daemon.status())["cost"]["ticks"] and now["log"]["bytes"], "a tick")
    before, page, after = daemon.status(), endpoint.scrape(), daemon.status()
    assert page.value("hpcd_build_info", version=after["version"], engine=rig.engine) == 1
    for name in ("jobs", "watches", "connections"):
        assert page.value(f"hpcd_{name}") == after[name]
    assert page.value("hpcd_perf_event_fds") == after["descriptors"]
    assert page.value("hpcd_bpf_cells") == after.get("bpf", {}).get("cells")
    assert page.value("hpcd_log_failing") == page.value("hpcd_state_failing") == 0
    for value, part, key in (
        (page.value("hpcd_ticks_total"), "cost", "ticks"),
        (page.value("process_cpu_seconds_total") * SECOND, "cost", "cpu_ns"),
        (page.value("hpcd_log_bytes_total"), "log", "bytes"),
    ):
        assert 0 < before[part][key] <= value <= after[part][key]
