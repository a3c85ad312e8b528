"""hpcctl doctor, with and without a daemon."""

import csv
import io

import pytest
from harness import ALICE, host, until
from harness.metrics import Endpoint
from harness.replay import answered

pytestmark = pytest.mark.needs("cgroup2")

CHECKS = [
    *("daemon", "settings", "paranoid", "capabilities", "pmu", "nmi-watchdog", "counters"),
    "selftest",
    *("cgroups", "engine", "scheduler", "slurm", "hooks", "prolog-flags", "slurm-cgroups"),
    *("allocations", "pressure", "memory", "io", "gpu", "network", "energy"),
    *("descriptors", "log-space", "archive", "backlog", "endpoint"),
]


def examine(process):
    """The findings by check. Each that is not "ok" has a remedy, and a failure sets the status."""
    status = process.wait()
    findings = {finding["check"]: finding for finding in process.records}
    assert list(findings) == CHECKS, process
    for finding in findings.values():
        assert finding["finding"] and ("remedy" in finding) == (finding["verdict"] != "ok"), finding
    assert status == any(finding["verdict"] == "failure" for finding in findings.values())
    return findings


def ask(daemon, *args, **options):
    return examine(daemon.spawn_ctl("doctor", "-f", "json", *args, **options))


def test_with_no_daemon_it_examines_the_machine(rig):
    findings = examine(rig.spawn(rig.binaries.hpcctl, "doctor", "-f", "json"))
    assert "systemctl" in findings["daemon"]["remedy"]
    assert f"perf_event_paranoid is {host.paranoid()}:" in findings["paranoid"]["finding"]
    assert "this user can count" in findings["capabilities"]["finding"]
    assert (findings["pmu"]["verdict"] == "ok") == host.meets("pmu")
    assert str(host.cgroup_mount()) in findings["cgroups"]["finding"]


def test_a_user_is_told_their_own_rights_or_else_the_daemons(daemon):
    findings = ask(daemon, user=ALICE)
    assert "hpcd can count" in findings["capabilities"]["finding"]
    assert findings["descriptors"]["verdict"] == findings["log-space"]["verdict"] == "unknown"
    daemon.stop()
    own = ask(daemon, user=ALICE)["capabilities"]
    assert ("this user cannot" in own["finding"]) == (host.paranoid() > 0)


@pytest.mark.parametrize(("store", "verdict"), [(False, "warning"), (True, "ok")])
def test_it_says_whether_a_restart_would_stop_the_counters(rig, store, verdict):
    daemon = rig.daemon(store=store)
    findings = ask(daemon)
    assert findings["daemon"]["verdict"] == verdict
    assert str(daemon.log_dir) in findings["log-space"]["finding"]


@pytest.mark.engines
def test_it_says_what_cannot_be_measured(rig, daemon):
    findings = ask(daemon, user=ALICE)
    has_memory = "memory" in (host.cgroup_mount() / "cgroup.controllers").read_text().split()
    assert (findings["memory"]["verdict"] == "ok") == has_memory
    assert (findings["io"]["verdict"] == "ok") == (rig.engine == "bpf")


def test_a_frozen_daemon_is_reported(daemon):
    with daemon.frozen():
        finding = ask(daemon, "--timeout", "100ms")["daemon"]
    assert finding["verdict"] == "failure" and "answer" in finding["finding"]
    assert "systemctl restart" in finding["remedy"]


def test_it_looks_where_the_daemon_expects_jobs(rig):
    daemon = rig.daemon(f"job_cgroups = {rig.subtree.name}/*.scope/job_%j\n")
    assert "is there" not in ask(daemon)["scheduler"]["finding"]
    rig.cgroup("n1.scope")
    assert "is there" in ask(daemon)["scheduler"]["finding"]


def test_a_low_descriptor_limit_is_reported(rig):
    finding = ask(rig.daemon(wrapper=("prlimit", "--nofile=256")))["descriptors"]
    assert "hpcd may open 256 files" in finding["finding"] and "LimitNOFILE" in finding["remedy"]


def test_state_that_cannot_be_saved_is_a_failure(rig):
    daemon = rig.daemon(start=False)
    (daemon.state_dir / "state.new").mkdir(parents=True)
    daemon.start()
    until(lambda: "error" in daemon.status()["state"], "the first save to fail")
    finding = ask(daemon)["daemon"]
    assert (finding["verdict"], str(daemon.state_dir) in finding["finding"]) == ("failure", True)


def test_the_table_and_csv_hold_every_check(daemon):
    table, sheet = (daemon.spawn_ctl("doctor", "-f", name) for name in ("table", "csv"))
    assert table.wait() == sheet.wait()
    heads = [line.split()[1] for line in table.out.splitlines() if not line.startswith(" ")]
    assert (heads, "  remedy" in table.out) == (CHECKS, True)
    assert [row["check"] for row in csv.DictReader(io.StringIO(sheet.out))] == CHECKS


@pytest.mark.parametrize(
    ("budget", "more", "verdict", "said"),
    [
        (4, {}, "ok", "4 of cpu's 8 general counters"),
        (4, {"pauses": [{"cpus": "2-3", "uid": 7}]}, "ok", "uid 7 has paused CPUs 2-3"),
        (4, {"slicing": "0-3"}, "warning", "CPUs 0-3, so counts there are estimates"),
        (8, {"slicing": ""}, "warning", "none for users' profilers"),
    ],
)
def test_it_says_how_the_counters_are_shared(rig, budget, more, verdict, said):
    status = {"counters": [{"pmu": "cpu", "general": 8, "budget": budget}], **more}
    finding = examine(answered(rig, status, "doctor", "-f", "json"))["counters"]
    assert (finding["verdict"], said in finding["finding"]) == (verdict, True)


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(("on", "pmu"), [(1, True), (1, False), (0, True)])
def test_it_says_when_the_nmi_watchdog_takes_a_counter(rig, on, pmu):
    """The setting is a file in a mount namespace of hpcctl's own."""
    folder = "/proc/sys/kernel"
    script = f'mount -t tmpfs none {folder} && echo {on} >{folder}/nmi_watchdog && exec "$@"'
    wrapper = ["unshare", "--mount", "sh", "-c", script, "sh"]
    ctl = answered(rig, {"privileged": True, "pmu": pmu}, "doctor", "-f", "json", wrapper=wrapper)
    finding = examine(ctl)["nmi-watchdog"]
    assert ("takes a hardware counter" in finding["finding"]) == (on and pmu)
    assert ("nmi_watchdog=0" in finding.get("remedy", "")) == (on and pmu)


@pytest.mark.parametrize(
    ("more", "verdict", "said"),
    [
        ({}, "ok", "the reason"),
        ({"engine_fallback": True}, "warning", "the reason"),
        ({"bpf": {"cells": 100, "cells_used": 90}}, "ok", "the reason"),
        ({"bpf": {"cells": 100, "cells_used": 91}}, "warning", "nearly all in use"),
        ({"bpf": {"cells": 100, "cells_used": 5, "lost_ns": 1}}, "warning", "have run out"),
    ],
)
def test_it_says_which_engine_counts_and_why(rig, more, verdict, said):
    status = {"privileged": True, "engine": "bpf", "engine_reason": "the reason"} | more
    finding = examine(answered(rig, status, "doctor", "-f", "json"))["engine"]
    assert (finding["verdict"], said in finding["finding"]) == (verdict, True), finding


@pytest.mark.needs("metrics")
def test_it_asks_the_endpoint(rig):
    endpoint = Endpoint()
    finding = ask(rig.daemon(endpoint.with_jobs))["endpoint"]
    assert f"127.0.0.1:{endpoint.port}/metrics answers, with every job's" in finding["finding"]
    taken = ask(rig.daemon(endpoint.config))["endpoint"]
    assert taken["verdict"] == "warning" and "in use" in taken["finding"]
    status = {"admin": True, "metrics": {"listen": f"127.0.0.1:{Endpoint().port}"}}
    closed = examine(answered(rig, status, "doctor", "-f", "json"))["endpoint"]
    assert closed["verdict"] == "warning" and "refused" in closed["finding"]
