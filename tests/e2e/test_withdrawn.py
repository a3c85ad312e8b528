"""Nobody goes on counting what is no longer theirs, or counts another cgroup than they meant."""

import os
import signal
import time
from contextlib import nullcontext

import pytest
from harness import ALICE, BOB, MS, User, check_stream, until

pytestmark = [pytest.mark.engines, pytest.mark.needs("root", "tracepoints")]

OUTAGES = {
    "running": lambda daemon: nullcontext(),
    "frozen": lambda daemon: daemon.frozen(),
    "term": lambda daemon: daemon.down(signal.SIGTERM),
    "kill": lambda daemon: daemon.down(signal.SIGKILL),
}
OPEN = "user_events = software, tracepoint, kernel\n"


@pytest.fixture
def daemon(rig, hit):
    patterns = f"job_cgroups = {rig.subtree.name}/job_%j\n"
    jobs = f"job_discovery = yes\njob_events = {hit}\njob_interval = 20ms\n"
    return rig.daemon(OPEN + jobs + patterns, store=True)


def hand_to_bob(daemon, cgroup, outage):
    """Bob has the cgroup and works in it, whatever the daemon is doing."""
    with OUTAGES[outage](daemon):
        os.chown(cgroup.path, BOB.uid, BOB.gid)
        if outage == "running":
            daemon.status()
        daemon.jobs.work(cgroup, 500)
        time.sleep(0.02)  # Within 10 ms of the change, hpcd still takes a last reading.


def check_ended(daemon, watch, hit, outage):
    summary = daemon.logged_stream(watch).summary
    assert (summary["end"] in ("withdrawn", "job-ended"), summary["totals"][hit]) == (True, 1000)
    assert outage == "running" or "withdrawn" in summary["incomplete"]
    return summary


@pytest.mark.parametrize("outage", OUTAGES)
def test_a_watch_ends_when_its_cgroup_passes_to_another(rig, daemon, hit, outage):
    cgroup = rig.cgroup("own", ALICE)
    params = {"cgroup": cgroup.name, "events": hit, "interval_ns": 20 * MS}
    watch, admins = daemon.connect(ALICE).detach(**params), daemon.control.detach(**params)
    daemon.jobs.work(cgroup, 1000)
    daemon.wait_for_logged(watch, hit, 1000)
    daemon.wait_until_saved()
    hand_to_bob(daemon, cgroup, outage)
    assert check_ended(daemon, watch, hit, outage)["end"] == "withdrawn"
    assert daemon.control.call("watch.stop", watch=admins)["totals"][hit] == 1500


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("hooked", [False, True])
def test_a_job_ends_when_its_cgroup_passes_to_another(rig, daemon, hit, outage, hooked):
    jobs = daemon.jobs
    cgroup = jobs.make(rig.subtree / "job_7")
    os.chown(cgroup.path, ALICE.uid, ALICE.gid)
    until(lambda: jobs.running()["7"]["owner"] == ALICE.uid, "the job to have its owner")
    if hooked:
        jobs.start("7", uid=ALICE.uid)
    watch = jobs.running()["7"]["watch"]
    follower = daemon.connect(ALICE).detach(job="7", interval_ns=20 * MS)
    jobs.work(cgroup.child("step"), 1000)
    for each in (watch, follower):
        daemon.wait_for_logged(each, hit, 1000)
    daemon.wait_until_saved()
    alices_us = cgroup.stat("cpu.stat")["usage_usec"]
    hand_to_bob(daemon, cgroup, outage)

    summary = check_ended(daemon, watch, hit, outage)
    assert (summary["end"], summary["owner"]) == ("withdrawn", ALICE.uid)
    check_ended(daemon, follower, hit, outage)
    until(lambda: jobs.running()["7"]["owner"] == BOB.uid and jobs.counters() == 1, "Bob's job")
    jobs.work(cgroup, 30)
    bobs = jobs.stop("7")
    assert bobs["totals"][hit] in (30, 530)
    assert (bobs["incomplete"], bobs["usage"]["exact"]) == (["late-attach"], False)
    own_ns = (bobs["usage"]["user_ns"] or 0) + (bobs["usage"]["system_ns"] or 0)
    # Each of the two is rounded down to a microsecond at its start.
    assert own_ns <= (cgroup.stat("cpu.stat")["usage_usec"] - alices_us + 2) * 1000
    assert [run["owner"] for run in daemon.connect(ALICE).call("job.history")["summaries"]] == [
        ALICE.uid
    ]


def test_a_hook_that_names_another_owner_ends_the_first_ones_watch(rig, daemon):
    with daemon.frozen():
        cgroup = rig.cgroup("job_7", ALICE)
    daemon.jobs.wait_for_counters(1)
    follower = daemon.connect(ALICE).detach(job="7")
    daemon.jobs.start("7", cgroup, uid=BOB.uid)
    assert daemon.logged_stream(follower).summary["end"] == "withdrawn"


@pytest.mark.engines("perf")
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("config", "left"),
    [
        ("", {"pid", "job"}),
        (OPEN + "user_targets = job\n", {"job"}),
        (OPEN + "user_targets = pid, cgroup\n", {"pid", "tracepoint"}),
    ],
)
def test_a_tighter_policy_ends_what_it_would_refuse(rig, hit, cgroup, config, left, restart):
    daemon = rig.daemon(OPEN, store=True)
    daemon.jobs.start("j", cgroup, uid=ALICE.uid, events=hit)
    alice, pid = daemon.connect(ALICE), rig.workload("gate", user=ALICE).pid
    watches = {
        "pid": alice.detach(pid=pid, events="task-clock"),
        "tracepoint": alice.detach(pid=pid, events=hit),
        "job": alice.detach(job="j"),
    }
    if restart:
        daemon.config.write_text(config)
        daemon.restart()
    else:
        daemon.reload(config)
    assert {name for name, watch in watches.items() if watch in daemon.watches()} == left
    for name in watches.keys() - left:
        assert daemon.logged_stream(watches[name]).summary["end"] == "withdrawn"
    assert "j" in daemon.jobs.running()


@pytest.mark.engines("perf")
def test_who_is_no_longer_an_admin_loses_their_watches_and_subscriptions(rig):
    operator = User(ALICE.uid, ALICE.gid, (4242,))
    daemon = rig.daemon("admin_group = 4242\n")
    own = daemon.connect(operator).detach(system=True, events="cs")
    roots = daemon.control.detach(system=True, events="cs", interval_ns=20 * MS)
    joined = daemon.spawn_ctl("watch", "--id", roots, "-f", "json", user=operator)
    joined.wait_for('"sample"')
    daemon.reload("admin_group = 4242\njob_linger = 5s\n")
    assert own in daemon.watches()
    daemon.reload("admin_group = 4343\n")
    assert daemon.logged_stream(own).summary["end"] == "withdrawn"
    assert joined.wait() == 1
    assert roots in daemon.watches()


CONTAINER = """
echo $$ > {cgroup}/cgroup.procs
exec unshare --cgroup --mount sh -c '
    mkdir own && mount -t cgroup2 none own && echo $$ > own/inner/cgroup.procs && exec "$@"' - "$@"
"""


@pytest.mark.needs("namespaces")
@pytest.mark.parametrize(
    ("path", "meant"),
    [("/", ""), ("/inner", "/inner"), ("{folder}/own/inner", "/inner"), ("{host}/inner", "/inner")],
)
def test_a_path_is_read_in_the_callers_cgroup_namespace(rig, daemon, path, meant):
    box = rig.cgroup(r"a\x2dbox")
    box.child("inner")
    path = path.format(folder=rig.folder, host=box.path)
    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket]
    script = CONTAINER.format(cgroup=f"'{box.path}'")
    watch = ["watch", "--cgroup", path, "-n", 1, "-I", "10ms", "-e", "cs", "-f", "json"]
    stream = check_stream(rig.run("sh", "-c", script, "-", *ctl, *watch).records)
    assert stream.summary["cgroup"] == box.name + meant
    (rig.folder / "own").rmdir()
    rig.run("sh", "-c", script, "-", *ctl, "job", "start", "j", "--cgroup", path)
    assert daemon.jobs.stop("j")["cgroups"] == [box.name + meant]


@pytest.mark.engines("perf")
def test_a_group_that_cannot_be_found_keeps_no_former_admins_watch(rig):
    daemon = rig.daemon("admin_group = 4242\n", store=True)
    own = daemon.connect(User(ALICE.uid, ALICE.gid, (4242,))).detach(system=True, events="cs")
    daemon.restart()
    assert own in daemon.watches()
    daemon.config.write_text("admin_group = no-such-group\n")
    daemon.restart()
    assert daemon.logged_stream(own).summary["end"] == "withdrawn"


def test_a_job_does_not_follow_its_unused_cgroup_to_another_user(daemon, cgroup):
    daemon.jobs.start("j", cgroup, uid=ALICE.uid)
    os.chown(cgroup.path, BOB.uid, BOB.gid)
    assert daemon.jobs.wait_for_end("j")["end"] == "withdrawn"
