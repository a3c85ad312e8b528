"""What an ordinary user may watch and count, and how policy changes that."""

import pytest
from harness import ALICE, BOB, MS, TRACEPOINT, User

pytestmark = pytest.mark.needs("system")

STAFF = 59200


def denied(client, **params):
    error = client.refused("watch.start", **params)
    assert error.name == "denied", error
    return error.message


def test_own_process_is_counted_in_user_mode(rig, daemon):
    steps = ["gate", "faults=1", "gate", "faults=800", "trickle=5", "gate"]
    workload = rig.workload(*steps, user=ALICE)
    workload.advance()
    watch = daemon.watch(ALICE, pid=workload.pid)
    workload.advance()
    stream = watch.stop()
    assert stream.header["uid"] == ALICE.uid
    assert stream.events["page-faults"]["mode"] == "user"
    assert stream.totals["page-faults"] == pytest.approx(805, abs=5)
    assert stream.totals["context-switches"] > 0
    assert stream.summary["complete"]


def test_hpcctl_runs_own_command_and_is_refused_the_system(rig, daemon):
    command = ["-f", "json", "-o", "-", "--", rig.binaries.workload, "faults=500"]
    stream = daemon.ctl("run", *command, user=ALICE).stream()
    assert stream.totals["page-faults"] >= 500
    assert stream.summary["complete"]
    assert "only admins" in daemon.ctl("run", "--system", *command, user=ALICE, status=1).err


def test_the_processes_of_others_and_the_system_are_refused(rig, daemon):
    alice = daemon.connect(ALICE)
    other_group = User(ALICE.uid, BOB.gid)
    for owner in (BOB, other_group, None):
        pid = rig.workload("gate", user=owner).pid
        # Counters that an admin has open already give no way in.
        daemon.watch(pid=pid, mode="user")
        assert "not yours" in denied(alice, pid=pid)
    assert "user_targets" in denied(alice, system=True)
    assert alice.call("status")["watches"] == 0


def test_an_undumpable_process_is_refused(rig, daemon):
    pid = rig.workload("undumpable", "gate", user=ALICE).pid
    assert "privileged" in denied(daemon.connect(ALICE), pid=pid)


def test_a_setuid_process_is_refused_to_both_of_its_users(rig, daemon):
    workload = rig.workload("exec", rig.setuid_workload(BOB, ALICE), "gate", user=ALICE)
    for user in (ALICE, BOB):
        assert "not yours" in denied(daemon.connect(user), pid=workload.pid)


def test_a_setuid_descendant_is_left_out_and_flagged(rig, daemon):
    setuid = rig.setuid_workload(BOB, ALICE)
    parent = rig.workload("descend", "exec", setuid, "gate", "faults=5000", user=ALICE)
    hers = daemon.watch(ALICE, pid=parent.pid, events="faults:u")
    admins = daemon.watch(pid=parent.pid, events="faults:u")
    parent.finish()
    assert hers.end().totals["faults:u"] < 100
    assert hers.end().summary["incomplete"] == ["not-permitted"]
    assert admins.end().totals["faults:u"] >= 5000
    assert admins.end().summary["complete"]


def test_a_descendant_is_not_counted_past_its_setuid_exec(rig, daemon):
    setuid = rig.setuid_workload(BOB, ALICE)
    parent = rig.workload("gate", "descend", "exec", setuid, "faults=5000", user=ALICE)
    watch = daemon.watch(ALICE, pid=parent.pid, events="faults:u")
    parent.finish()
    assert watch.end().totals["faults:u"] < 1000


@pytest.mark.parametrize("interval", [10 * MS, 0])
def test_a_setuid_exec_ends_the_watch_and_says_so(rig, daemon, interval):
    setuid = rig.setuid_workload(BOB, ALICE)
    workload = rig.workload("gate", "faults=300", "exec", setuid, "faults=5000", "gate", user=ALICE)
    watch = daemon.watch(ALICE, pid=workload.pid, events="faults", interval_ns=interval)
    workload.advance()
    if interval == 0:
        workload.finish()
    stream = watch.end()
    assert 300 <= stream.totals["faults"] < 1000
    assert (stream.summary["end"], stream.summary["complete"]) == ("privileged-exec", False)


def test_kernel_mode_tracepoints_and_breakpoints_are_refused(rig, daemon):
    alice, pid = daemon.connect(ALICE), rig.workload("gate", user=ALICE).pid
    for params in ({"mode": "kernel"}, {"mode": "all"}, {"events": "cs,faults:k"}):
        assert "kernel mode" in denied(alice, pid=pid, **params)
    assert "breakpoint" in denied(alice, pid=pid, events="mem:0x1000:w")
    kinds = {event["kind"] for event in alice.call("events.list")["events"]}
    assert kinds == {"software", "hardware", "set"}


@pytest.mark.needs("tracepoints")
def test_policy_can_open_tracepoints_kernel_mode_and_the_system(rig, daemon):
    workload = rig.workload("gate", "hits=77", user=ALICE)
    alice = daemon.connect(ALICE)
    assert "user_events" in denied(alice, pid=workload.pid, events=TRACEPOINT)

    daemon.reload("user_events = software tracepoint kernel\nuser_targets = pid, system")
    watch = alice.watch(pid=workload.pid, events=[TRACEPOINT, "faults:k"])
    workload.finish()
    assert watch.end().totals[TRACEPOINT] == 77
    assert alice.watch(system=True).stop().summary["system"] is True
    assert "not yours" in denied(alice, pid=rig.workload("gate", user=BOB).pid)


def test_policy_can_shut_users_out(rig):
    daemon = rig.daemon("user_events = software")
    alice, pid = daemon.connect(ALICE), rig.workload("gate", user=ALICE).pid
    assert "hardware" in denied(alice, pid=pid, events="cs,cycles")
    assert "cycles" not in alice.watch(pid=pid).stop().events

    daemon.reload("user_targets = none")
    assert "user_targets" in denied(alice, pid=pid)
    assert daemon.watch(pid=pid).stop().summary["complete"]


@pytest.mark.engines
def test_only_own_cgroups_may_be_watched(rig, daemon):
    alice, own = daemon.connect(ALICE), rig.cgroup("alice", ALICE)
    for name in (rig.cgroup("bob", BOB).name, rig.cgroup("root").name, "/"):
        assert "not yours" in denied(alice, cgroup=name)
    watch = alice.watch(cgroup=own.name, events="faults")
    rig.workload("gate", "faults=400", user=ALICE, cgroup=own).finish()
    assert watch.stop().totals["faults"] >= 400


def test_the_watches_of_others_are_as_good_as_absent(rig, daemon):
    pid = rig.workload("gate", user=ALICE).pid
    hers, admins = daemon.watch(ALICE, pid=pid), daemon.watch(pid=pid)
    alice, bob = daemon.connect(ALICE), daemon.connect(BOB)
    assert bob.call("watch.list")["watches"] == []
    assert [item["watch"] for item in alice.call("watch.list")["watches"]] == [hers.id]
    assert set(daemon.watches()) == {hers.id, admins.id}
    for method in ("watch.stop", "watch.subscribe", "watch.unsubscribe"):
        assert bob.refused(method, watch=hers.id).name == "no-such-watch"
        assert alice.refused(method, watch=admins.id).name == "no-such-watch"

    status = bob.call("status")
    assert (status["admin"], status["uid"], status["watches"]) == (False, BOB.uid, 0)
    assert not {"sources", "log", "cost"} & set(status)
    assert daemon.control.call("watch.stop", watch=hers.id) == hers.end().summary


def test_the_admin_group_may_do_all_until_it_is_taken_away(rig):
    daemon = rig.daemon(f"admin_group = {STAFF}")
    pid = rig.workload("gate", user=BOB).pid
    for member in (User(ALICE.uid, STAFF), User(ALICE.uid, ALICE.gid, (7, STAFF))):
        client = daemon.connect(member)
        assert client.watch(pid=pid).stop().events["page-faults"]["mode"] == "all"
        assert client.watch(system=True).stop().summary["complete"]
    assert not daemon.connect(ALICE).call("status")["admin"]

    daemon.reload("")
    assert "not yours" in denied(client, pid=pid)


@pytest.mark.needs("namespaces")
def test_a_pid_from_another_namespace_is_refused(rig, daemon):
    ctl = [rig.binaries.hpcctl, "--socket", daemon.socket, "watch", "--pid", 1, "-n", 1]
    said = rig.run("unshare", "--pid", "--fork", "--mount-proc", *ctl, status=1).err
    assert "your pids are not hpcd's" in said
    assert daemon.watches() == {}
