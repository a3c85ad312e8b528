"""Who is served first in a flood, and the limits that bound one. Nothing here is timed.

A frozen daemon meets all that was sent meanwhile at once, so the order of its work is known.
"""

import resource
import signal
import socket
import time

import pytest
from harness import ALICE, BOB, until

pytestmark = pytest.mark.needs("system")


def test_an_admin_behind_a_flood_of_connections_passes_the_requests_of_users(rig):
    daemon = rig.daemon("user_max_connections = 100\nuser_targets = system")
    crowd = [daemon.connect(ALICE) for _ in range(100)]
    # The looks at any other target would take turns of the loop too.
    watch = crowd[-1].detach(system=True, interval_ns=0)
    with daemon.frozen():
        for client in crowd:
            client.send("watch.subscribe", watch=watch)
        for _ in range(250):
            daemon.connect(ALICE).close()
        admin = daemon.connect()
        admin.send("watch.list")
    # The 250 are refused in four turns, and between those the users have one each.
    [listed] = admin.reply()["result"]["watches"]
    assert 0 < listed["subscribers"] < 10
    assert all("result" in client.reply() for client in crowd)


def test_the_connections_that_can_wait_ahead_of_an_admin(daemon):
    def waits():
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as client:
            return client.connect_ex(str(daemon.socket)) == 0

    with daemon.frozen():
        assert sum(waits() for _ in range(300)) == 256 + 1  # the kernel takes one more
    assert daemon.status()["connections"] == 1


def test_the_rate_of_requests(rig):
    daemon = rig.daemon("user_max_request_rate = 2")
    started = time.monotonic()
    alice = daemon.connect(ALICE)
    for _ in range(100):
        alice.send("watch.list")
    replies = [alice.reply() for _ in range(100)]
    earned = 2 * (time.monotonic() - started)
    # Ten seconds' worth, of which the connection took one.
    assert all("result" in reply for reply in replies[:19])
    refusals = [reply["error"] for reply in replies if "error" in reply]
    assert 81 - earned <= len(refusals) <= 81
    assert [reply["id"] for reply in replies] == list(range(1, 101))
    assert all("user_max_request_rate" in error["message"] for error in refusals)
    assert {error["data"]["name"] for error in refusals} == {"quota"}

    assert daemon.connect(BOB).call("status")["quota"]["request_rate"] == 2
    for _ in range(30):
        daemon.status()
    until(lambda: alice.send("watch.list") and "result" in alice.reply(), "Alice's turn")


def test_hanging_up_does_not_renew_the_rate(rig):
    daemon = rig.daemon("user_max_request_rate = 1")
    started = time.monotonic()
    with daemon.frozen():
        for _ in range(10):
            daemon.connect(ALICE).close()
    until(lambda: daemon.status()["connections"] == 1, "the connections to go")
    daemon.connect(BOB).call("status")
    with daemon.frozen():
        clients = [daemon.connect(ALICE) for _ in range(10)]
    taken = daemon.connect().call("status")["connections"] - 3
    assert taken <= time.monotonic() - started
    assert taken == 10 or "user_max_request_rate" in clients[-1].reply()["error"]["message"]


def test_the_connections_of_all_users_together(rig):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    daemon = rig.daemon("user_max_connections = 4000")
    crowd = [daemon.connect(user) for user in (ALICE, BOB) for _ in range(2048)]
    try:
        assert crowd[-1].call("status")["connections"] == 2048
        error = daemon.connect(BOB).reply()["error"]
        assert (error["data"]["name"], "together may have 4096" in error["message"]) == ("quota", 1)
        assert daemon.status()["connections"] == 4097
        crowd[0].close()
        until(lambda: daemon.status()["connections"] == 4096, "a connection to go")
        assert daemon.connect(BOB).call("status")["connections"] == 2049
    finally:
        for client in crowd:
            client.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_the_rate_of_one_kind_of_message(rig):
    daemon = rig.daemon()
    for _ in range(60):
        daemon.control.call("pause.start")
        daemon.control.call("pause.stop")
    assert "reloaded" in daemon.reload("")
    told = [line for line in daemon.process.err.splitlines() if "the pause of CPUs" in line]
    assert ["left out" in line for line in told] == [False] * 99 + [True]


@pytest.mark.needs("cgroup2")
def test_a_cgroup_that_outlives_its_job_is_saved_once(rig):
    top = rig.subtree.name
    daemon = rig.daemon(f"job_discovery = yes\njob_events = cs\njob_cgroups = {top}/job_%j\n")
    for job in "abcdef":
        rig.cgroup(f"job_{job}")
        daemon.control.call("job.stop", job=job)
    daemon.wait_until_saved()
    lines = [line for line in daemon.state_file.read_text().splitlines() if '"dismissed"' in line]
    assert "".join(lines).count("/job_") == 6
    daemon.restart(signal.SIGKILL)
    assert daemon.jobs.running() == {}
