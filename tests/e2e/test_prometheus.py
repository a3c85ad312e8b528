"""The real Prometheus and promtool, on the shipped configuration and rules."""

import json
import re

import pytest
from harness import MS, SECOND, until
from harness.metrics import SHIPPED, Endpoint, Prometheus, measurement_series

pytestmark = pytest.mark.needs("metrics", "prometheus")

TOP = SHIPPED.parents[1]
MANUAL = TOP / "docs/reference/metrics.md"

HOSTILE = {
    '<script>alert("x")</script>': '<script>alert("x")</script>',
    '7",run="9"} 1\nup 0': '7",run="9"} 1\nup 0',
    "=1+1": "=1+1",
    "a\\": "a\\",
    "a\\n": "a\\n",
    "a\n": "a\n",
    "é€😀": "é€😀",
    "a\\x2db": "a\\x2db",
    "\x1b[2J\r": "\\x1b[2J\\x0d",
    "\\x1b[2J\r": "\\x5cx1b[2J\\x0d",
    "\\x5cx1b[2J\r": "\\x5cx5cx1b[2J\\x0d",
    "\x9b\x7f": "\\xc2\\x9b\\x7f",
}
"""Each text, and the label's value that stands for it."""


@pytest.mark.needs("cgroup2")
def test_three_nodes_add_up_to_the_jobs_total(rig, hit):
    endpoints = [Endpoint() for _ in range(3)]
    config = f"job_events = task-clock,{hit}\njob_interval = 100ms\n"
    daemons = [rig.daemon(endpoint.with_jobs + config) for endpoint in endpoints]
    prometheus = Prometheus(rig, endpoints)
    cgroups = [rig.cgroup(f"node{number}") for number in range(3)]
    for daemon, cgroup, hits in zip(daemons, cgroups, (1000, 20_000, 300_000), strict=True):
        daemon.jobs.start("42", cgroup, uid=1234, labels={"user": "ada"})
        daemon.jobs.work(cgroup, hits)
    for job in HOSTILE:
        daemons[0].jobs.start(job, rig.subtree / "absent")

    total = f'sum(hpcd_job_events_total{{jobid="42",event="{hit}"}})'
    prometheus.wait_for(total, 321_000)
    prometheus.wait_for('jobid:hpcd_job_nodes:count{jobid="42"}', 3)
    prometheus.wait_for('jobid:hpcd_job_cpu_use:ratio_rate5m{jobid="42"} <= bool 1', 1)
    # A scrape that runs out of time takes its node's series away until the next.
    prometheus.wait_for('count(hpcd_job_info{uid="1234",label_user="ada"})', 3)
    (examples,) = re.findall(r"```promql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    weeks_total, by_user = examples.split("\n\n")
    assert prometheus.values(weeks_total) == [321_000]
    assert len(until(lambda: prometheus.values(by_user), "the users' CPUs")) == 1
    assert set(prometheus.get("label/jobid/values")) == {"42", *HOSTILE.values()}

    # What comes after the last tick and the last scrape of a running job is not lost.
    cpu_ns = 0
    for daemon, cgroup in zip(daemons, cgroups, strict=True):
        daemon.jobs.start("42", cgroup, interval_ns=3600_000 * MS)
        daemon.jobs.work(cgroup, 7)
        cpu_ns += daemon.jobs.stop("42")["totals"]["task-clock"]
    prometheus.wait_for('hpcd_job_running{jobid="42"}', 0, 0, 0)
    prometheus.wait_for(total, 321_021)
    prometheus.wait_for(f'jobid:hpcd_job_events:sum{{jobid="42",event="{hit}"}}', 321_021)
    seconds = [pytest.approx(cpu_ns / SECOND, abs=1e-9)]
    until(lambda: prometheus.values("jobid:hpcd_job_cpu_seconds:sum") == seconds, "the CPU time")
    assert prometheus.values("sum(resets(hpcd_job_events_total[5m]))") == [0]
    rules = [rule for group in prometheus.get("rules")["groups"] for rule in group["rules"]]
    assert [rule for rule in rules if rule["health"] == "err"] == []


@pytest.mark.needs("cgroup2")
def test_any_text_stays_plain_and_distinct_and_promtool_finds_no_fault(rig):
    endpoint = Endpoint()
    found = f"job_discovery = yes\njob_cgroups = {rig.subtree.name}/job_%j\n"
    daemon = rig.daemon(endpoint.with_jobs + found + "node_watch = yes\n")
    for number, text in enumerate(HOSTILE):
        labels = {"user": text, "jobid": "forged", "secret": "unasked"}
        daemon.jobs.start(text, rig.cgroup(str(number)), labels=labels, events="task-clock,faults")
    rig.cgroup("job_\udcff\x1b")
    endpoint.wait_for("hpcd_job_running", 1, jobid="\ufffd\\x1b")

    for running in (1, 0):
        page = endpoint.scrape()
        said = rig.run("promtool", "check", "metrics", stdin=page.body)
        assert said.out + said.err == ""
        for value in HOSTILE.values():
            ((labels, _),) = page.select("hpcd_job_info", jobid=value)
            assert labels == {"jobid": value, "run": "1", "label_user": value}
            assert page.value("hpcd_job_running", jobid=value) == running
        for text in HOSTILE:
            daemon.control.call("job.stop", job=text)


def test_the_shipped_files_pass_promtool(rig):
    assert "2 rule files" in rig.run("promtool", "check", "config", SHIPPED / "prometheus.yml").out
    assert "SUCCESS" in rig.run("promtool", "test", "rules", SHIPPED / "hpcd-tests.yml").out


def job_on_node(cluster, node, user, use, *, nodes=64, minutes=100):
    """The series of job 7 on a node with 4 CPUs, which is last scraped after those minutes."""
    labels = f'cluster="{cluster}", instance="n{node}", jobid="7", run="1"'
    owner = f'uid="{user}"' if user.isdigit() else f'uid="1", label_user="{user}"'
    values = {
        f"info{{{labels}, {owner}}}": "1",
        f"running{{{labels}}}": "1",
        f"complete{{{labels}}}": "1",
        f"cpus{{{labels}}}": "4",
        f"allocated_nodes{{{labels}}}": nodes,
        f"start_time_seconds{{{labels}}}": node,
        f"elapsed_seconds_total{{{labels}}}": "0+60",
        f'event_seconds_total{{{labels}, event="task-clock"}}': f"0+{240 * use}",
    }
    return [
        {"series": f"hpcd_job_{name}", "values": f"{value}x{minutes} stale"}
        for name, value in values.items()
    ]


def test_one_dead_node_of_64_is_named_with_the_user(rig):
    """Each cluster has a job 7, on nodes of the same names."""
    series = []
    for node in range(64):
        series += job_on_node("idle", node, "ada", 0.01 if node == 17 else 1)
        series += job_on_node("silent", node, "1234", 1, minutes=9 if node == 40 else 100)
    for node in range(3):
        series += job_on_node("well", node, "bob", 1 - node / 5, nodes=3)
        series += job_on_node("missing", node, "eve", 1, nodes=4)
        series += job_on_node("gone", node, "kim", 1, nodes=3, minutes=9 + node)
        series += job_on_node("asleep", node, "tom", 0, nodes=3)

    def firing(minute, *alerts):
        keys = ("alertname", "cluster", "user", "instance", "cause")
        samples = [",".join(f'{k}="{v}"' for k, v in zip(keys, a, strict=False)) for a in alerts]
        return {
            "expr": f'sum by ({",".join(keys)}) (ALERTS{{alertstate="firing"}})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f"{{{labels}}}", "value": 1} for labels in samples],
        }

    alerts = (
        ("HpcdJobImbalanced", "idle", "ada", "n17", "idle"),
        ("HpcdJobImbalanced", "silent", "1234", "n40", "silent"),
        ("HpcdJobImbalanced", "missing", "eve", "n0", "missing"),
        ("HpcdJobIdle", "asleep", "tom", "n0"),
    )
    checks = [firing(25), firing(45, *alerts), firing(100, *alerts), firing(102)]
    tests = {
        "rule_files": [str(SHIPPED / "hpcd-rules.yml"), str(SHIPPED / "hpcd-alerts.yml")],
        "group_eval_order": ["hpcd-jobs", "hpcd-health", "hpcd-job-alerts"],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}],
    }
    (rig.folder / "tests.yml").write_text(json.dumps(tests))
    assert "SUCCESS" in rig.run("promtool", "test", "rules", rig.folder / "tests.yml").out


def test_every_rule_is_tested_and_documented_and_uses_series_that_exist():
    rules = (SHIPPED / "hpcd-rules.yml").read_text() + (SHIPPED / "hpcd-alerts.yml").read_text()
    tests, manual = (SHIPPED / "hpcd-tests.yml").read_text(), MANUAL.read_text()
    names = set(re.findall(r"(?:record|alert): ((?:jobid:|Hpcd)\S+)", rules))
    assert len(names) > 20
    assert {name for name in names if f" {name}\n" not in tests} == set()

    sources = "".join(file.read_text() for file in TOP.glob("daemon/prometheus/*.c"))
    series = set(re.findall(r'"((?:hpcd|process)_\w+[a-z])"', sources))
    collectors = "".join(file.read_text() for file in TOP.glob("daemon/collect/**/*.c"))
    measured = {
        measurement_series({"name": name, "kind": kind.lower()})[0]
        for name, kind in re.findall(r'"([\w.]+)",\s+MEASUREMENT_(\w+)', collectors)
    }
    assert set(re.findall(r"(?<![:\w])(?:hpcd|process)_\w+", rules)) <= series | measured
    assert {name for name in names | series if f"`{name}`" not in manual} == set()
