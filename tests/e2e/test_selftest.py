"""hpcctl selftest on this host, and what its results do to the daemon.

The checks that are asserted on here are those that no load can break.
"""

import csv
import io
import json
import os
import signal

import pytest
from harness import ALICE, MS, host, until
from harness.library import Caller
from harness.metrics import Endpoint

FAILED = "it failed this node's self-test; see 'hpcctl doctor'"
FAULTS = {"event": "page-faults", "kind": "software", "type": 1, "config": "0x2", "check": "x/y"}


def results(process):
    (report,) = process.records
    return {result["check"]: result for result in report["checks"]}


def start_in(rig, cgroup, daemon, *args):
    """It waits to be released."""
    hpcctl = [rig.binaries.hpcctl, "--socket", daemon.socket]
    return rig.workload("gate", "exec", *hpcctl, "selftest", *args, cgroup=cgroup)


def children(cgroup):
    return [path.name for path in cgroup.path.iterdir() if path.is_dir()]


def record(daemon, *failed, **more):
    cpu = daemon.control.call("events.explain", events="task-clock")["cpu"]
    return {"node": {"cpu": cpu}, "failed": list(failed), **more}


def keep(rig, contents):
    rig.selftest_file.write_text(json.dumps(contents))
    rig.selftest_file.chmod(0o644)


def doctor(daemon):
    process = daemon.spawn_ctl("doctor", "-f", "json")
    process.wait()
    return next(finding for finding in process.records if finding["check"] == "selftest")


@pytest.mark.engines
@pytest.mark.needs("bpf", "tracepoints", "two-cpus")
def test_software_events_count_exactly_on_every_target(rig, daemon, cgroup):
    chosen = ["page-faults", "tracepoint", "context-switches", "cpu-migrations", "task-clock"]
    process = start_in(rig, cgroup, daemon, "-f", "json", "-o", rig.folder / "out", *chosen)
    process.release()
    assert process.wait() == 0, (process, (rig.folder / "out").read_text())
    report = json.loads((rig.folder / "out").read_text())
    found = {result["check"]: result for result in report["checks"]}
    assert found.pop("task-clock")["verdict"] in ("pass", "inconclusive")
    assert len(found) == 9 and {result["verdict"] for result in found.values()} == {"pass"}, found
    for target in ("pid", "cgroup-perf", "cgroup-bpf"):
        result = found[f"tracepoint/{target}"]
        assert result["expected"] == result["measured"] == 100_000
    assert children(cgroup) == []
    assert report["node"]["kernel"] == os.uname().release and report["node"]["engine"] == rig.engine
    assert {"cpu", "microcode", "smt", "watchdog"} <= set(report["node"])
    assert json.loads(rig.selftest_file.read_text()) == report and report["failed"] == []
    assert doctor(daemon)["finding"].startswith("no event has failed")


def test_a_signal_ends_it_once_its_cgroups_are_gone(rig, daemon, cgroup):
    process = start_in(rig, cgroup, daemon, "page-faults/cgroup-perf", "task-clock")
    own = cgroup.child(f"hpcd-selftest-{process.pid}")
    (own.path / "cgroup.freeze").write_text("1")
    process.release()
    until(daemon.watches, "the watch of a frozen kernel")
    assert sorted(children(own)) == ["counted", "rival"]
    process.signal(signal.SIGINT)
    (own.path / "cgroup.freeze").write_text("0")
    assert process.wait() == -signal.SIGINT
    assert children(cgroup) == [] and (cgroup.path / "cgroup.procs").read_text() == ""
    assert not rig.selftest_file.exists()


@pytest.mark.needs("tracepoints")
def test_a_user_is_told_what_was_skipped_and_nothing_is_kept(rig, daemon):
    process = daemon.ctl("selftest", "page-faults", "tracepoint/pid", user=ALICE)
    assert process.out.splitlines()[1].split()[:3] == ["pass", "page-faults/pid", "10,000"]
    assert "1 passed, 0 failed, 0 inconclusive, 4 skipped." in process.out
    assert "lets only admins count that" in process.out and "only root can start" in process.out
    assert "only root's results" in process.err and not rig.selftest_file.exists()
    user = daemon.connect(ALICE)
    assert user.refused("selftest.apply", results=record(daemon, FAULTS)).name == "denied"
    target = rig.workload("gate", user=ALICE)
    assert '"retest"' in str(user.refused("watch.start", pid=target.pid, retest=True))


def test_it_needs_no_service(rig):
    process = rig.private_ctl("selftest", "-f", "csv", "page-faults/pid")
    (row,) = csv.DictReader(io.StringIO(process.out))
    assert row["verdict"] == "pass" and float(row["expected"]) == 10_000


@pytest.mark.needs("no-pmu")
def test_skipping_everything_is_no_success(daemon):
    process = daemon.ctl("selftest", "-f", "json", "cycles", status=3)
    reasons = {(result["verdict"], result["reason"]) for result in results(process).values()}
    assert reasons == {("skipped", "this machine exposes no hardware PMU")}


def test_an_unknown_check_is_refused(daemon):
    assert "did you mean instructions" in daemon.ctl("selftest", "instrucions", status=2).err


@pytest.mark.needs("root")
def test_the_ceilings_reach_every_later_header(rig, daemon):
    assert "ceilings" not in daemon.watch(pid=os.getpid()).stop().summary
    (report,) = daemon.ctl("selftest", "-f", "json", "ceilings").records
    ceilings = report["ceilings"]
    assert 0 < ceilings["sockets"] <= ceilings["cores"] <= len(host.usable_cpus())
    # Load only lowers them, and no core does a TFLOP/s or reads a TB/s.
    for name in ("flops_dp", "flops_sp", "memory_bandwidth"):
        assert 0 < ceilings[name] < 1e12 * ceilings["cores"]
    kept = ceilings if len(host.usable_cpus()) == len(host.online_cpus()) else None
    for _ in range(2):
        stream = daemon.watch(pid=os.getpid()).stop()
        assert stream.header.get("ceilings") == stream.summary.get("ceilings") == kept
        daemon.ctl("selftest", "page-faults/pid")
        daemon.restart()


@pytest.mark.engines
def test_a_failure_reaches_what_is_running_and_outlasts_a_restart(rig, cgroup):
    events = "task-clock,faults"
    config = f"node_watch = yes\nnode_events = {events}\njob_events = {events}\n"
    daemon = rig.daemon(config + "job_interval = 20ms\n", store=True)
    job = daemon.jobs.start("1", cgroup)["watch"]
    rig.workload("gate", "faults=100", cgroup=cgroup).finish_quietly()
    until(lambda: any(r["type"] == "sample" for r in daemon.log(job)), "a sample")
    before = daemon.jobs.show("1")["totals"]["faults"]
    assert before >= 100

    keep(rig, record(daemon, FAULTS))
    daemon.control.call("selftest.apply", results=record(daemon, FAULTS))
    until(lambda: "unavailable" in daemon.node_watch()["events"][1], "the node's new watch")
    for _ in range(2):
        rig.workload("gate", "faults=100", cgroup=cgroup).finish_quietly()
        summary = daemon.jobs.show("1")
        assert "failed-selftest" in summary["incomplete"]
        assert (summary["totals"]["faults"] or 0) <= before
        stream = daemon.watch(pid=os.getpid(), events=events, interval_ns=10 * MS).stop()
        assert stream.header["events"][1] == {"name": "faults", "unavailable": FAILED}
        assert stream.summary["totals"]["faults"] is None
        assert "failed-selftest" not in stream.summary.get("incomplete", [])
        daemon.restart()
    daemon.jobs.stop("1")
    assert "failed-selftest" in daemon.logged_stream(job).summary["incomplete"]
    assert "failed the node's self-test" in daemon.ctl("job", "show", "1").out


@pytest.mark.engines("bpf")
@pytest.mark.needs("metrics")
def test_a_failure_reaches_a_running_jobs_steps_and_its_series(rig, cgroup):
    endpoint = Endpoint()
    daemon = rig.daemon(endpoint.with_jobs + "job_events = task-clock,faults\n", store=True)
    job = daemon.jobs.start("1", cgroup, per_step=True, interval_ns=20 * MS)["watch"]
    step = cgroup.child("step_0")

    def counts():
        return [r["counts"]["faults"] for r in daemon.log(job) if r["type"] == "step"]

    def total():
        return daemon.jobs.show("1")["steps"][0]["totals"]["faults"]

    rig.workload("gate", "faults=100", cgroup=step).finish_quietly()
    until(lambda: sum(filter(None, counts())) >= 100, "the step's records")
    until(lambda: endpoint.scrape().value("hpcd_job_events_total", event="faults"), "a series")

    keep(rig, record(daemon, FAULTS))
    daemon.control.call("selftest.apply", results=record(daemon, FAULTS))
    before = total()
    page = endpoint.wait_for("hpcd_job_events_total", None, event="faults")
    assert page.select("hpcd_job_info")
    rig.workload("gate", "faults=100", cgroup=step).finish_quietly()
    until(lambda: counts()[-1] is None, "a null")
    for _ in range(2):
        seen = len(counts())
        rig.workload("gate", "faults=100", cgroup=step).finish_quietly()
        assert set(until(lambda seen=seen: counts()[seen:], "another record")) == {None}
        assert total() == before
        daemon.restart()


@pytest.mark.needs("root")
def test_only_a_pass_of_the_same_check_clears_a_failure(rig, daemon):
    keep(rig, record(daemon, FAULTS | {"check": "page-faults/pid"}))
    daemon.restart()
    finding = doctor(daemon)
    assert finding["verdict"] == "warning" and "page-faults (in page-faults/" in finding["finding"]
    assert FAILED in daemon.ctl("events", "page-faults").out
    assert FAILED in rig.private_ctl("run", "-e", "faults", "--", "true", status=1).err
    assert FAILED in str(Caller(rig).run("open task-clock,faults 0 read"))
    process = daemon.ctl("selftest", "-f", "json", "page-faults/pid", user=ALICE, status=3)
    assert results(process)["page-faults/pid"]["reason"] == FAILED

    assert "until they pass: page-faults" in daemon.ctl("selftest", "page-faults/cpu").err
    daemon.control.refused("watch.start", pid=os.getpid(), events="faults")
    daemon.ctl("selftest", "page-faults/pid")
    assert daemon.watch(pid=os.getpid(), events="faults").stop().totals["faults"] >= 0
    assert doctor(daemon)["verdict"] == "ok"


@pytest.mark.needs("root")
@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda file: file.chmod(0o666), "root alone can write"),
        (lambda file: os.chown(file, ALICE.uid, 0), "root alone can write"),
        (lambda file: file.write_text(file.read_text().replace('u": "', 'u": "X')), "another CPU"),
        (lambda file: file.write_text("{"), "no results of a self-test"),
    ],
)
def test_a_file_that_is_not_this_nodes_is_ignored(rig, daemon, spoil, why):
    keep(rig, record(daemon, FAULTS))
    spoil(rig.selftest_file)
    daemon.restart()
    assert why in daemon.process.err and why in doctor(daemon)["finding"]
    assert daemon.watch(pid=os.getpid(), events="faults").stop().totals["faults"] >= 0
