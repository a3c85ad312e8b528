"""Every method, called by a user who owns nothing, beside another's job, watches and pause."""

import json
import os
import re
from pathlib import Path

import pytest
from harness import ALICE, BOB, INTEL, Machine, RpcError

pytestmark = pytest.mark.needs("cgroup2")

PROTOCOL = Path(__file__).parents[2] / "docs/reference/protocol.md"


def outcome(client, method, params):
    """The error's name or "ok", and all that was said."""
    try:
        return "ok", json.dumps(client.call(method, **params))
    except RpcError as error:
        return error.name, error.message


@pytest.mark.engines
def test_no_method_shows_or_changes_what_is_anothers(rig, daemon):
    cgroup = rig.cgroup("secret-cgroup", ALICE)
    pid = rig.workload("gate", user=ALICE, cgroup=cgroup).pid
    daemon.jobs.start("secret-past", rig.cgroup("secret-gone"), uid=ALICE.uid)
    daemon.jobs.stop("secret-past")
    job = daemon.jobs.start("secret-job", cgroup, uid=ALICE.uid, labels={"secret-key": "secret"})
    hers = daemon.watch(ALICE, pid=pid)
    daemon.control.call("pause.start")

    calls = [
        ("status", {}, "ok"),
        ("events.list", {"pattern": "faults"}, "ok"),
        ("events.explain", {"events": "faults"}, "ok"),
        ("watch.list", {}, "ok"),
        ("job.list", {}, "ok"),
        ("job.counts", {}, "ok"),
        ("job.history", {}, "ok"),
        ("job.history", {"job": "secret-past"}, "ok"),
        ("pause.stop", {}, "ok"),
        ("watch.start", {"pid": pid}, "denied"),
        ("watch.start", {"pid": pid, "stacks": "cpu-clock"}, "denied"),
        ("watch.start", {"pid": pid, "per_thread": True}, "denied"),
        ("watch.start", {"pid": daemon.process.pid}, "denied"),
        ("watch.start", {"cgroup": cgroup.name}, "denied"),
        ("watch.start", {"system": True}, "denied"),
        ("job.start", {"job": "mine", "cgroup": cgroup.name, "uid": BOB.uid}, "denied"),
        ("job.stop", {"job": "secret-job"}, "denied"),
        ("archive.jobs", {}, "denied"),
        ("selftest.apply", {}, "denied"),
        ("pause.start", {}, "denied"),
        ("counters.open", {"events": "faults", "tid": pid}, "denied"),
        # The process that connected is the test's, which is root's again by now.
        ("regions.register", {}, "denied"),
    ]
    by_job = {"watch.start": "job", "job.show": "job", "job.counts": "after", "pause.start": "job"}
    by_job |= {"job.processes": "job", "job.records": "job"}
    hidden = [
        (method, key, name, "no-such-job")
        for method, key in by_job.items()
        for name in ("secret-job", "secret-past")
    ] + [
        (f"watch.{verb}", "watch", name, "no-such-watch")
        for verb in ("stop", "subscribe", "unsubscribe")
        for name in (hers.id, job["watch"])
    ]
    table = PROTOCOL.read_text().partition("## Methods")[2].partition("###")[0]
    documented = set(re.findall(r"^\| `([\w.]+)` \|", table, re.MULTILINE))
    assert {call[0] for call in calls + hidden} == documented

    bob = daemon.connect(BOB)
    for method, params, expected in calls:
        name, said = outcome(bob, method, params)
        assert name == expected, (method, params, said)
        said = said.replace(params.get("cgroup", "\0"), "")
        for secret in ("secret", hers.id, job["watch"], f": {ALICE.uid},", str(daemon.log_dir)):
            assert secret not in said, (method, said)
    # Word for word, the answer is that for one that never was.
    for method, key, value, expected in hidden:
        name, said = outcome(bob, method, {key: value})
        assert name == expected, (method, said)
        assert said.replace(value, "nothing") == outcome(bob, method, {key: "nothing"})[1]

    assert not bob.records
    assert set(daemon.watches()) == {hers.id, job["watch"]}
    assert len(daemon.status()["pauses"]) == 1


def test_lent_counters_are_never_on_anothers_thread(rig):
    daemon = rig.daemon("user_counters = yes")
    bob = daemon.connect(BOB)
    others = (rig.workload("gate", user=user).pid for user in (ALICE, BOB))
    for tid in (*others, daemon.process.pid, os.getpid()):
        assert bob.refused("counters.open", events="faults", tid=tid).name == "denied"


FORBIDDEN = ["mem:0x1000:w", "uncore_imc/cas_count_read/", "instructions:k"]


@pytest.mark.parametrize("event", FORBIDDEN)
def test_the_kernel_is_not_asked_about_an_event_that_the_caller_may_not_count(rig, event):
    machine = Machine(rig, INTEL)
    alice, pid = machine.daemon.connect(ALICE), rig.workload("gate", user=ALICE).pid
    before = machine.n_opened()
    assert alice.refused("watch.start", pid=pid, events=event).name == "denied"
    assert alice.refused("watch.start", pid=pid, stacks=event).name == "denied"
    [explained] = alice.call("events.explain", events=event, target="system")["events"]
    assert "only admins" in explained["denied"]
    assert "unavailable" not in explained
    assert machine.n_opened() == before

    machine.daemon.control.call("events.explain", events=event)
    assert machine.n_opened() > before
