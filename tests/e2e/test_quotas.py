"""Each per-user quota refuses its user, spares the others, and is given back."""

import signal

import pytest
from harness import ALICE, BOB, MS, until

pytestmark = pytest.mark.needs("system")


@pytest.fixture
def pid(rig):
    return rig.workload("gate", user=ALICE).pid


def over_quota(client, key, **params):
    error = client.refused("watch.start", **params)
    return error.name == "quota" and key in error.message


def test_watches(rig, pid):
    daemon = rig.daemon("user_max_watches = 2")
    first, _ = daemon.watch(ALICE, pid=pid), daemon.watch(ALICE, pid=pid)
    alice = daemon.connect(ALICE)
    assert over_quota(alice, "user_max_watches", pid=pid)
    daemon.watch(BOB, pid=rig.workload("gate", user=BOB).pid)
    for _ in range(3):
        daemon.watch(pid=pid)
    first.stop()
    alice.watch(pid=pid)
    status = alice.call("status")
    assert status["watches"] == status["quota"]["watches"] == 2


def test_requests_in_flight_cannot_pass_the_quota_together(rig, pid):
    daemon = rig.daemon("user_max_watches = 2")
    clients = [daemon.connect(ALICE) for _ in range(8)]
    with daemon.frozen():
        for client in clients:
            client.send("watch.start", pid=pid)
    assert sum("result" in client.reply() for client in clients) == 2


def test_refused_requests_use_none_of_it(rig, pid):
    alice = rig.daemon("user_max_watches = 1").connect(ALICE)
    for events in ("cycels", "faults:k"):
        assert alice.refused("watch.start", pid=pid, events=events).name != "quota"
    status = alice.call("status")
    assert (status["watches"], status["descriptors"]) == (0, 0)


def test_descriptors(rig, pid):
    daemon = rig.daemon("user_max_descriptors = 5")
    alice = daemon.connect(ALICE)
    six_tasks = rig.workload("tree=1", user=ALICE).pid
    before = daemon.descriptors()
    assert over_quota(alice, "user_max_descriptors", pid=six_tasks, events="cs")
    daemon.settle(before)

    first = alice.watch(pid=pid, events="cs,faults,migrations,minor-faults")
    assert over_quota(alice, "user_max_descriptors", pid=pid, events="task-clock,cpu-clock")
    first.stop()
    assert alice.call("status")["descriptors"] == 0
    assert alice.watch(pid=pid, events="task-clock,cpu-clock").stop().summary["complete"]


def test_watches_that_start_together_leave_each_other_room(rig):
    # Each needs 6 for its counters, and follows execs with up to a quarter of what is then left.
    # One after the other, five leave at least 58, 39, 25 and 15 for the next.
    daemon = rig.daemon("user_max_descriptors = 84")
    six_tasks = rig.workload("tree=1", user=ALICE).pid
    clients = [daemon.connect(ALICE) for _ in range(5)]
    with daemon.frozen():
        for client in clients:
            client.send("watch.start", pid=six_tasks, events="cs")
    assert [client.reply().get("error") for client in clients] == [None] * 5
    assert 5 * 6 <= daemon.connect(ALICE).call("status")["descriptors"] <= 84


def test_connections(rig):
    daemon = rig.daemon("user_max_connections = 2")
    first, second, third = (daemon.connect(ALICE) for _ in range(3))
    error = third.reply()["error"]
    assert (error["data"]["name"], third.receive()) == ("quota", None)
    assert "user_max_connections" in daemon.ctl("status", user=ALICE, status=1).err
    assert daemon.connect(BOB).call("status")["connections"] == 1
    first.close()
    until(lambda: second.call("status")["connections"] == 1, "the connection to be given back")
    assert daemon.connect(ALICE).call("status")["connections"] == 2


def test_interval(rig, pid):
    daemon = rig.daemon("user_min_interval = 50ms")
    alice = daemon.connect(ALICE)
    assert over_quota(alice, "user_min_interval", pid=pid, interval_ns=50 * MS - 1)
    for client, interval in ((alice, 50 * MS), (alice, 0), (daemon.control, MS)):
        assert client.watch(pid=pid, interval_ns=interval).header["interval_ns"] == interval


def test_log_bytes(rig, pid):
    daemon = rig.daemon("user_max_log_size = 16K\nuser_min_interval = 1ms")
    alice = daemon.connect(ALICE)
    stream = daemon.logged_stream(alice.detach(pid=pid, interval_ns=MS))
    assert stream.summary["end"] == "log-quota"
    used = alice.call("status")["quota"]["log_bytes_used"]
    log = b"".join(path.read_bytes() for path in daemon.log_files())
    assert 16384 <= used == len(log) < 16384 + 4096 + len(log.splitlines()[-1])
    assert over_quota(alice, "user_max_log_size", pid=pid, detach=True)
    assert alice.watch(pid=pid).stop().summary["complete"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_log_bytes_survive_a_restart(rig, pid, number):
    daemon = rig.daemon("user_max_log_size = 4K\nuser_min_interval = 1ms")
    daemon.logged_stream(daemon.connect(ALICE).detach(pid=pid, interval_ns=MS))
    used = daemon.connect(ALICE).call("status")["quota"]["log_bytes_used"]
    for _ in range(2):
        daemon.wait_until_saved()
        daemon.restart(number)
        assert daemon.connect(ALICE).call("status")["quota"]["log_bytes_used"] == used >= 4096
    assert over_quota(daemon.connect(ALICE), "user_max_log_size", pid=pid, detach=True)
    assert daemon.connect(BOB).call("status")["quota"]["log_bytes_used"] == 0


def discovering(rig, more):
    top = rig.subtree.name
    return rig.daemon(f"job_discovery = yes\njob_events = cs\njob_cgroups = {top}/*/job_%j\n{more}")


def make(daemon, owner, *cgroups):
    """As if their owner had made them: the daemon never sees them as root's."""
    with daemon.frozen():
        for cgroup in cgroups:
            cgroup.make(owner)
    return set(daemon.jobs.running())


@pytest.mark.needs("cgroup2")
@pytest.mark.engines
def test_discovered_jobs(rig):
    a, b = rig.cgroup("a"), rig.cgroup("b")
    daemon = discovering(rig, "user_max_jobs = 2\njob_linger = 1d")
    assert make(daemon, ALICE, a / "job_1", a / "job_2", a / "job_3") == {"1", "2"}
    assert "job_3 is not counted" in daemon.process.err and "user_max_jobs" in daemon.process.err
    assert make(daemon, BOB, a / "job_4") - {"1", "2"} == {"4"}
    assert make(daemon, None, *(a / f"job_{n}" for n in "567")) >= set("567")

    # One that lingers keeps its place, also across a restart.
    for gone in "13":
        (a / f"job_{gone}").remove()
    daemon.restart()
    assert make(daemon, ALICE, a / "job_8", a / "job_1") == set("124567")
    until(lambda: daemon.jobs.running()["1"]["state"] == "counting", "the job to go on")

    # A job's second cgroup takes a place too, and a refusal is on its record.
    make(daemon, ALICE, b / "job_2")
    assert "not-attached" in daemon.jobs.stop("2")["incomplete"]
    make(daemon, ALICE, b / "job_1")
    assert "9" not in make(daemon, ALICE, a / "job_9")
    daemon.jobs.start("1")
    assert make(daemon, ALICE, a / "job_10", a / "job_11", a / "job_12") - set("14567") == {
        "10",
        "11",
    }
