"""Counters that hpcd opens for a program which the kernel refuses.

A seccomp filter in the program stands in for perf_event_paranoid, which the guests really set.
"""

import errno
import json
import os
import socket
import struct
import threading

import pytest
from harness import ALICE, TRACEPOINT, until
from harness.library import CHILDREN, DISABLED, Caller, counts

pytestmark = pytest.mark.needs("root")
SHUT_OUT = "forbid perf_event_open"
ALLOWED = "user_counters = yes\n"


@pytest.fixture
def caller(rig):
    return Caller(rig)


def test_users_get_them_only_while_the_policy_is_on(caller, daemon):
    steps = f"{SHUT_OUT} open faults,cs 0 mark touch 2000 forks 3 [ touch 500 ] since"
    refusal = caller.run(steps, daemon, user=ALICE)[0]
    assert (refusal["errno"], refusal["name"]) == (errno.EACCES, "kernel-denied")
    assert "perf_event_paranoid" in refusal["error"] and "user_counters = yes" in refusal["error"]

    daemon.reload(ALLOWED)
    (line,) = caller.run(steps, daemon, user=ALICE)
    assert line["daemon"]
    assert 2000 <= counts([line], "faults")[0] < 2400

    daemon.reload("")
    assert caller.run(steps, daemon, user=ALICE)[0] == refusal


def test_with_no_daemon_the_error_has_both_causes(caller):
    (line,) = caller.run(f"{SHUT_OUT} open faults 0")
    assert line["errno"] == errno.EACCES
    assert "kernel does not let" in line["error"] and "cannot reach hpcd" in line["error"]


@pytest.mark.needs("tracepoints")
@pytest.mark.parametrize("wrapper", ["", "unshare --pid --fork --mount-proc"])
def test_each_thread_gets_its_own_exactly_in_any_pid_namespace(caller, daemon, wrapper):
    own = f"open {TRACEPOINT} {DISABLED} hit 9 enable 1 hit 500 read close"
    steps = f"{SHUT_OUT} open {TRACEPOINT} 0 hit 3 threads 8 [ {own} ] forks 1 [ {own} ] read"
    steps += f" close open {TRACEPOINT} {CHILDREN} threads 2 [ hit 20 ] forks 1 [ hit 2 ] read"
    lines = caller.run(steps, daemon, wrapper=wrapper)
    assert counts(lines, TRACEPOINT) == [500] * 9 + [3, 42]
    assert all(line["daemon"] for line in lines)


def test_they_outlive_the_daemon_and_leave_nothing_in_it(rig, caller):
    daemon = rig.daemon(ALLOWED)
    process = caller.start(
        f"{SHUT_OUT} open faults 0 gate mark touch 700 since", daemon, user=ALICE
    )
    process.wait_for("ready")
    folder = f"/proc/{daemon.process.pid}/fd"

    def holds_none():
        try:
            return not any("perf" in os.readlink(f"{folder}/{fd}") for fd in os.listdir(folder))
        except FileNotFoundError:
            return False

    until(holds_none, "hpcd to close its copies")
    daemon.stop()
    process.close_input()
    assert process.wait() == 0
    assert 700 <= counts(process.records[1:], "faults")[0] < 800


def test_users_get_no_more_than_user_mode_whatever_a_watch_may_have(rig, caller):
    daemon = rig.daemon(ALLOWED + "user_events = software, tracepoint, breakpoint, kernel\n")
    refused = {"faults:k": "user mode", "mem:0x10000:w": "user mode", "cycles": "user_events"}
    steps = " ".join(f"open faults,{event} 0" for event in refused)
    lines = caller.run(
        f"{SHUT_OUT} {steps} dumpable 0 open faults 0 dumpable 1", daemon, user=ALICE
    )
    assert [line["errno"] for line in lines] == [errno.EACCES] * 4
    for line, words in zip(lines, [*refused.values(), "not dumpable"], strict=True):
        assert words in line["error"]


def test_the_daemons_errors_reach_the_program(rig, caller):
    daemon = rig.daemon(ALLOWED + "user_max_descriptors = 1\n")
    typo, quota = caller.run(f"{SHUT_OUT} open fauts 0 open faults,cs 0", daemon, user=ALICE)
    assert typo["name"] == "bad-event" and "did you mean faults" in typo["error"]
    assert (quota["name"], quota["errno"]) == ("quota", errno.EDQUOT)


def test_the_thread_must_be_the_callers_even_for_an_admin(rig, daemon):
    other = rig.workload("gate").pid
    for tid in (other, daemon.process.pid, 2**31 - 1):
        assert daemon.control.refused("counters.open", events="faults", tid=tid).name == "denied"
    for wrong in ({"tid": 0}, {"tid": 2**32 + os.getpid()}, {"tid": 1, "grouping": "some"}, {}):
        error = daemon.control.refused("counters.open", events="faults", **wrong)
        assert error.name == "invalid-params"


def test_a_connection_that_outlives_its_process_gets_none(daemon):
    with socket.socket(socket.AF_UNIX) as connection:
        child = os.fork()
        if child == 0:
            os._exit(connection.connect_ex(str(daemon.socket)))
        assert os.waitpid(child, 0)[1] == 0
        connection.sendall(request(events="faults", tid=child))
        assert json.loads(connection.recv(4096))["error"]["data"]["name"] == "no-such-process"


def request(**params):
    message = {"jsonrpc": "2.0", "id": 1, "method": "counters.open", "params": params}
    return json.dumps(message).encode() + b"\n"


def test_the_reply_is_as_the_protocol_says(daemon):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(daemon.socket))
        connection.sendall(request(events="faults,cs,page-faults", tid=threading.get_native_id()))
        text, fds, _, _ = socket.recv_fds(connection, 4096, 8)
    readings = [struct.unpack("5Q", os.read(fd, 64)) for fd in fds]
    for fd in fds:
        os.close(fd)
    result = json.loads(text)["result"]
    assert [event["name"] for event in result["events"]] == ["faults", "cs", "page-faults"]
    assert result["groups"] == [{"members": [[0, 2], [1]], "rdpmc": False}]
    assert readings == [(2, 0, 0, 0, 0)] * 2


SLOW_READER = """
import json, os, socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
params = {"events": "faults,cs", "tid": os.getpid()}
request = {"jsonrpc": "2.0", "id": 1, "method": "counters.open", "params": params}
connection.sendall((json.dumps(request) + "\\n").encode() * 3)
connection.shutdown(socket.SHUT_WR)
sys.stdin.read(1)
print(connection.makefile().read(), flush=True)
sys.stdin.read(1)
"""


def test_descriptors_stay_on_the_quota_until_they_are_read(rig):
    daemon = rig.daemon(ALLOWED + "user_max_descriptors = 6\n")
    alice = daemon.connect(ALICE)
    reader = rig.spawn("/usr/bin/python3", "-c", SLOW_READER, daemon.socket, user=ALICE)
    until(lambda: alice.call("status")["descriptors"] == 6, "three replies to be charged")
    reader.write(b"x")
    until(lambda: alice.call("status")["descriptors"] == 0, "the charge to be lifted")
    reader.wait_for("\n", 3)
    assert reader.out.count('"result"') == 3
